"""An async job that waits for a flag, and records its end even if it is cancelled."""

from stoker import Stoker
from support.app_helpers import async_wait_for_flag, load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def export() -> str:
    record_event("started")
    try:
        await async_wait_for_flag("finish")
    finally:
        record_event("ended")
    return "done"
