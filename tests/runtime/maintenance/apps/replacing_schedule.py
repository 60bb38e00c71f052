"""A schedule whose runs never end unless the next tick replaces them."""

import asyncio

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.cron("* * * * * *", overlap="replace")
async def run_until_replaced():
    record_event("started")
    try:
        await asyncio.sleep(600)
    finally:
        record_event("stopped")
