"""Confines a child that user code forks: it has default signal handlers, and exits where that code ends.

A forked child has a copy of the worker's stack. If it returned into it, it would tear down providers over the parent's
sockets and run the parent's other jobs. All the work is done at the fork, so other code has no overhead.
"""

import contextlib
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, NoReturn

from stoker.system import STOP_SIGNALS, flush_output, register_at_fork

_TOOL_NAME = "stoker"
_TOOL_IDS = (4, 3)  # The `sys.monitoring` ids that Python does not reserve.

_boundaries: set[CodeType] = set()
_boundary_variables: list[ContextVar[Any]] = []
_forking_thread = threading.local()


class ParentOnlyHandler:
    """Wraps a signal handler that a forked child must not inherit."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self._handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._handler(number, frame)


def mark_fork_boundary[F: Callable[..., Any]](function: F) -> F:
    """Make a child that is forked by a callee of `function` exit instead of returning to `function`."""
    _boundaries.add(function.__code__)
    return function


def confine_forks_in_context(variable: ContextVar[Any]) -> None:
    """Make a child that is forked by a task with `variable` set exit instead of returning to the event loop."""
    _boundary_variables.append(variable)


def _find_exit_frame() -> FrameType | None:
    """Return the frame at whose end the forked child must exit, or None if the child is not confined."""
    outermost_coroutine = None
    frame = sys._getframe()
    while (caller := frame.f_back) is not None:
        if caller.f_code in _boundaries:
            return frame
        if frame.f_code.co_flags & inspect.CO_COROUTINE:
            outermost_coroutine = frame
        frame = caller
    if any(variable.get(None) is not None for variable in _boundary_variables):
        return outermost_coroutine
    return None


def _exit_after_frame(frame: FrameType) -> None:
    """Make the process exit when `frame` returns, raises or yields."""

    def on_return(_code: CodeType, _offset: int, _value: object) -> None:
        if sys._getframe(1) is frame:
            _exit_child(0)

    def on_unwind(_code: CodeType, _offset: int, error: BaseException) -> None:
        if sys._getframe(1) is frame:
            _exit_with_error(error)

    def on_yield(_code: CodeType, _offset: int, _value: object) -> None:
        if sys._getframe(1) is frame:
            _exit_with_error(RuntimeError("a forked child cannot await on its parent's event loop. Use asyncio.run()."))

    monitoring = sys.monitoring
    events = monitoring.events
    tool_id = next(tool_id for tool_id in _TOOL_IDS if monitoring.get_tool(tool_id) in (None, _TOOL_NAME))
    if monitoring.get_tool(tool_id) is None:
        monitoring.use_tool_id(tool_id, _TOOL_NAME)
    monitoring.register_callback(tool_id, events.PY_RETURN, on_return)
    monitoring.register_callback(tool_id, events.PY_UNWIND, on_unwind)
    monitoring.register_callback(tool_id, events.PY_YIELD, on_yield)
    monitoring.set_local_events(tool_id, frame.f_code, events.PY_RETURN | events.PY_YIELD)
    monitoring.set_events(tool_id, events.PY_UNWIND)


def _exit_with_error(error: BaseException) -> NoReturn:
    """Exit with the output and the status that the interpreter gives for an uncaught `error`."""
    exit_code = 1
    with contextlib.suppress(BaseException):
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif error.code is None:
            exit_code = 0
        elif isinstance(error.code, int):
            exit_code = error.code & 0xFF
        else:
            print(error.code, file=sys.stderr)
    if isinstance(error, KeyboardInterrupt):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    _exit_child(exit_code)


def _exit_child(exit_code: int) -> NoReturn:
    """Exit without running the `atexit` handlers, which belong to the worker."""
    try:
        flush_output()
    finally:
        os._exit(exit_code)


def _block_stop_signals() -> None:
    """Keep stop signals pending, as Python discards a signal that reaches the child before its handlers are reset."""
    if sys.platform != "win32":
        _forking_thread.signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _restore_signal_mask() -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking_thread.signal_mask)


def _confine_child() -> None:
    try:
        for number in STOP_SIGNALS:
            if isinstance(signal.getsignal(number), ParentOnlyHandler):
                signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        frame = _find_exit_frame()
        # This hook's own frame is found if no Python code forked, as when uvloop is about to exec a subprocess.
        if frame is not None and frame is not sys._getframe():
            _exit_after_frame(frame)
    finally:
        _restore_signal_mask()


register_at_fork(before=_block_stop_signals, after_in_parent=_restore_signal_mask, after_in_child=_confine_child)
