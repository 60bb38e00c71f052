"""The main event loop of a process that Stoker owns."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from stoker.system import new_event_loop
from stoker.system.forks import mark_fork_boundary


@mark_fork_boundary
def run_event_loop(main: Coroutine[Any, Any, None]) -> None:
    """Run `main` like `asyncio.run`, but return without waiting for tasks that ignore their cancellation."""
    loop = new_event_loop()
    task = loop.create_task(main)
    task.add_done_callback(lambda _: loop.stop())
    while not task.done():
        # asyncio propagates these two out of the loop from any task, even a task that a job started and is awaiting.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
    if not asyncio.all_tasks(loop):
        loop.close()
    task.result()
