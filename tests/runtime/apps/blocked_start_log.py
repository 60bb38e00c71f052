"""Blocks the log record for a job's start if `TEST_BLOCK_START_RECORD` is set."""

import logging
import os

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def block_start_record(record):
    if getattr(record, "event", None) == "job_started":
        record_event("blocked")
        wait_for_flag("unblock")
    return True


if "TEST_BLOCK_START_RECORD" in os.environ:
    logging.getLogger("stoker").addFilter(block_start_record)


@app.on_alert
def record_alert(alert):
    record_event("alert", kind=alert.kind, message=alert.message)


@app.job
def record_start():
    record_event("started")
