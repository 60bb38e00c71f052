"""An async job that blocks the event loop for ten minutes."""

import sys
import time

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def block_event_loop():
    record_event("started")
    time.sleep(600)


if __name__ == "__main__":
    app.run(grace=float(sys.argv[1]))
