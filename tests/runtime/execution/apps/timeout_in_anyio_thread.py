"""An async job that times out in an AnyIO worker thread, and a job that keeps that thread pool busy."""

import time

import anyio

from stoker import Retry, Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def block_until_finish_flag():
    wait_for_flag("finish")
    record_event("finished")


@app.job(timeout=1, retries=Retry(1, delay=0))
async def offload_work():
    record_event("started")
    if current().attempt == 1:
        await anyio.to_thread.run_sync(block_until_finish_flag)


@app.job
async def keep_pool_busy():
    while not current().stopping:
        await anyio.to_thread.run_sync(time.sleep, 0.02)
