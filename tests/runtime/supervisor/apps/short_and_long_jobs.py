"""Jobs that finish during the grace period and jobs that do not, in each execution mode."""

import asyncio
import sys
import time

from stoker import Stoker, current
from support.app_helpers import async_wait_for_flag, load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.service
def record_service_stop():
    yield
    record_event("service_stopped")


@app.job
def short_sync():
    record_event("started")
    wait_for_flag("finish")


@app.job
async def short_async():
    record_event("started")
    await async_wait_for_flag("finish")


@app.job(run_in="process")
def short_process():
    record_event("started")
    wait_for_flag("finish")


@app.job
def long_sync():
    record_event("started")
    while True:
        record_event("progress")
        time.sleep(0.05)


@app.job
async def long_async():
    record_event("started")
    await asyncio.sleep(600)


@app.job(run_in="process")
def long_process():
    record_event("started")
    time.sleep(600)


@app.job
def long_cooperative():
    record_event("started")
    while not current().stopping:
        time.sleep(0.02)


@app.on_stopping
def record_stopping():
    record_event("stopping")


if __name__ == "__main__":
    app.run(grace=float(sys.argv[1]))
