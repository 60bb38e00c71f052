"""A job that retains 300 MB until a flag is set, a job that waits for a flag, and an `on_stopping` hook."""

import os

from stoker import Stoker
from support.app_helpers import is_flag_set, load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)

retained_buffers = []


@app.job(retries=0)
def wait_for_finish() -> int:
    record_event("started")
    wait_for_flag("finish")
    return os.getpid()


@app.job
def allocate_memory() -> int:
    if not is_flag_set("stop_allocating"):
        retained_buffers.append(b"x" * 300_000_000)
    return os.getpid()


@app.on_stopping
def record_stopping():
    record_event("stopping")
