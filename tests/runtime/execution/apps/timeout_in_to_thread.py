"""An async job that times out while it awaits `asyncio.to_thread`."""

import asyncio

from stoker import Retry, Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def block_until_finish_flag():
    wait_for_flag("finish")
    record_event("finished")


@app.job(timeout=0.1, retries=Retry(1, delay=0))
async def offload_work():
    record_event("started")
    if current().attempt == 1:
        await asyncio.to_thread(block_until_finish_flag)
