"""Helpers for the asyncio tasks that run user code."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any


def find_running_loop() -> asyncio.AbstractEventLoop | None:
    """Return the event loop that is running in the current thread, or None."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def call_and_report_errors(
    function: Callable[[], Coroutine[Any, Any, None]], report_error: Callable[..., object]
) -> BaseException | None:
    """Await `function()`. If it raises, call `report_error(exc_info=error)` and return the error.

    Only a cancellation of the current task propagates. A `CancelledError` that user code raises for another reason is
    reported like any other error.
    """
    try:
        await function()
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling():
            raise
        report_error(exc_info=error)
        return error
    return None


async def cancel_tasks(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Cancel `tasks` and wait for them to end."""
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
