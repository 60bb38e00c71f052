"""A process beside the workers for one task, such as serving the dashboard, which no job can then delay."""

import logging
from collections.abc import Callable

from stoker.core.app_loader import AppLoader
from stoker.core.context import AppContext
from stoker.core.events import EventBus
from stoker.runtime.child_process import ChildProcess
from stoker.runtime.leases import lock_file
from stoker.system import clock, describe_exit

type SidecarTask = Callable[[AppContext], object]  # Must be picklable.

_RESTART_DELAY_SECONDS = 3


class Sidecar:
    def __init__(self, events: EventBus, name: str, load_app: AppLoader, task: SidecarTask) -> None:
        self._events = events
        self._name = name
        self._load_app = load_app
        self._task = task
        self._process: ChildProcess | None = None
        self._start_at = 0.0

    def ensure_running(self) -> None:
        """Start the process, or schedule its restart if it has exited."""
        if self._process is None:
            if clock() >= self._start_at:
                lock_name = lock_file.generate_name()
                self._process = ChildProcess("stoker-sidecar", lock_name, _run_task, self._load_app, self._task)
        elif self._process.get_exit_code() is not None:
            message = f"the process for {self._name} {describe_exit(self._process.kill_and_wait())}; starting another"
            self._events.emit("sidecar_died", logging.ERROR, message)
            self._process = None
            self._start_at = clock() + _RESTART_DELAY_SECONDS

    def stop(self) -> None:
        if self._process:
            self._process.kill_and_wait()


def _run_task(_pipe: object, load_app: AppLoader, task: SidecarTask) -> None:
    task(load_app())
