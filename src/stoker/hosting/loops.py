"""The components that run `@app.background` and `@app.periodic` functions."""

import asyncio
import contextlib
import math
from collections.abc import Coroutine
from functools import partial
from typing import Any

from stoker.formatting import format_duration
from stoker.hosting.host import Component, Host, log
from stoker.hosting.injection.depends import Provider, find_provider_markers
from stoker.hosting.injection.introspection import get_callable_name, is_async_callable
from stoker.hosting.injection.providers import Providers
from stoker.hosting.tasks import call_and_report_errors
from stoker.hosting.thread_pool import ThreadPool
from stoker.system import clock

_MIN_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30.0
_THREAD_DRAIN_TIMEOUT_SECONDS = 1
_MIN_PERIODIC_SLEEP_SECONDS = 0.001


class _Loop(Component):
    """A component that calls one user function repeatedly from a task."""

    def __init__(self, kind: str, providers: Providers, function: Provider) -> None:
        self.name = f'{kind} "{get_callable_name(function)}"'
        # These two calls validate the function, so that a bad dependency fails the start-up.
        find_provider_markers(function)
        providers.plan_call(function)
        self._call_function = partial(providers.call, ThreadPool(self.name), function)
        self._stop_requested = asyncio.Event()

    def stop_accepting_work(self) -> None:
        self._stop_requested.set()

    async def cancel(self) -> None:
        if not self._task.cancelling():  # A second cancellation would interrupt the teardown of its providers.
            self._task.cancel()
        await asyncio.wait([self._task])

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(coroutine, name=self.name)

    async def _sleep_unless_stopping(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stop_requested.wait(), seconds)


class BackgroundLoop(_Loop):
    """Runs `function` until it returns or the host stops. An error restarts it or, if `critical`, stops the host."""

    def __init__(self, providers: Providers, function: Provider, critical: bool) -> None:
        super().__init__("background", providers, function)
        self._is_critical = critical
        self._is_async = is_async_callable(function)

    async def start(self, host: Host) -> None:
        self._start_task(self._run(host))

    async def drain(self) -> None:
        """End the loop. Requests and jobs drain before it, and channels after it, since it may feed a channel."""
        if self._is_async:
            self._task.cancel()
            await asyncio.wait([self._task])
        else:  # A thread cannot be cancelled.
            await asyncio.wait([self._task], timeout=_THREAD_DRAIN_TIMEOUT_SECONDS)

    async def _run(self, host: Host) -> None:
        backoff_seconds = _MIN_BACKOFF_SECONDS
        while not self._stop_requested.is_set():
            started_at = clock()
            error = await call_and_report_errors(self._call_function, lambda exc_info: None)
            if error is None:
                return
            if self._is_critical and not host.is_stopping:
                error.add_note(f"in critical {self.name}")
                host.stop(error)
                return
            if clock() - started_at > _MAX_BACKOFF_SECONDS:
                backoff_seconds = _MIN_BACKOFF_SECONDS
            restart_notice = "" if host.is_stopping else f"; restarting in {format_duration(backoff_seconds)}"
            log.error("%s failed%s", self.name, restart_notice, exc_info=error)
            await self._sleep_unless_stopping(backoff_seconds)
            backoff_seconds = min(backoff_seconds * 2, _MAX_BACKOFF_SECONDS)


class PeriodicLoop(_Loop):
    """Runs `function` at start-up and then at a fixed rate. Ticks missed during a run coalesce into the next run."""

    def __init__(self, providers: Providers, function: Provider, interval_seconds: float) -> None:
        super().__init__("periodic", providers, function)
        self.interval_seconds = interval_seconds

    async def start(self, host: Host) -> None:
        self._start_task(self._run())

    async def drain(self) -> None:
        await asyncio.wait([self._task])

    async def run_once(self) -> None:
        await call_and_report_errors(self._call_function, partial(log.error, "%s failed", self.name))

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        started_at = loop.time()
        tick = 0
        while not self._stop_requested.is_set():
            await self.run_once()
            tick = compute_next_tick(tick, elapsed_periods=(loop.time() - started_at) / self.interval_seconds)
            next_run_at = started_at + tick * self.interval_seconds
            await self._sleep_unless_stopping(max(next_run_at - loop.time(), _MIN_PERIODIC_SLEEP_SECONDS))


def compute_next_tick(last_tick: int, elapsed_periods: float) -> int:
    """Return the tick to run after `last_tick`: the following tick, or the latest tick that has already passed."""
    return max(last_tick + 1, math.floor(elapsed_periods))
