"""An async job that blocks the event loop, beside an async job and a sync job that return at once."""

import os

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def block_event_loop():
    record_event("blocked")
    wait_for_flag("unblock")


@app.job
def get_supervisor_pid() -> int:
    return os.getppid()


@app.job
async def async_get_supervisor_pid() -> int:
    return os.getppid()
