"""Finding and terminating the processes that a run or a worker started, including orphans."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable

import psutil

from stoker.system import clock

_POLL_INTERVAL_SECONDS = 0.005


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def add_descendants(roots: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Return the running processes among `roots` and their descendants."""
    processes: set[psutil.Process] = set()
    for root in filter(is_running, roots):
        with contextlib.suppress(psutil.Error):
            processes.update([root, *root.children(recursive=True)])
    return set(filter(is_running, processes))


def find_marked_processes(marker: str, process_group: int | None = None) -> set[psutil.Process]:
    """Return the other running processes that have the environment variable `marker`, or are in `process_group`."""
    processes = set()
    for pid in set(psutil.pids()) - {0, os.getpid()}:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            is_in_group = sys.platform != "win32" and os.getpgid(pid) == process_group
            if is_in_group or marker in process.environ():
                processes.add(process)
    return set(filter(is_running, processes))


def terminate_processes(processes: set[psutil.Process], timeout: float) -> None:
    """Send SIGTERM to `processes`. After `timeout` seconds, kill the survivors and their descendants."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    _wait_for_exit(processes, clock() + timeout)
    _send_kill(add_descendants(processes))


def kill_processes(find_processes: Callable[[], set[psutil.Process]], timeout: float) -> bool:
    """Kill what `find_processes` returns until it returns nothing. Return False if that takes over `timeout`."""
    deadline = clock() + timeout
    while processes := find_processes():
        if clock() > deadline:
            return False
        _send_kill(processes)
        _wait_for_exit(processes, deadline)
    return True


def _send_kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _wait_for_exit(processes: set[psutil.Process], deadline: float) -> None:
    # `psutil.wait_procs` would reap a child, so the code that started the child would lose its exit code.
    while any(map(is_running, processes)) and clock() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)
