"""The host, which starts its components in order and shuts them down in phases under one deadline."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from stoker.formatting import format_duration
from stoker.hosting.shutdown_budget import ShutdownBudget
from stoker.hosting.tasks import call_and_report_errors
from stoker.system import clock

log = logging.getLogger("stoker")


class Component:
    """A unit with a lifecycle that the host manages.

    The shutdown hooks are called in the order of their definition here. From `stop_accepting_work` on, each is called
    on the started components only, in reverse start order.
    """

    name = ""

    async def start(self, host: Host) -> None:
        """Start the component, and return once it is running."""

    def on_stop_signal(self) -> None:
        """Handle a stop signal. This runs inside the signal handler, because the event loop may be blocked."""

    def stop_accepting_work(self) -> None:
        """Take no new work, as a shutdown has been requested."""

    async def announce_shutdown(self) -> None:
        """Notify external systems, such as a load balancer, of the shutdown, and give them time to react."""

    async def drain(self) -> None:
        """Wait for the work in progress to finish."""

    async def cancel(self) -> None:
        """Cancel the unfinished work, and wait for it to end. All components are cancelled concurrently."""

    async def stop(self) -> None:
        """Release all resources."""

    def get_health_error(self) -> str | None:
        """Return why the component is unhealthy, or None if it is healthy."""
        return None


class Host:
    """Runs `components`, and shuts them down within `grace` seconds of a stop request.

    Attributes:
        budget: The timeouts of the shutdown phases.
        ready: Set once all components have started.
        error: The first error that was passed to `stop`.
    """

    def __init__(self, components: Sequence[Component], grace: float, delay: float = 0) -> None:
        self.budget = ShutdownBudget(grace, delay)
        self.ready = asyncio.Event()
        self.error: BaseException | None = None
        self._components = components
        self._started_components: list[Component] = []
        self._should_announce = True
        self._stop_requested = asyncio.Event()
        self._force_stop_requested = asyncio.Event()
        self._deadline = 0.0

    @property
    def is_stopping(self) -> bool:
        return self._stop_requested.is_set()

    def get_health_error(self) -> str | None:
        """Return why the host or one of its components is unhealthy, or None if all are healthy."""
        if self.error is not None:
            return f"stopping after {type(self.error).__name__}"
        for component in self._started_components:
            if health_error := component.get_health_error():
                return f"{component.name}: {health_error}"
        return None

    def stop(self, error: BaseException | None = None) -> None:
        """Begin the shutdown. If `error` is given, `run` raises it after the shutdown."""
        self.error = self.error or error
        if self.is_stopping:
            return
        self._deadline = clock() + self.budget.grace
        self._stop_requested.set()
        for component in reversed(self._started_components):
            component.stop_accepting_work()

    def stop_for_replacement(self) -> None:
        """Begin a shutdown that is not announced, because another process replaces this one."""
        self._should_announce = self.is_stopping  # A shutdown that has already begun is still announced.
        self.stop()

    def force_stop(self) -> None:
        """Shut down without waiting for the work in progress."""
        self.stop()
        self._force_stop_requested.set()

    def on_stop_signal(self) -> None:
        """Pass a stop signal to all components. This is safe to call inside a signal handler."""
        for component in self._components:
            component.on_stop_signal()

    async def run(self) -> None:
        """Start the components, wait until `stop` is called, and shut them down."""
        start_task = asyncio.create_task(self._start_components())
        try:
            await self._stop_requested.wait()
        finally:
            self.stop()
            start_task.cancel()
            await self._shut_down(start_task)
        if self.error is not None:
            raise self.error

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run for the duration of an `async with` block. A host error cancels the block, and is raised from it."""
        block_task = asyncio.current_task()
        assert block_task is not None
        run_task = asyncio.create_task(self.run())
        is_inside_block = False
        was_block_cancelled = False

        def cancel_block(_: object) -> None:
            nonlocal was_block_cancelled
            if is_inside_block:
                was_block_cancelled = block_task.cancel()

        run_task.add_done_callback(cancel_block)
        try:
            await self.wait_until_started(run_task)
            is_inside_block = True
            yield
        finally:
            is_inside_block = False
            if was_block_cancelled:
                block_task.uncancel()
            self.stop()
            try:
                await asyncio.shield(run_task)
            except asyncio.CancelledError:
                self.force_stop()
                await run_task
                raise

    async def wait_until_started(self, run_task: asyncio.Task[None]) -> None:
        """Wait until all components have started or `run_task` has ended. Raise the error of `run_task`, if any."""
        ready_task = asyncio.create_task(self.ready.wait())
        try:
            await asyncio.wait([ready_task, run_task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            ready_task.cancel()
        if run_task.done():
            run_task.result()

    async def _start_components(self) -> None:
        try:
            for component in self._components:
                await component.start(self)
                self._started_components.append(component)
                if self.is_stopping:
                    component.stop_accepting_work()  # `stop` was called before this component was in the list.
                    return
        except (Exception, SystemExit) as error:
            error.add_note(f"while starting {component.name}")
            self.stop(error)
        else:
            self.ready.set()

    async def _shut_down(self, start_task: asyncio.Task[None]) -> None:
        await asyncio.wait([start_task], timeout=self.budget.drain_seconds)
        components = list(reversed(self._started_components))
        await self._drain_components(components)
        await self._cancel_components(components)
        await self._stop_components(components)

    async def _drain_components(self, components: list[Component]) -> None:
        async def announce_and_drain() -> None:
            if self._should_announce:
                for component in components:
                    await _call_hook(component, component.announce_shutdown)
            for component in components:
                await _call_hook(component, component.drain)

        tasks = [asyncio.create_task(announce_and_drain()), asyncio.create_task(self._force_stop_requested.wait())]
        timeout = self._get_remaining_seconds(reserved_seconds=self.budget.cleanup_seconds)
        await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()

    async def _cancel_components(self, components: list[Component]) -> None:
        if not components:
            return
        tasks = [asyncio.create_task(_call_hook(component, component.cancel)) for component in components]
        remaining_seconds = self._get_remaining_seconds(reserved_seconds=self.budget.stop_seconds)
        await asyncio.wait(tasks, timeout=min(remaining_seconds, self.budget.cancel_seconds))
        for task in tasks:
            task.cancel()

    async def _stop_components(self, components: list[Component]) -> None:
        if self._force_stop_requested.is_set():
            self._deadline = min(self._deadline, clock() + self.budget.cleanup_seconds)
        for component in components:
            timeout = self.budget.compute_stop_timeout(self._get_remaining_seconds())
            task = asyncio.create_task(_call_hook(component, component.stop))
            await asyncio.wait([task], timeout=timeout)
            if not task.done():
                log.error(
                    "%s did not stop within %s; continuing the shutdown", component.name, format_duration(timeout)
                )
                task.cancel()

    def _get_remaining_seconds(self, reserved_seconds: float = 0) -> float:
        """Return the time until the deadline, less `reserved_seconds` for the later phases."""
        return max(self._deadline - reserved_seconds - clock(), 0)


async def _call_hook(component: Component, hook: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Call a shutdown hook of `component`. An error is only logged, so that the shutdown continues."""
    await call_and_report_errors(hook, partial(log.error, "%s failed while stopping", component.name))
