"""A job that waits for a flag, and an alert handler."""

import os

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def wait_for_finish() -> int:
    record_event("started")
    wait_for_flag("finish")
    return os.getpid()


@app.on_alert
def record_alert(alert):
    record_event("alert", kind=alert.kind, message=alert.message)
