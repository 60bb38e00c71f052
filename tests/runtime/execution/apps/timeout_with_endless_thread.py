"""An async job that starts an endless thread on its first attempt, and then times out."""

import asyncio
import os
import threading
import time

from stoker import Retry, Stoker, current
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(timeout=0.1, retries=Retry(1, delay=0))
async def start_thread() -> int:
    record_event("started")
    if current().attempt == 1:
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
        await asyncio.sleep(120)
    return os.getpid()


if __name__ == "__main__":
    app.run(grace=3)
