"""Jobs that fork a child, end it in the way that `action` names, and return its exit code."""

import asyncio
import os
import signal
import sys
import time

from stoker import Depends, Stoker
from support.app_helpers import load_config, record_event

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def record_teardown():
    try:
        yield
    finally:
        record_event("teardown")


def wait_for_exit_code(pid):
    _, wait_status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(wait_status)


def perform_child_action(action):
    match action:
        case "return":
            pass
        case "exit":
            sys.exit()
        case "exit with code":
            sys.exit(7)
        case "exit with text":
            sys.exit("text from the child")
        case "raise":
            raise ValueError("raised in the child")
        case "terminate":
            time.sleep(5)  # The parent sends SIGTERM meanwhile.
        case "interrupt":
            signal.raise_signal(signal.SIGINT)


def fork_child(action):
    pid = os.fork()
    if pid == 0:
        perform_child_action(action)
        return None
    if action == "terminate":
        os.kill(pid, signal.SIGTERM)
    return wait_for_exit_code(pid)


def run_sync(action: str, _=Depends(record_teardown)):
    record_event("started")
    return fork_child(action)


async def run_async(action: str, _=Depends(record_teardown)):
    record_event("started")
    return fork_child(action)


async def run_in_subtask(action: str, _=Depends(record_teardown)):
    async def fork_in_task():
        return fork_child(action)

    record_event("started")
    return await asyncio.create_task(fork_in_task())


jobs = [
    app.job(function, name=f"{function.__name__} {run_in}", run_in=run_in, retries=0)
    for function in (run_sync, run_async, run_in_subtask)
    for run_in in (None, "process")
]


@app.job(retries=0)
async def await_in_child():
    pid = os.fork()
    if pid == 0:
        await asyncio.sleep(0)
        return None
    return wait_for_exit_code(pid)
