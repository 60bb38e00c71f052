"""A job that waits for a flag named after its process, and a job that runs until it is cancelled."""

import os

from stoker import Stoker
from support.app_helpers import async_wait_for_flag, load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job
def get_supervisor_pid() -> int:
    return os.getppid()


@app.job(retries=0)
def wait_for_finish() -> int:
    record_event("started")
    wait_for_flag(f"finish {os.getpid()}")
    return os.getpid()


@app.job(retries=0)
async def run_until_cancelled():
    record_event("started")
    try:
        await async_wait_for_flag("never")
    finally:
        record_event("stopped")


if __name__ == "__main__":
    app.run()
