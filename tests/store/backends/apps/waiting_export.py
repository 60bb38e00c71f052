"""An async job that waits for a flag."""

from stoker import Stoker
from support.app_helpers import async_wait_for_flag, load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def export():
    record_event("started")
    await async_wait_for_flag("finish")
