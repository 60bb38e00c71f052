"""Jobs that each have a running subprocess when the worker shuts down."""

import asyncio
import subprocess
import time

from stoker import Stoker, current
from support.app_helpers import load_config, record_child, start_orphan

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
async def in_task():
    record_child(start_orphan())
    await asyncio.sleep(120)


@app.job
def ignore_exit_code():
    process = subprocess.Popen(["sleep", "120"])
    record_child(process.pid)
    process.wait()


def return_when_stopping():
    record_child(start_orphan())
    while not current().stopping:
        time.sleep(0.02)


in_thread = app.job(return_when_stopping, name="in_thread")
in_process = app.job(return_when_stopping, name="in_process", run_in="process")


if __name__ == "__main__":
    app.run(grace=3)
