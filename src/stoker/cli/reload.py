"""`stoker run --reload`: restarts the supervisor whenever a source file changes, for development."""

import logging
import os
import threading
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path

from stoker.core.events import log
from stoker.errors import require_extra
from stoker.hosting.signals import StopSignals
from stoker.runtime.child_process import ChildProcess
from stoker.runtime.leases import lock_file
from stoker.system import request_process_stop

_STOP_SIGNAL_INTERVAL_SECONDS = 2  # The second signal makes the supervisor release its running jobs.
_WATCH_TIMEOUT_MILLISECONDS = 100


def run_with_reload(run_supervisor: Callable[[], int]) -> int:
    """Call `run_supervisor` in a child process, and again after each change, until a stop signal arrives."""
    require_extra("reload", "--reload", "watchfiles")
    from watchfiles import PythonFilter, watch

    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # Cached bytecode would hide a second edit within the same second.
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    stop_event = threading.Event()
    StopSignals(stop_event.set, lambda: None).install()
    change_sets = watch(
        ".",
        watch_filter=PythonFilter(extra_extensions=[".toml"]),
        stop_event=stop_event,
        rust_timeout=_WATCH_TIMEOUT_MILLISECONDS,
        yield_on_timeout=True,
    )
    child: ChildProcess | None = None
    # The first child starts at the first timeout, when the watcher is already active, so that no edit is missed.
    for changes in change_sets:
        if child and changes:
            log.info("%s has changed; restarting", Path(min(path for _, path in changes)).name)
            _stop_child(child)
        if changes or not child:
            child = ChildProcess("stoker-supervisor", lock_file.generate_name(), _run_child, run_supervisor)
    if child:
        _stop_child(child)
    return 0


def _run_child(_pipe: object, run_supervisor: Callable[[], int]) -> None:
    exit_code = run_supervisor()
    if exit_code:
        log.info("waiting for a file to change")


def _stop_child(child: ChildProcess) -> None:
    while child.get_exit_code() is None:
        request_process_stop(child.pid)
        wait([child.sentinel], _STOP_SIGNAL_INTERVAL_SECONDS)
    child.kill_and_wait()
