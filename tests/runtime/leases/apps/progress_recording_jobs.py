"""Jobs that record an event continuously: in a task, on a thread and in a child process."""

import asyncio
import os
import time

from stoker import Stoker, current
from support.app_helpers import is_flag_set, load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)

PROGRESS_INTERVAL_SECONDS = 0.02


@app.job
def get_supervisor_pid() -> int:
    return os.getppid()


@app.job
async def in_task():
    while not is_flag_set("finish"):
        record_event("progress", job_id=current().id)
        await asyncio.sleep(PROGRESS_INTERVAL_SECONDS)


def record_progress_until_finish():
    """Never check `current().stopping`, so that only killing the process stops the run."""
    while not is_flag_set("finish"):
        record_event("progress", job_id=current().id)
        time.sleep(PROGRESS_INTERVAL_SECONDS)


in_thread = app.job(record_progress_until_finish, name="in_thread")
in_process = app.job(record_progress_until_finish, name="in_process", run_in="process")
