"""Jobs that run until they are cancelled: in a task, on a thread and in a child process."""

import asyncio
import subprocess
import time

from stoker import Stoker, current
from support.app_helpers import hold_gil, load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def in_task():
    record_event("started")
    await asyncio.sleep(600)


@app.job
def in_thread():
    record_event("started")
    while not current().stopping:
        time.sleep(0.02)


@app.job(run_in="process")
def in_process():
    record_event("started")
    process = subprocess.Popen(["sleep", "600"])
    record_event("spawned", child=process.pid)
    hold_gil(600)
