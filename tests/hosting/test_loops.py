"""`app.background` and `app.periodic`."""

import asyncio

import pytest

from stoker import StokerError
from stoker.hosting.loops import compute_next_tick
from support.waiting import async_wait_until


async def test_background_loop_restarts_with_backoff_after_errors(app, list_logged_warnings):
    errors = [ConnectionError(), asyncio.CancelledError()]
    recovered = asyncio.Event()

    @app.background
    async def consume_feed():
        if errors:
            raise errors.pop(0)
        recovered.set()
        await asyncio.Event().wait()

    async with app.running():
        await async_wait_until(recovered.is_set)

    assert list_logged_warnings() == [
        'background "consume_feed" failed; restarting in 500ms',
        'background "consume_feed" failed; restarting in 1s',
    ]


async def test_background_loop_is_cancelled_at_shutdown_without_warning(app, list_logged_warnings):
    events = []

    @app.background
    async def consume_feed():
        events.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("cancelled")

    async with app.running():
        await async_wait_until(lambda: events)

    assert events == ["started", "cancelled"]
    assert list_logged_warnings() == []


async def test_critical_loop_error_is_raised_from_running_block(app):
    block_entered = asyncio.Event()
    service_stopped = asyncio.Event()

    @app.service
    async def database():
        yield
        service_stopped.set()

    @app.background(critical=True)
    async def consume_feed():
        await block_entered.wait()
        raise ConnectionError("feed disconnected")

    with pytest.raises(ConnectionError, match="feed disconnected"):
        async with app.running():
            block_entered.set()
            await asyncio.Event().wait()

    assert service_stopped.is_set()
    assert not asyncio.current_task().cancelling()


async def test_generator_as_background_loop_fails_startup(app):
    @app.background
    async def generate_items():
        yield

    with pytest.raises(StokerError, match="yield"):
        async with app.running():
            pass


async def test_periodic_loop_finishes_each_run_before_next_run_or_shutdown(app):
    events = []

    @app.periodic(0.001)
    async def refresh_cache():
        events.append("started")
        await asyncio.sleep(0.01)
        events.append("finished")

    async with app.running():
        await async_wait_until(lambda: len(events) > 6)

    assert events == ["started", "finished"] * (len(events) // 2)


async def test_periodic_loop_continues_after_system_exit(app, list_logged_warnings):
    run_count = 0

    @app.periodic(0.001)
    async def refresh_cache():
        nonlocal run_count
        run_count += 1
        await asyncio.sleep(0.01)
        raise SystemExit

    async with app.running():
        await async_wait_until(lambda: run_count > 3)

    assert set(list_logged_warnings()) == {'periodic "refresh_cache" failed'}


@pytest.mark.parametrize(
    ("last_tick", "elapsed_periods", "expected_tick"),
    [
        pytest.param(0, 0.9, 1, id="on time"),
        pytest.param(1, 0.999, 2, id="timer fired early"),
        pytest.param(2, 7.5, 7, id="missed ticks are coalesced"),
        pytest.param(7, 7.6, 8, id="after missed ticks"),
    ],
)
def test_next_tick_stays_aligned_to_interval(last_tick, elapsed_periods, expected_tick):
    assert compute_next_tick(last_tick=last_tick, elapsed_periods=elapsed_periods) == expected_tick
