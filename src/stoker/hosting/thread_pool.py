"""A thread pool for blocking user code."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue

from stoker.system.forks import mark_fork_boundary

_IDLE_TIMEOUT_SECONDS = 60


class ThreadPool:
    """Starts each call immediately, on an idle thread or a new one. The callers limit the number of concurrent calls.

    The threads are daemons, so code that never returns cannot delay the exit of the process.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._pending_calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._lock = threading.Lock()
        self._idle_count = 0

    def submit(self, function: Callable[[], object]) -> None:
        """Call `function` on a thread, without waiting for it."""
        if not self._reserve_idle_thread():
            threading.Thread(target=self._run_thread, name=self._name, daemon=True).start()
        self._pending_calls.put(function)

    async def run[T](self, function: Callable[[], T]) -> T:
        """Call `function` on a thread, in a copy of the current context. Cancelling the wait leaves it running."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self.submit(partial(contextvars.copy_context().run, _resolve_future, future, function))
        return await asyncio.wrap_future(future)

    def _run_thread(self) -> None:
        while True:
            try:
                # No variable holds the function, so an idle thread does not keep its arguments alive.
                self._pending_calls.get(timeout=_IDLE_TIMEOUT_SECONDS)()
            except Empty:
                if self._reserve_idle_thread():  # Otherwise `submit` has reserved this thread, and a call is coming.
                    return
            else:
                with self._lock:
                    self._idle_count += 1

    def _reserve_idle_thread(self) -> bool:
        with self._lock:
            if self._idle_count == 0:
                return False
            self._idle_count -= 1
            return True


@mark_fork_boundary
def _resolve_future[T](future: Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
