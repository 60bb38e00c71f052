"""`app.channel`: a bounded in-memory queue of function calls."""

import asyncio
import contextvars

import pytest

from stoker import ChannelClosed, ChannelFull
from support.waiting import async_wait_until


class BlockingConsumer:
    """Holds every item until `unblocked` is set, and then records it."""

    def __init__(self):
        self.unblocked = asyncio.Event()
        self.processed_items = []

    async def process_item(self, item):
        await self.unblocked.wait()
        self.processed_items.append(item)


async def test_put_before_startup_raises_channel_closed(app):
    channel = app.channel("previews", capacity=2, consumers=2)

    with pytest.raises(ChannelClosed):
        channel.put_nowait(BlockingConsumer().process_item, 0)


async def test_put_nowait_on_full_channel_raises_channel_full(app):
    channel = app.channel("previews", capacity=2, consumers=2)
    consumer = BlockingConsumer()
    async with app.running():
        for item in range(4):
            await channel.put(consumer.process_item, item)

        with pytest.raises(ChannelFull):
            channel.put_nowait(consumer.process_item, 4)

        consumer.unblocked.set()
    assert sorted(consumer.processed_items) == [0, 1, 2, 3]


async def test_put_on_full_channel_waits_for_capacity_unless_cancelled(app):
    channel = app.channel("previews", capacity=2, consumers=2)
    consumer = BlockingConsumer()
    async with app.running():
        for item in range(4):
            await channel.put(consumer.process_item, item)

        waiting_put = asyncio.create_task(channel.put(consumer.process_item, 4))
        cancelled_put = asyncio.create_task(channel.put(consumer.process_item, 5))
        finished_puts, _ = await asyncio.wait([waiting_put, cancelled_put], timeout=0.05)
        assert not finished_puts

        cancelled_put.cancel()
        await asyncio.wait([cancelled_put])
        consumer.unblocked.set()
        await waiting_put

    assert sorted(consumer.processed_items) == [0, 1, 2, 3, 4]


async def test_put_blocking_delivers_every_item_from_concurrent_threads(app, list_logged_warnings):
    channel = app.channel("previews", capacity=3, consumers=2)
    processed_items = []

    def process_item(item):
        processed_items.append(item)

    def put_items(first_item):
        for item in range(first_item, first_item + 50):
            channel.put_blocking(process_item, item)

    async with app.running():
        await asyncio.gather(*(asyncio.to_thread(put_items, first_item) for first_item in (0, 50, 100)))

    assert sorted(processed_items) == list(range(150))
    assert list_logged_warnings() == []


async def test_failed_item_does_not_affect_other_items(app, list_logged_warnings):
    channel = app.channel("previews", capacity=3, consumers=2)
    processed_items = []

    def process_item(item):
        if item == 0:
            raise ZeroDivisionError
        processed_items.append(item)

    async with app.running():
        for item in range(10):
            await channel.put(process_item, item)

    assert sorted(processed_items) == list(range(1, 10))
    assert list_logged_warnings() == ['channel "previews": "process_item" failed']


async def test_item_does_not_inherit_producers_context(app):
    channel = app.channel("previews", capacity=3, consumers=2)
    request_id = contextvars.ContextVar("request_id", default=None)
    observed_request_ids = []

    def record_request_id():
        observed_request_ids.append(request_id.get())

    def put_items():
        request_id.set("producer")
        for _ in range(50):
            channel.put_blocking(record_request_id)

    async with app.running():
        await asyncio.to_thread(put_items)

    assert observed_request_ids == [None] * 50


async def test_shutdown_logs_count_of_dropped_items(app, list_logged_warnings):
    channel = app.channel("previews", capacity=5)

    async with app.running(grace=0.3):
        for _ in range(6):
            await channel.put(asyncio.Event().wait)
        rejected_put = asyncio.create_task(channel.put(print))

    with pytest.raises(ChannelClosed):
        await rejected_put
    assert list_logged_warnings() == ['channel "previews" dropped 6 items at shutdown']


async def test_producer_loop_stops_before_channel_drains(app, list_logged_warnings):
    channel = app.channel("previews", capacity=5)
    item_processed = asyncio.Event()

    async def process_item():
        await asyncio.sleep(0.01)
        item_processed.set()

    @app.background
    async def produce_items():
        while True:
            await channel.put(lambda: process_item())  # A sync callable that returns a coroutine.

    async with app.running(grace=600):
        await async_wait_until(item_processed.is_set)

    assert list_logged_warnings() == []
