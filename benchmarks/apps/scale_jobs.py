"""A no-op job and a job that sleeps. Each worker records its peak memory when it stops."""

import asyncio
from pathlib import Path

from stoker import Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(name="nothing")
async def do_nothing(n: int): ...


@app.job(name="waiting")
async def sleep_10_ms(n: int):
    await asyncio.sleep(0.01)


jobs_by_name = {job.name: job for job in (do_nothing, sleep_10_ms)}


@app.on_stopping
def record_peak_memory():
    status = Path("/proc/self/status").read_text()
    record_event("peak_memory", kilobytes=int(status.partition("VmHWM:")[2].split()[0]))
