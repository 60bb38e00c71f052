"""A one-time event that any thread can set, and that threads and event loops can wait for."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial


class Latch:
    def __init__(self) -> None:
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._async_waiters: list[Callable[[], object]] = []

    def is_set(self) -> bool:
        return self._event.is_set()

    def set(self) -> None:
        with self._lock:
            self._event.set()
            waiters = self._async_waiters
            self._async_waiters = []
        for wake_waiter in waiters:
            with suppress(RuntimeError):  # The waiter's event loop has closed.
                wake_waiter()

    def wait(self) -> None:
        self._event.wait()

    async def wait_async(self) -> None:
        event = asyncio.Event()
        with self._lock:
            if self._event.is_set():
                return
            self._async_waiters.append(partial(asyncio.get_running_loop().call_soon_threadsafe, event.set))
        await event.wait()
