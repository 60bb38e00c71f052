"""Three services, of which the last takes ten minutes to start."""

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


@app.service
async def third():
    record_event("starting")
    await asyncio.sleep(600)


if __name__ == "__main__":
    app.run(grace=float(sys.argv[1]))
