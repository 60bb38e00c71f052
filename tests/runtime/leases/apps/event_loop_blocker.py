"""An async job that blocks for over two leases, holding the GIL if the parameter `holds_gil` is true."""

import time

from stoker import Stoker
from support.app_helpers import hold_gil, load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)

BLOCK_SECONDS = 7


@app.job
async def block_event_loop():
    record_event("started")
    if config.parameters["holds_gil"]:
        hold_gil(BLOCK_SECONDS)
    else:
        time.sleep(BLOCK_SECONDS)
