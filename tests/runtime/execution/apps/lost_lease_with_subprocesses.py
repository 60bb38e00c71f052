"""A job that starts an orphan and waits, but only in a worker that has `TEST_URL`."""

import _thread
import asyncio
import os
import time

from stoker import Stoker
from support.app_helpers import load_config, record_child, record_event, record_start_with_survivors, start_orphan

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def spawn_orphan():
    record_start_with_survivors()
    if "TEST_URL" in os.environ:
        record_child(start_orphan())
        if config.parameters["is_supervised"]:
            # Only the end of the process stops a thread that bypasses `threading`.
            _thread.start_new_thread(time.sleep, (120,))
            record_child(os.getpid())
        record_event("waiting")
        await asyncio.sleep(120)


if __name__ == "__main__":
    app.run(grace=3)
