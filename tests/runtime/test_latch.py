"""`Latch`, the one-time event that threads and event loops share."""

import asyncio
import threading

from stoker.runtime.latch import Latch
from support.waiting import DEFAULT_TIMEOUT_SECONDS


async def start_async_waiter(latch):
    """Return a task that is suspended in `latch.wait_async`."""
    task = asyncio.create_task(latch.wait_async())
    await asyncio.sleep(0)
    assert not task.done()
    return task


def test_new_latch_is_not_set():
    assert not Latch().is_set()


def test_set_is_idempotent():
    latch = Latch()

    latch.set()
    latch.set()

    assert latch.is_set()


def test_wait_blocks_until_another_thread_sets_latch():
    latch = Latch()
    threading.Timer(0.01, latch.set).start()

    latch.wait()

    assert latch.is_set()


async def test_wait_async_returns_if_latch_is_already_set():
    latch = Latch()

    latch.set()

    await asyncio.wait_for(latch.wait_async(), DEFAULT_TIMEOUT_SECONDS)


async def test_set_from_another_thread_wakes_every_async_waiter():
    latch = Latch()
    waiters = [await start_async_waiter(latch) for _ in range(3)]

    await asyncio.to_thread(latch.set)

    await asyncio.wait_for(asyncio.gather(*waiters), DEFAULT_TIMEOUT_SECONDS)


async def test_waiter_on_closed_event_loop_does_not_prevent_waking_others():
    latch = Latch()
    await asyncio.to_thread(asyncio.run, start_async_waiter(latch))
    waiter = await start_async_waiter(latch)

    latch.set()

    await asyncio.wait_for(waiter, DEFAULT_TIMEOUT_SECONDS)
