"""A bounded in-memory queue, for work that need not be durable."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from stoker.errors import ChannelClosed, ChannelFull, ConfigurationError
from stoker.hosting.host import Component, Host, log
from stoker.hosting.injection.introspection import get_callable_name
from stoker.hosting.injection.providers import Providers
from stoker.hosting.tasks import call_and_report_errors, cancel_tasks, find_running_loop
from stoker.hosting.thread_pool import ThreadPool

_DRAIN_POLL_INTERVAL_SECONDS = 0.01


class _Item(NamedTuple):
    function_name: str
    call: Callable[[], Coroutine[Any, Any, None]]


class _BlockedPut(NamedTuple):
    """A `put` that is waiting for capacity. `future` is resolved when `item` enters the queue."""

    item: _Item
    future: Future[None]


class Channel:
    """A bounded in-memory queue of function calls that run in the background. Create one with `app.channel`.

    Any thread or event loop can add items. Each item runs in its own dependency scope, and its error is logged without
    affecting other items. Items are lost if the process dies.

    Attributes:
        name: The label of the channel in logs and errors, such as `channel "previews"`.
        capacity: The maximum number of items that wait for a consumer.
        consumers: The maximum number of items that run concurrently.
    """

    def __init__(self, providers: Providers, name: str, capacity: int, consumers: int) -> None:
        self.name = f'channel "{name}"'
        for parameter, value in (("capacity", capacity), ("consumers", consumers)):
            if type(value) is not int or value < 1:
                raise ConfigurationError(f"{self.name}: {parameter} must be an integer of at least 1, got {value!r}.")
        self.capacity = capacity
        self.consumers = consumers
        self._providers = providers
        self._thread_pool = ThreadPool(self.name)
        self._lock = threading.Lock()
        self._items: deque[_Item] = deque()
        self._blocked_puts: deque[_BlockedPut] = deque()
        self._running_tasks: set[asyncio.Task[object]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None  # None while the channel is closed.

    def qsize(self) -> int:
        """Return the number of items that are waiting for a consumer. Running items are not counted."""
        return len(self._items)

    async def put[**P](self, function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Queue a call, waiting while the channel is full.

        Args:
            function: A `def` or `async def` function. Its `Depends` parameters are injected.
            *args: Positional arguments for `function`.
            **kwargs: Keyword arguments for `function`.

        Raises:
            ChannelClosed: The app is not running, or it stopped during the wait.
            ConfigurationError: `function` is not callable, is a generator function, or has an invalid dependency.
        """
        if future := self._add_item(function, args, kwargs, wait_if_full=True):
            await asyncio.wrap_future(future)

    def put_blocking[**P](self, function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Queue a call, blocking the current thread while the channel is full.

        Args:
            function: A `def` or `async def` function. Its `Depends` parameters are injected.
            *args: Positional arguments for `function`.
            **kwargs: Keyword arguments for `function`.

        Raises:
            ChannelClosed: The app is not running, or it stopped during the wait.
            ConfigurationError: An event loop is running in the current thread, or `function` is invalid as for `put`.
        """
        if find_running_loop() is not None:
            raise ConfigurationError(f"{self.name}: put_blocking would block the event loop. Use `await put(...)`.")
        if future := self._add_item(function, args, kwargs, wait_if_full=True):
            future.result()

    def put_nowait[**P](self, function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Queue a call without waiting, from any thread.

        Args:
            function: A `def` or `async def` function. Its `Depends` parameters are injected.
            *args: Positional arguments for `function`.
            **kwargs: Keyword arguments for `function`.

        Raises:
            ChannelFull: The channel already holds `capacity` items.
            ChannelClosed: The app is not running.
            ConfigurationError: `function` is not callable, is a generator function, or has an invalid dependency.
        """
        self._add_item(function, args, kwargs, wait_if_full=False)

    @property
    def is_busy(self) -> bool:
        """Whether any item is waiting or running."""
        return bool(self._items or self._running_tasks)

    def open(self) -> None:
        """Start accepting items, to run on the current event loop. The host calls this at start-up.

        Raises:
            ConfigurationError: The channel is already open.
        """
        if self._loop is not None:
            raise ConfigurationError(
                f"{self.name} is already open, so the app is already running. Stop the app before running it again."
            )
        # Items start from the host's context, so that one request's context variables never reach another's item.
        self._context = contextvars.copy_context()
        self._running_tasks = set()
        self._loop = asyncio.get_running_loop()

    async def close(self) -> None:
        """Drop the waiting items, cancel the running items, and reject new ones. The host calls this at shutdown."""
        with self._lock:
            self._loop = None
            dropped_count = len(self._items) + len(self._running_tasks)
            self._items.clear()
            while self._blocked_puts:
                future = self._blocked_puts.popleft().future
                if future.set_running_or_notify_cancel():
                    future.set_exception(self._create_closed_error())
        if dropped_count:
            log.warning("%s dropped %d items at shutdown", self.name, dropped_count)
        await cancel_tasks(list(self._running_tasks))

    def _add_item(
        self,
        function: Callable[..., object],
        args: tuple[object, ...],
        kwargs: dict[str, object],
        *,
        wait_if_full: bool,
    ) -> Future[None] | None:
        """Queue the call and return None or, if the channel is full, return a future to wait for."""
        self._providers.plan_call(function)  # An invalid dependency is raised to the caller, not logged later.
        call = partial(self._providers.call, self._thread_pool, function, *args, **kwargs)
        item = _Item(get_callable_name(function), call)
        with self._lock:
            if self._loop is None:
                raise self._create_closed_error()
            if len(self._items) < self.capacity:
                self._items.append(item)
                self._loop.call_soon_threadsafe(self._start_items, context=self._context)
                return None
            if not wait_if_full:
                raise ChannelFull(f"{self.name} already holds {self.capacity} items. Try again later.")
            future: Future[None] = Future()
            self._blocked_puts.append(_BlockedPut(item, future))
            return future

    def _start_items(self) -> None:
        """Start waiting items until `consumers` of them are running."""
        with self._lock:
            while self._items and len(self._running_tasks) < self.consumers:
                item = self._items.popleft()
                report_error = partial(log.error, '%s: "%s" failed', self.name, item.function_name)
                task = asyncio.create_task(call_and_report_errors(item.call, report_error))
                task.add_done_callback(self._on_item_done)
                self._running_tasks.add(task)
                self._unblock_puts()

    def _on_item_done(self, task: asyncio.Task[object]) -> None:
        self._running_tasks.discard(task)
        self._start_items()

    def _unblock_puts(self) -> None:
        """Fill the free capacity from the blocked puts, skipping cancelled ones. The caller holds the lock."""
        while self._blocked_puts and len(self._items) < self.capacity:
            item, future = self._blocked_puts.popleft()
            if future.set_running_or_notify_cancel():
                self._items.append(item)
                future.set_result(None)

    def _create_closed_error(self) -> ChannelClosed:
        return ChannelClosed(
            f"{self.name} is closed. It accepts items only after the app's services have started, until the app stops."
        )


class ChannelGroup(Component):
    """All channels as one component, because an item of one channel may feed another while they drain."""

    name = "channels"

    def __init__(self, channels: list[Channel]) -> None:
        self._channels = channels

    async def start(self, host: Host) -> None:
        for channel in self._channels:
            channel.open()

    async def drain(self) -> None:
        while any(channel.is_busy for channel in self._channels):
            await asyncio.sleep(_DRAIN_POLL_INTERVAL_SECONDS)

    async def cancel(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self._channels))
