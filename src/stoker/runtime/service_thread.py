"""Base classes for internal loops. Each has a thread, so that a job that blocks the event loop cannot delay it."""

import contextlib
import logging
import math
import random
import threading
import time
import traceback
from abc import ABC, abstractmethod
from queue import Empty, SimpleQueue

from stoker.core.events import EventBus
from stoker.errors import DatabaseUnavailable, StokerError
from stoker.runtime.latch import Latch
from stoker.store.errors import StatementTimeout
from stoker.system import clock

_INITIAL_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 2.0
_MAX_TIMER_DELAY_SECONDS = 60
_TIMER_RESOLUTION_SECONDS = 0.001


class ServiceThread(ABC):
    """Repeats `run_iteration` with backoff on errors. An error that repeats, unless transient, sets `health_error`."""

    name: str
    logs_outages = False  # Only one thread of a worker does, so that an outage is logged once.

    def __init__(self, events: EventBus) -> None:
        self._events = events
        self._wake_signals: SimpleQueue[None] = SimpleQueue()
        self._is_wake_pending = False
        self._stop_requested = threading.Event()
        self._exited = Latch()
        self.thread = threading.Thread(target=self._run, name=f"stoker-{self.name}", daemon=True)
        self.health_error: str | None = None
        # The next two are on `time.monotonic`, which does not count the time for which the machine is suspended.
        self.stalled_since: float | None = None  # The start of an iteration that has not returned, or keeps timing out.
        self.last_outage_at = 0.0

    @abstractmethod
    def run_iteration(self) -> float:
        """Do one round of work, and return the maximum delay in seconds before the next."""

    def on_error(self) -> None:  # noqa: B027
        """Called after an iteration has raised."""

    def on_exit(self) -> None:  # noqa: B027
        """Called after the last iteration."""

    def start(self) -> None:
        self.thread.start()

    def wake(self) -> None:
        """Start the next iteration without waiting for its delay."""
        if not self._is_wake_pending:
            self._is_wake_pending = True
            self._wake_signals.put(None)

    def stop(self) -> None:
        self._stop_requested.set()
        self._wake_signals.put(None)

    async def join(self) -> None:
        if self.thread.is_alive():
            await self._exited.wait_async()

    def _run(self) -> None:
        try:
            self._repeat_iterations()
            self.on_exit()
        finally:
            self._exited.set()

    def _repeat_iterations(self) -> None:
        backoff_seconds = _INITIAL_BACKOFF_SECONDS
        previous_error: BaseException | None = None
        while not self._stop_requested.is_set():
            self.stalled_since = self.stalled_since or time.monotonic()
            try:
                delay = self.run_iteration()
            except BaseException as error:
                self._report_error(error, previous_error)
                previous_error = error.with_traceback(None)
                self.on_error()
                self._stop_requested.wait(backoff_seconds * random.uniform(0.5, 1))
                backoff_seconds = min(backoff_seconds * 2, _MAX_BACKOFF_SECONDS)
                continue
            self.stalled_since = None
            if previous_error:
                if self.health_error or self.logs_outages:
                    self._events.emit("recovered", logging.WARNING, f"the {self.name} is working again")
                backoff_seconds = _INITIAL_BACKOFF_SECONDS
                previous_error = None
                self.health_error = None
            if delay > 0 or self._is_wake_pending:
                with contextlib.suppress(Empty):
                    self._wake_signals.get(timeout=max(delay, 0))
                    self._is_wake_pending = False

    def _report_error(self, error: BaseException, previous_error: BaseException | None) -> None:
        if not isinstance(error, StatementTimeout):
            self.stalled_since = None
        if isinstance(error, DatabaseUnavailable):
            self.last_outage_at = time.monotonic()
            if self.logs_outages and not isinstance(previous_error, DatabaseUnavailable):
                self._events.emit("outage", logging.WARNING, f"the {self.name} is waiting for the database: {error}")
        elif type(error) is type(previous_error):
            self.health_error = f"the {self.name} is failing: {error}"
        else:
            traceback_text = "" if isinstance(error, StokerError) else traceback.format_exc()
            message = f"the {self.name} is failing, and will keep trying: {error}"
            self._events.emit("broken", logging.ERROR, message, traceback_text)


class TimerThread(ServiceThread):
    """A service that does not poll: the dispatcher learns with each claim when its work is next due."""

    _due_at = math.inf

    @abstractmethod
    def process_due_work(self) -> float:
        """Do the work that is due, and return the minimum delay in seconds before the next call.

        Without that delay, due work that another worker has locked would be requested in a busy loop.
        """

    def schedule_next_run(self, delay: float | None) -> None:
        """Have `process_due_work` called in `delay` seconds, or not at all if that is None."""
        due_at = math.inf if delay is None else clock() + delay
        is_earlier = due_at < self._due_at - _TIMER_RESOLUTION_SECONDS
        self._due_at = due_at
        if is_earlier:
            self.wake()

    def run_iteration(self) -> float:
        if clock() >= self._due_at:
            self._due_at = math.inf
            try:
                min_delay = self.process_due_work()
            except BaseException:
                self._due_at = 0
                raise
            self._stop_requested.wait(min_delay)
        return min(self._due_at - clock(), _MAX_TIMER_DELAY_SECONDS)
