"""A job that kills the worker even from a child process, and a job that waits for a flag."""

import multiprocessing
import os
import signal
import time

from stoker import Stoker
from support.app_helpers import load_config, record_event, wait_for_flag

config = load_config(__file__)
app = Stoker(config.url, **config.options)


@app.job(retries=0)
def wait_for_finish() -> int:
    record_event("started")
    wait_for_flag("finish")
    return os.getpid()


@app.job
def kill_worker():
    is_in_child = multiprocessing.current_process().name == "stoker-job"
    worker_pid = os.getppid() if is_in_child else os.getpid()
    os.kill(worker_pid, signal.SIGKILL)
    time.sleep(600)
