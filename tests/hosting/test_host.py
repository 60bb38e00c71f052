"""The lifecycle of `app.running()`."""

import asyncio

from support.waiting import async_wait_until


async def test_jobs_run_only_while_services_are_started(app):
    events = []
    stopping = asyncio.Event()

    @app.service
    async def slow_service():
        await asyncio.sleep(0.2)
        events.append("service started")
        yield
        events.append("service stopped")

    @app.job
    async def wait_for_shutdown():
        events.append("job started")
        await stopping.wait()
        events.append("job finished")

    @app.on_stopping
    async def unblock_job():
        stopping.set()

    wait_for_shutdown.enqueue()

    async with app.running():
        await async_wait_until(lambda: "job started" in events)

    assert events == ["service started", "job started", "job finished", "service stopped"]


async def test_app_can_run_again_after_shutdown(app):
    job = app.job(lambda: 1, name="return_one")

    for _ in range(2):
        async with app.running():
            handle = await job.aenqueue()

            assert await handle.aresult(60) == 1
