"""Keeps `os.fork` in one thread from overlapping the start of a uvloop subprocess in another.

While uvloop starts a subprocess, it has a process-wide fork handler set. The child of any other fork in that interval
runs the handler too, and aborts.
"""

import asyncio
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from stoker.system import register_at_fork

_lock = threading.RLock()


def serialize_forks() -> None:
    """Patch the fork functions of `os` and the subprocess methods of uvloop to share one lock."""
    if sys.platform != "win32":
        import uvloop

        for name in ("fork", "forkpty"):
            setattr(os, name, _wrap_fork(getattr(os, name)))
        for name in ("subprocess_exec", "subprocess_shell"):
            setattr(uvloop.Loop, name, _wrap_spawn(getattr(uvloop.Loop, name)))


def _wrap_fork(original: Callable[[], object]) -> Callable[[], object]:
    @functools.wraps(original)
    def fork_with_lock() -> object:
        with _lock:
            return original()

    fork_with_lock.__module__ = "os"  # Pickle looks a function up by name, and `posix` still has the original.
    return fork_with_lock


def _wrap_spawn(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    async def spawn_with_lock(*args: Any, **kwargs: Any) -> Any:
        with _lock:  # The fork is in the coroutine's first step, which an eager task runs at once.
            task = asyncio.Task(original(*args, **kwargs), loop=asyncio.get_running_loop(), eager_start=True)
        return await task

    return spawn_with_lock


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


register_at_fork(after_in_child=_reset_lock)
