"""Two services, and a critical background task that fails."""

import asyncio
import sys

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.service
async def first():
    yield
    record_event("stopped", name="first")


@app.service
def second():
    yield
    record_event("stopped", name="second")


@app.background(critical=True)
async def consume_feed():
    await asyncio.sleep(0.3)
    raise ConnectionError("feed disconnected")


if __name__ == "__main__":
    app.run(grace=float(sys.argv[1]))
