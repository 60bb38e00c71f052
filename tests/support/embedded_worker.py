"""Runs a worker inside the test process."""

import asyncio
import contextlib
import threading

from support.waiting import async_wait_until


@contextlib.contextmanager
def run_worker(app, **options):
    """Run `app.running(**options)` on a thread for the duration of the block, and re-raise any error from it."""
    startup_finished = threading.Event()
    stop_requested = threading.Event()
    errors = []

    async def run_until_stopped():
        async with app.running(**options):
            startup_finished.set()
            await async_wait_until(stop_requested.is_set, timeout=None)

    def run_event_loop():
        try:
            asyncio.run(run_until_stopped())
        except BaseException as error:
            errors.append(error)
        startup_finished.set()

    thread = threading.Thread(target=run_event_loop, daemon=True)
    thread.start()
    startup_finished.wait()
    try:
        if not errors:
            yield
    finally:
        stop_requested.set()
        thread.join()
    if errors:
        raise errors[0]
