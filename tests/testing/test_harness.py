"""`stoker.testing.Harness`."""

import asyncio
import socket
from datetime import UTC, datetime, timedelta

import pytest

from stoker import ConfigurationError, Depends, JobFailed, Limit, Rate, Retry, Snooze, Stoker, current
from stoker.testing import Harness

MIDNIGHT = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def unreachable_alert_url():
    """The URL of a loopback socket that is bound but not listening, so that any delivery to it fails."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        _, port = bound_socket.getsockname()
        yield f"json://127.0.0.1:{port}"


@pytest.fixture
def stoker_app(tmp_path, unreachable_alert_url):
    """An app whose own database the harness must leave untouched, and must restore when it closes."""
    database_path = tmp_path / "real.db"
    app = Stoker(f"sqlite:///{database_path}", alerts=unreachable_alert_url)
    yield app
    assert not database_path.exists()
    assert database_path.name in repr(app)


@pytest.fixture
def invert(stoker_app):
    """A job that fails for the argument 0."""

    @stoker_app.job(retries=1, run_in="process", redact=True)
    def invert(number: int) -> float:
        return 1 / number

    return invert


@pytest.mark.stoker(now=MIDNIGHT)
def test_advance_runs_due_work_in_chronological_order(stoker_app, stoker_harness):
    event_names = []
    event_minutes = []

    def record_event(name):
        event_names.append(name)
        event_minutes.append((stoker_harness.now - MIDNIGHT) / timedelta(minutes=1))

    @stoker_app.job(retries=Retry(1, delay=600))
    async def fail_once():
        record_event(f"attempt {current().attempt}")
        if current().attempt == 1:
            raise ValueError

    @stoker_app.job(rate=Rate(1, 120), limit=Limit(1))
    def call_api():
        record_event("call")

    stoker_app.cron("0 * * * *", name="hourly")(lambda: record_event("tick"))
    stoker_app.periodic(25 * 60)(lambda: record_event("loop"))
    prerequisite = fail_once.using(delay=300).enqueue()
    stoker_app.enqueue_many([call_api.using(after=prerequisite).bind()] * 2)

    stoker_harness.advance(hours=1, raise_errors=False)

    assert event_names == ["loop", "attempt 1", "attempt 2", "call", "call", "loop", "loop", "tick"]
    assert event_minutes == pytest.approx([0, 5, 15, 15, 17, 25, 50, 60], abs=0.5)
    assert stoker_harness.now == MIDNIGHT + timedelta(hours=1)


def test_advance_from_real_time_fires_each_tick_once(stoker_app, stoker_harness):
    job = stoker_app.cron("*/5 * * * *", name="every_five_minutes")(lambda: None)

    stoker_harness.advance(days=1)

    ticks = {record.scheduled_for for record in stoker_harness.enqueued(job) if record.state == "succeeded"}
    assert len(ticks) == 288


def test_run_raises_job_error_but_not_snooze(stoker_app, stoker_harness, invert):
    @stoker_app.job
    def snooze():
        raise Snooze(10**6)

    snooze.enqueue()
    invert.enqueue(0)

    with pytest.raises(ZeroDivisionError, match='job 2 "invert", attempt 1'):
        stoker_harness.run()


def test_job_is_retried_after_its_error_was_raised(stoker_harness, invert):
    invert.enqueue(0)
    with pytest.raises(ZeroDivisionError):
        stoker_harness.run()

    stoker_harness.advance(60, raise_errors=False)

    assert [record.state for record in stoker_harness.enqueued("invert")] == ["failed"]


def test_enqueued_returns_unredacted_arguments(stoker_harness, invert):
    invert.enqueue(0)

    stoker_harness.advance(60, raise_errors=False)

    assert [record.args for record in stoker_harness.enqueued("invert")] == [{"number": 0}]


def test_alerts_are_recorded_instead_of_sent(stoker_harness, invert, caplog):
    invert.enqueue(0)

    stoker_harness.advance(60, raise_errors=False)

    assert [alert.kind for alert in stoker_harness.alerts] == ["job_failed"]
    assert "did not reach" not in caplog.text  # A delivery to the alert URL would log this.


def test_run_raises_channel_item_error(stoker_app, stoker_harness):
    channel = stoker_app.channel("items")
    stoker_harness.start()
    channel.put_nowait(int, "x")

    with pytest.raises(ValueError, match="invalid literal"):
        stoker_harness.run()


def test_run_raises_for_unserializable_result(stoker_app, stoker_harness):
    job = stoker_app.job(lambda: object(), name="return_object")
    job.enqueue()

    with pytest.raises((TypeError, JobFailed), match="its result"):
        stoker_harness.run()


async def test_async_harness_runs_job_on_test_event_loop(stoker_app):
    test_loop = asyncio.get_running_loop()

    @stoker_app.service
    async def service_loop():
        yield asyncio.get_running_loop()

    @stoker_app.job
    async def is_on_test_loop(loop=Depends(service_loop)) -> bool:
        return loop is asyncio.get_running_loop() is test_loop

    async with Harness(stoker_app) as harness:
        handle = await is_on_test_loop.using(delay=3600).aenqueue()

        await harness.aadvance(hours=1)

        assert await handle.aresult(0) is True


async def test_override_replaces_service_until_harness_closes(stoker_app):
    events = []

    @stoker_app.service
    async def pool():
        raise AssertionError("the overridden service must not start")

    async def open_fake_pool():
        events.append("opened")
        yield "fake pool"
        events.append("closed")

    @stoker_app.job
    async def get_pool(value=Depends(pool)) -> str:
        return value

    async with Harness(stoker_app) as harness:
        harness.override(pool, open_fake_pool)
        handle = await get_pool.aenqueue()

        await harness.arun()

        assert await handle.aresult(0) == "fake pool"
    assert events == ["opened", "closed"]


async def test_sync_run_on_test_event_loop_raises_configuration_error(stoker_app):
    async with Harness(stoker_app) as harness:
        with pytest.raises(ConfigurationError, match="aadvance"):
            harness.run()
