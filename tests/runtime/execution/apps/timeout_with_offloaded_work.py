"""An async job that times out while its thread or executor call is still running."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from stoker import Retry, Stoker, current
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)

executor = ThreadPoolExecutor(1)


def block_until_finish_flag(job_id):
    wait_for_flag("finish")
    record_event("finished", job=job_id)


@app.job(timeout=0.2, retries=Retry(1, delay=0))
async def offload_work(use_executor: bool):
    record_event("started", job=current().id)
    if current().attempt > 1:
        return
    if use_executor:
        executor.submit(block_until_finish_flag, current().id)
    else:
        threading.Thread(target=block_until_finish_flag, args=(current().id,)).start()
    await asyncio.sleep(120)
