"""Jobs that kill their own process, jobs that wait for a flag beside them, and an alert handler."""

import os
import signal

from stoker import Retry, Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)

channel = app.channel("events")


@app.job
def wait_for_finish():
    record_event("started")
    wait_for_flag("finish")


@app.job(retries=0)
def wait_and_use_channel():
    record_event("started")
    wait_for_flag("finish")
    channel.put_nowait(record_event, "channel_call")


@app.job(retries=Retry(1, delay=0))
async def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


@app.job(retries=0)
def kill_process_without_retry():
    os.kill(os.getpid(), signal.SIGKILL)


@app.on_alert
def record_alert(alert):
    record_event("alert", kind=alert.kind, message=alert.message)
