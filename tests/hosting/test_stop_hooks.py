"""`app.on_stopping` and `app.stopping`."""

import asyncio
import threading

from support.waiting import async_wait_until


async def test_shutdown_continues_after_stopping_hook_times_out(app, list_logged_warnings):
    @app.on_stopping
    async def deregister():
        await asyncio.Event().wait()

    async with app.running(grace=1):
        pass

    assert list_logged_warnings() == ['on_stopping "deregister" did not return within 350ms; continuing the shutdown']


async def test_stopping_flag_unblocks_sync_background_loop(app, list_logged_warnings):
    started = threading.Event()
    wait_results = []

    @app.background
    def wait_for_shutdown():
        started.set()
        wait_results.append(app.stopping.wait())

    async with app.running(grace=600):
        await async_wait_until(started.is_set)

    assert wait_results == [True]
    assert list_logged_warnings() == []
