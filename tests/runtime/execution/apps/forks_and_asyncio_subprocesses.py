"""A job that forks repeatedly, and a job that starts asyncio subprocesses meanwhile."""

import asyncio
import multiprocessing

from stoker import Stoker
from support.app_helpers import load_config

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def fork_children():
    exit_codes = set()
    for _ in range(100):
        process = multiprocessing.get_context("fork").Process(target=int)
        process.start()
        process.join()
        exit_codes.add(process.exitcode)
    return sorted(exit_codes)


@app.job(retries=0)
async def run_subprocesses():
    for _ in range(100):
        process = await asyncio.create_subprocess_exec("true")
        await process.wait()
