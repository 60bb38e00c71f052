"""Jobs in a worker whose `time.time` is offset by `TEST_CLOCK_OFFSET_SECONDS`, and steps when a flag is set."""

import os
import time

from stoker import Stoker
from support.app_helpers import is_flag_set, load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)

CLOCK_STEP_SECONDS = 600
get_real_time = time.time


@app.job(retries=0)
def wait_for_finish() -> int:
    record_event("started")
    wait_for_flag("finish")
    return os.getpid()


@app.job
def do_nothing(): ...


def get_skewed_time():
    offset_seconds = float(os.environ["TEST_CLOCK_OFFSET_SECONDS"])
    if is_flag_set("step_clock"):
        offset_seconds += CLOCK_STEP_SECONDS
    return get_real_time() + offset_seconds


if "TEST_CLOCK_OFFSET_SECONDS" in os.environ:  # The test process imports this module too.
    time.time = get_skewed_time
