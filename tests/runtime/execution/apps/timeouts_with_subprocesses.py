"""Jobs that start subprocesses in several ways on their first attempt, and then time out."""

import asyncio
import multiprocessing
import subprocess
import time

from stoker import Retry, Stoker, current
from support.app_helpers import load_config, record_child, record_start_with_survivors, start_orphan

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(timeout=1, retries=Retry(1, delay=0))
async def in_task():
    record_start_with_survivors()
    if current().attempt == 1:
        asyncio_process = await asyncio.create_subprocess_exec("sleep", "120")
        record_child(asyncio_process.pid)
        record_child(start_orphan())
        forked_process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(120,))
        forked_process.start()
        record_child(forked_process.pid)
        await asyncio.get_running_loop().run_in_executor(None, subprocess.run, ["sleep", "120"])


@app.job(timeout=1, run_in="thread", retries=Retry(1, delay=0))
def in_thread():
    record_start_with_survivors()
    if current().attempt == 1:
        process = subprocess.Popen(["sleep", "120"])
        record_child(process.pid)
        process.wait()


if __name__ == "__main__":
    app.run(grace=3)
