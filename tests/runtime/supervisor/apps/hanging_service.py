"""Three services, of which the last never stops. The parameter `hook_type` is "sync" or "async"."""

import asyncio
import sys
import time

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


if config.parameters["hook_type"] == "async":

    @app.service
    async def third():
        record_event("started")
        yield
        await asyncio.sleep(600)
else:

    @app.service
    def third():
        record_event("started")
        yield
        time.sleep(600)


if __name__ == "__main__":
    app.run(grace=float(sys.argv[1]))
