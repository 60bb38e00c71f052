"""A service whose start waits for a flag, and a job that blocks the event loop until another is set."""

from stoker import Stoker
from support.app_helpers import async_wait_for_flag, load_config, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.service
async def slow_service():
    await async_wait_for_flag("finish_startup")


@app.job
async def block_event_loop():
    wait_for_flag("unblock")
