"""Attributes new subprocesses, threads, executor calls and directory changes to the run that causes them.

Python has no hook that reports these with their handles, so the standard library's entry points are wrapped. Outside
a run the wrappers only delegate, and a run that calls none of them pays nothing.
"""

import concurrent.futures
import contextlib
import functools
import importlib
import multiprocessing.process
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from stoker.runtime.execution.resources import RunResources
from stoker.runtime.execution.run import Run, current_run
from stoker.runtime.execution.working_directory import directory_changes
from stoker.system import register_at_fork
from stoker.system.fork_lock import serialize_forks
from stoker.system.forks import mark_fork_boundary

_POPEN_ENV_INDEX = 10

# Overrides `current_run`, which an executor's threads do not inherit. None turns tracking off.
_owner: ContextVar[Run | None] = ContextVar("stoker.owner")
_thread_owners: weakref.WeakKeyDictionary[threading.Thread, Run] = weakref.WeakKeyDictionary()
_tracked_runs: set[Run] = set()
_lock = threading.RLock()
_is_enabled = False


def enable_tracking() -> None:
    global _is_enabled
    _install_wrappers()
    _is_enabled = True


@contextlib.contextmanager
def attribute_to(run: Run | None) -> Iterator[None]:
    """Attribute what the block starts to `run`, or to no run."""
    token = _owner.set(run)
    try:
        yield
    finally:
        _owner.reset(token)


def stop_tracking(run: Run) -> None:
    _tracked_runs.discard(run)
    directory_changes.undo(run)


def kill_tracked_processes() -> None:
    """Kill the subprocesses of every unfinished run."""
    for run in _tracked_runs.copy():
        _get_resources(run).kill_processes()


def _get_owner() -> Run | None:
    if not _is_enabled:
        return None
    run = _owner.get(current_run.get(None) or _thread_owners.get(threading.current_thread()))
    return run if run is not None and run.is_active else None


def _get_resources(run: Run) -> RunResources:
    with _lock:
        if run.resources is None:
            run.resources = RunResources()
            _tracked_runs.add(run)
        return run.resources


def _mark_environment(run: Run, options: dict[str, Any]) -> None:
    environment = options.get("env")
    marker = _get_resources(run).get_environment_marker()
    options["env"] = {**(os.environ if environment is None else environment), **marker}


def _track_popen(run: Run, original: Callable[..., None], process: Any, /, *args: Any, **kwargs: Any) -> None:
    if len(args) <= _POPEN_ENV_INDEX:
        _mark_environment(run, kwargs)
    original(process, *args, **kwargs)
    _get_resources(run).add_process(process.pid)


async def _track_uvloop_subprocess(run: Run, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    _mark_environment(run, kwargs)
    transport, protocol = await original(*args, **kwargs)
    _get_resources(run).add_process(transport.get_pid())
    return transport, protocol


def _track_pid(run: Run, original: Callable[..., int], /, *args: Any, **kwargs: Any) -> int:
    pid = original(*args, **kwargs)
    if pid:  # The pid is 0 in a forked child.
        _get_resources(run).add_process(pid)
    return pid


def _track_multiprocessing(run: Run, original: Callable[..., None], process: Any) -> None:
    original(process)
    _get_resources(run).add_process(process.pid)


def _track_thread(run: Run, original: Callable[..., None], thread: threading.Thread) -> None:
    if thread.name.startswith("stoker-"):  # Such as the enqueue batcher's, which all runs share.
        original(thread)
        return
    _thread_owners[thread] = run
    original(thread)
    _get_resources(run).add_thread(thread)


def _track_call(
    run: Run, original: Callable[..., Future[Any]], executor: Executor, function: Any, /, *args: Any, **kwargs: Any
) -> Future[Any]:
    pickling_executors = (ProcessPoolExecutor, getattr(concurrent.futures, "InterpreterPoolExecutor", ()))
    if not isinstance(executor, pickling_executors):
        function = functools.partial(_call_for_run, run, function)
    with attribute_to(None):  # The workers that an executor starts on demand serve other runs too.
        future = original(executor, function, *args, **kwargs)
    _get_resources(run).add_call(future)
    return future


async def _track_anyio_call(
    run: Run, original: Callable[..., Any], /, func: Callable[..., object], *args: object, **kwargs: object
) -> Any:
    """AnyIO has a thread pool of its own, which all runs share."""
    future: Future[None] = Future()

    def call() -> object:
        if not future.set_running_or_notify_cancel():
            raise concurrent.futures.CancelledError
        try:
            return _call_for_run(run, func, *args)
        finally:
            future.set_result(None)

    _get_resources(run).add_call(future)
    try:
        with attribute_to(None):
            return await original(call, **kwargs)
    finally:
        future.cancel()


@mark_fork_boundary
def _call_for_run(run: Run, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    with attribute_to(run):
        return function(*args, **kwargs)


def _track_chdir(run: Run, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    _get_resources(run)  # So that `stop_tracking` is called when the run ends.
    directory_changes.add(run)
    original(*args, **kwargs)


def _wrap(namespace: object, name: str, track: Callable[..., Any]) -> None:
    original = getattr(namespace, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (run := _get_owner()) is None:
            return original(*args, **kwargs)
        return track(run, original, *args, **kwargs)

    if namespace is os:
        wrapper.__module__ = "os"  # Pickle looks a function up by name, and `posix` still has the original.
    setattr(namespace, name, wrapper)


@functools.cache
def _install_wrappers() -> None:
    _wrap(subprocess.Popen, "__init__", _track_popen)
    _wrap(multiprocessing.process.BaseProcess, "start", _track_multiprocessing)
    _wrap(threading.Thread, "start", _track_thread)
    _wrap(ThreadPoolExecutor, "submit", _track_call)
    _wrap(ProcessPoolExecutor, "submit", _track_call)
    _wrap(os, "chdir", _track_chdir)
    if "anyio" in sys.modules:
        _wrap(importlib.import_module("anyio.to_thread"), "run_sync", _track_anyio_call)
    if sys.platform != "win32":
        import uvloop

        serialize_forks()
        for name in ("fork", "posix_spawn", "posix_spawnp"):
            _wrap(os, name, _track_pid)
        for name in ("subprocess_exec", "subprocess_shell"):  # Unlike asyncio's, these do not use `Popen`.
            _wrap(uvloop.Loop, name, _track_uvloop_subprocess)


def _reset_after_fork() -> None:
    global _is_enabled, _lock
    _is_enabled = False
    _lock = threading.RLock()
    _tracked_runs.clear()


register_at_fork(after_in_child=_reset_after_fork)
