"""What a worker records, and does next, when a job raises an exception."""

import asyncio
import gc
import logging
import weakref
from datetime import timedelta

import pytest

from stoker import Abort, JobFailed, Retry, Snooze, current
from support.databases import create_unique_index, execute_sql
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished


class UnprintableError(Exception):
    def __str__(self):
        raise SystemExit


class TrackedObject:
    """Unlike `object`, supports weak references."""


@pytest.fixture
def flaky_job(app):
    """A job with three attempts, which fails on all but `successful_attempt`."""

    @app.job(retries=Retry(2, delay=0))
    def flaky_job(successful_attempt: int):
        if current().attempt != successful_attempt:
            raise ValueError(f"attempt {current().attempt}")

    return flaky_job


def test_each_failed_attempt_keeps_its_error_and_traceback(app, flaky_job):
    with run_worker(app):
        record = wait_until_finished(app, flaky_job.enqueue(successful_attempt=3))

    assert record.state == "succeeded"
    assert record.attempt == 3
    assert [error.attempt for error in record.errors] == [1, 2]
    assert [str(error) for error in record.errors] == ["ValueError: attempt 1", "ValueError: attempt 2"]
    assert "in flaky_job" in record.errors[0].traceback
    assert "stoker/runtime" not in record.errors[0].traceback


def test_result_raises_last_error_after_retries_are_exhausted(app, flaky_job):
    handle = flaky_job.enqueue(successful_attempt=0)

    with run_worker(app), pytest.raises(JobFailed, match="ValueError: attempt 3"):
        handle.result(60)


def test_abort_fails_job_without_retry(app):
    @app.job
    def abort():
        raise Abort("no such order")

    with run_worker(app):
        record = wait_until_finished(app, abort.enqueue())

    assert record.state == "failed"
    assert record.attempt == 1
    assert str(record.errors[0]) == "Abort: no such order"


def test_snooze_does_not_count_as_attempt(app):
    attempts = []

    @app.job(retries=0)
    def snooze_three_times():
        attempts.append(current().attempt)
        if len(attempts) < 4:
            raise Snooze(0.01)

    with run_worker(app):
        record = wait_until_finished(app, snooze_three_times.enqueue())

    assert record.state == "succeeded"
    assert record.errors == []
    assert attempts == [1, 1, 1, 1]


def test_unstorable_error_messages_are_escaped_or_truncated(app):
    errors = {
        "nul": ValueError("a\0b"),
        "surrogate": ValueError("a\ud800b"),
        "oversized": ValueError("x" * 50_000_000),
        "unprintable": UnprintableError(),
    }

    @app.job(retries=0)
    def raise_error(error_name: str):
        if error_name in errors:
            raise errors[error_name]

    handles = app.enqueue_many(raise_error.bind(error_name) for error_name in [*errors, "no error"])

    with run_worker(app):
        records = [wait_until_finished(app, handle) for handle in handles]

    assert [record.state for record in records] == ["failed"] * 4 + ["succeeded"]
    stored_errors = {record.args["error_name"]: record.errors[0] for record in records[:4]}
    assert stored_errors["nul"].message == r"a\x00b"
    assert stored_errors["surrogate"].message == r"a\ud800b"
    assert stored_errors["unprintable"].type == "UnprintableError"
    assert len(stored_errors["oversized"].message) + len(stored_errors["oversized"].traceback) < 40_000
    assert "in raise_error" in stored_errors["oversized"].traceback


def test_control_flow_exception_fails_only_its_job(app):
    exception_types = [SystemExit, KeyboardInterrupt, asyncio.CancelledError, TimeoutError, GeneratorExit]

    def raise_error(index: int):
        raise exception_types[index]

    async def raise_before_await(index: int):
        raise_error(index)

    async def raise_after_await(index: int):
        await asyncio.sleep(0)
        raise_error(index)

    failing_jobs = [app.job(function, retries=0) for function in (raise_error, raise_before_await, raise_after_await)]
    succeeding_job = app.job(lambda: 1, name="succeed")

    with run_worker(app):
        for job in failing_jobs:
            for index, exception_type in enumerate(exception_types):
                record = wait_until_finished(app, job.enqueue(index))
                assert [error.type for error in record.errors] == [exception_type.__name__]
        assert succeeding_job.enqueue().result(60) == 1


def test_retry_is_scheduled_when_delay_computation_overflows_or_raises(app, url):
    def raise_error():
        raise ValueError

    overflowing_job = app.job(raise_error, name="overflowing", retries=Retry(5000, delay=1, backoff=10))
    raising_job = app.job(raise_error, name="raising", retries=Retry(5000, delay=lambda attempt, error: 1 / 0))
    overflowing_handle = overflowing_job.enqueue()
    raising_handle = raising_job.enqueue()
    execute_sql(url, "UPDATE stoker.jobs SET attempt = 999")

    with run_worker(app):
        wait_until(lambda: app.jobs.counts()["scheduled"] == 2)

    for handle in (overflowing_handle, raising_handle):
        record = app.jobs.get(handle.id)
        assert record.attempt == 1000
        assert timedelta(minutes=45) < record.run_at - record.started_at < timedelta(minutes=61)
    assert "ZeroDivisionError" in app.jobs.get(raising_handle.id).errors[0].traceback


def test_failed_jobs_locals_are_freed_without_garbage_collection(app, caplog):
    caplog.set_level(logging.CRITICAL, "stoker")
    live_objects = weakref.WeakSet()
    live_counts = []

    def raise_error():
        local_object = TrackedObject()
        live_objects.add(local_object)
        live_counts.append(len(live_objects))
        raise ValueError(local_object)

    async def async_raise_error():
        await asyncio.sleep(0)
        raise_error()

    jobs = [app.job(raise_error, retries=0), app.job(async_raise_error, retries=0)]
    app.enqueue_many(job.bind() for job in jobs for _ in range(1000))

    gc.disable()  # The cycle collector would hide a reference cycle.
    try:
        with run_worker(app, concurrency=4):
            wait_until(lambda: app.jobs.counts()["failed"] == 2000)

            assert len(live_objects) == 0
            assert max(live_counts) <= 4
    finally:
        gc.enable()


def test_outcome_that_violates_constraint_fails_only_its_job(app, url):
    @app.job(retries=0)
    def raise_error(message: str):
        raise ValueError(message)

    handles = app.enqueue_many(raise_error.bind(message) for message in ("duplicate", "duplicate", "unique"))
    create_unique_index(url, "stoker.runs", "message")

    with run_worker(app):
        error_types = [wait_until_finished(app, handle).errors[0].type for handle in handles]

    assert sorted(error_types) == ["DatabaseError", "ValueError", "ValueError"]
