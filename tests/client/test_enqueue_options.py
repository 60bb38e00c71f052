"""The options of `@app.job` and `job.using`: priority, queue, due time, and their validation."""

import enum
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from stoker import ConfigurationError, Snooze, Stoker, current
from support.embedded_worker import run_worker
from support.waiting import wait_until


def test_jobs_start_by_priority_then_in_enqueue_order(app):
    start_order = []
    first_job = app.job(lambda index: start_order.append(index), name="first")
    second_job = app.job(lambda index: start_order.append(index), name="second")
    calls = []
    for index in range(300):
        job = first_job if index % 3 else second_job
        calls.append(job.using(priority=index // 100).bind(index))
    app.enqueue_many(calls)

    with run_worker(app, concurrency=1):
        wait_until(lambda: len(start_order) == 300)

    assert start_order == [*range(200, 300), *range(100, 200), *range(100)]


def test_worker_serves_exactly_its_queues_without_starvation(app):
    @app.job(queue="endless", priority=9)
    async def snooze_forever():
        raise Snooze(0)

    report = app.job(lambda: 1, name="report", queue="reports")
    app.enqueue_many(snooze_forever.bind() for _ in range(50))

    with run_worker(app, concurrency=1, queues=["endless", "reports"]):
        unserved_handle = report.using(queue="unserved").enqueue()
        result = report.enqueue().result(60)

    assert result == 1
    assert app.jobs.get(unserved_handle.id).state == "ready"


def test_enum_member_names_queue_by_its_value(app):
    queue_enum = enum.Enum("Queue", {"MAIL": "mail"}, type=str)
    job = app.job(lambda: None, name="work", queue=queue_enum.MAIL)

    handles = [job.enqueue(), *app.enqueue_many([job.bind()] * 2)]

    assert {app.jobs.get(handle.id).queue for handle in handles} == {"mail"}


def test_job_with_delay_or_at_does_not_run_early(app):
    @app.job
    def get_start_and_due_times() -> tuple[datetime, datetime]:
        return datetime.now(UTC), current().scheduled_for

    due_at = datetime.now(UTC) + timedelta(seconds=0.5)

    with run_worker(app):
        at_handle = get_start_and_due_times.using(at=due_at).enqueue()
        delay_handle = get_start_and_due_times.using(delay=0.5).enqueue()
        tomorrow_handle = get_start_and_due_times.using(delay=timedelta(days=1)).enqueue()

        for handle in (at_handle, delay_handle):
            started_at, _ = handle.result(60)
            assert started_at >= due_at
        assert app.jobs.get(tomorrow_handle.id).state == "scheduled"
        with pytest.raises(TimeoutError, match="stays enqueued"):
            tomorrow_handle.result(0)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        pytest.param(time.time, {"name": "existing"}, "is taken", id="duplicate-name"),
        pytest.param(time.time, {"retrys": 1}, 'Did you mean "retries"', id="misspelled-option"),
        pytest.param(time.time, {"retries": -1}, "not a count", id="negative-retries"),
        pytest.param("name", {}, "by name", id="positional-option"),
    ],
)
def test_invalid_job_declaration_is_rejected(sqlite_url, function, options, message):
    app = Stoker(sqlite_url)
    app.job(sys.getrecursionlimit, name="existing")

    with pytest.raises(ConfigurationError, match=message):
        app.job(function, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param({"at": datetime(2027, 1, 1)}, "no time zone", id="naive-at"),  # noqa: DTZ001
        pytest.param({"delay": -1}, "out of range", id="negative-delay"),
        pytest.param({"delay": float("nan")}, "out of range", id="nan-delay"),
        pytest.param({"delay": 1, "at": datetime.now(UTC)}, "Give one", id="delay-and-at"),
        pytest.param({"queue": "a\0"}, "printable", id="unprintable-queue"),
        pytest.param({"priority": 2**40}, "32 bits", id="priority-overflow"),
    ],
)
def test_invalid_enqueue_option_is_rejected(sqlite_url, options, message):
    job = Stoker(sqlite_url).job(sys.getrecursionlimit, name="work")

    with pytest.raises(ConfigurationError, match=message):
        job.using(**options)


def test_unknown_state_filter_is_rejected(sqlite_url):
    app = Stoker(sqlite_url)

    with pytest.raises(ConfigurationError, match="no state"):
        app.jobs.list(state="done")


def test_current_raises_outside_job():
    with pytest.raises(ConfigurationError, match="only inside a job"):
        current()
