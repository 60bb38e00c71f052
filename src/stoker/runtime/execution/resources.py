"""The subprocesses, threads and executor calls that one run has started, and how to end them."""

import contextlib
import os
import threading
from concurrent.futures import Future
from typing import Any

import psutil

from stoker.system import descendants

_KILL_TIMEOUT_SECONDS = 1
_MIN_PRUNE_SIZE = 64


class RunResources:
    def __init__(self) -> None:
        # The name of an environment variable. It identifies descendants whose parent has already exited.
        self._marker = f"STOKER_RUN_{os.urandom(8).hex().upper()}"
        self._has_started_process = False
        self._processes: set[psutil.Process] = set()
        self._threads: set[threading.Thread] = set()
        self._calls: set[Future[Any]] = set()
        self._prune_size = _MIN_PRUNE_SIZE
        self._terminating = threading.Lock()

    def get_environment_marker(self) -> dict[str, str]:
        """Return the variable to add to the environment of a subprocess that is about to start."""
        self._has_started_process = True
        return {self._marker: "1"}

    def add_process(self, pid: int) -> None:
        self._prune()
        self._has_started_process = True
        with contextlib.suppress(psutil.Error, OSError):
            self._processes.add(psutil.Process(pid))

    def add_thread(self, thread: threading.Thread) -> None:
        self._prune()
        self._threads.add(thread)

    def add_call(self, future: Future[Any]) -> None:
        self._calls.add(future)
        future.add_done_callback(self._calls.discard)

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    @property
    def has_threads(self) -> bool:
        return any(thread.is_alive() for thread in self._threads.copy())

    def cancel_calls(self) -> None:
        """Cancel the executor calls that have not started."""
        for future in self._calls.copy():
            future.cancel()

    def abandon_threads(self) -> None:
        self._threads.clear()

    def get_running_processes(self) -> set[psutil.Process]:
        """Return the run's direct subprocesses."""
        return set(filter(descendants.is_running, self._processes.copy()))

    def terminate_processes(self, timeout: float, roots: set[psutil.Process] | None = None) -> None:
        """Terminate `roots` and their descendants, by default all processes, and kill them after `timeout`."""
        with self._terminating:  # A second SIGTERM could interrupt a process that is cleaning up.
            processes = self._find_processes() if roots is None else descendants.add_descendants(roots)
            descendants.terminate_processes(processes, timeout)

    def kill_processes(self) -> bool:
        """Kill all processes, and return whether they have exited."""
        return descendants.kill_processes(self._find_processes, _KILL_TIMEOUT_SECONDS)

    def _find_processes(self) -> set[psutil.Process]:
        if not self._has_started_process:
            return set()
        return descendants.add_descendants(self._processes | descendants.find_marked_processes(self._marker))

    def _prune(self) -> None:
        """Bound the memory of a long run that starts many short-lived processes or threads."""
        if len(self._processes) + len(self._threads) >= self._prune_size:
            self._processes -= {process for process in self._processes.copy() if not descendants.is_running(process)}
            self._threads -= {thread for thread in self._threads.copy() if not thread.is_alive()}
            self._prune_size = max(2 * (len(self._processes) + len(self._threads)), _MIN_PRUNE_SIZE)
