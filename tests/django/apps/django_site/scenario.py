"""An end-to-end scenario for `manage.py shell`, on a migrated database.

All checks share one worker run. Each generator in `WORKER_CHECKS` enqueues its tasks, yields while the worker runs,
and then checks their results.
"""

import asyncio
import os
import subprocess
import sys
from datetime import timedelta

import pytest
from django.db import transaction
from django.tasks import TaskResultStatus, default_task_backend
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
from django.tasks.signals import task_enqueued
from django.utils import timezone

from library import tasks
from library.models import Book
from stoker.django import app

SECRET_PIN = "86753091"


def check_rollback_discards_jobs():
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        result = tasks.echo.enqueue(0)
        tasks.query_database.enqueue(False)
        result.refresh()
        raise ZeroDivisionError

    assert not app.jobs.list()


def check_invalid_arguments_are_rejected():
    with pytest.raises(TypeError, match="missing a required"):
        tasks.echo.enqueue()
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(timezone.now())


def check_task_is_enqueued_on_commit():
    with transaction.atomic():
        Book.objects.create(title="Emma")
        result = tasks.count_books.enqueue()
        assert not app.jobs.list()
    yield

    result.refresh()
    assert result.return_value in (1, 2)


def check_async_enqueue_round_trips_arguments():
    signalled_ids = []
    task_enqueued.connect(lambda task_result, **_: signalled_ids.append(task_result.id), weak=False)

    enqueued = asyncio.run(tasks.echo.using(priority=-3).aenqueue((1,), 2, 3, key="value"))

    assert enqueued.status == TaskResultStatus.READY
    assert enqueued.args == [[1], 2, 3]
    assert enqueued.attempts == 0
    assert enqueued.id in signalled_ids
    yield

    result = tasks.echo.get_result(enqueued.id)
    assert result.args == [[1], 2, 3]
    assert result.kwargs == {"key": "value"}
    assert result.task.priority == -3
    assert result.return_value == [[1], 2, [3], {"key": "value"}]
    assert result.enqueued_at <= result.started_at <= result.finished_at
    assert result.last_attempted_at == result.started_at


def check_keyword_argument_stays_keyword():
    enqueued = tasks.echo.enqueue(1, second=5)
    yield

    result = asyncio.run(tasks.echo.aget_result(enqueued.id))
    assert result.args == [1]
    assert result.kwargs == {"second": 5}
    assert result.task.run_after is None


def check_run_after_defers_task():
    due_at = timezone.now() + timedelta(hours=1)
    result = tasks.echo.using(run_after=due_at).enqueue(1)
    yield

    result.refresh()
    assert result.status == TaskResultStatus.READY
    assert abs(tasks.echo.get_result(result.id).task.run_after - due_at) < timedelta(milliseconds=1)


def check_failure_keeps_exception_class():
    custom_result = tasks.fail.enqueue(True)
    builtin_result = tasks.fail.enqueue(use_custom_error=False)
    yield

    for result, expected_class in [(custom_result, tasks.OutOfPrintError), (builtin_result, KeyError)]:
        result.refresh()
        assert result.status == TaskResultStatus.FAILED
        assert result.attempts == 1
        assert result.errors[0].exception_class is expected_class


def check_configured_task_is_retried():
    result = tasks.succeed_on_retry.enqueue("A", pin=SECRET_PIN)
    yield

    result.refresh()
    assert result.return_value == [result.id, 2, SECRET_PIN]
    assert result.attempts == 2
    assert len(result.errors) == 1


def check_task_runs_in_another_process():
    result = tasks.add_book.using(priority=-9).enqueue("Persuasion")
    yield

    result.refresh()
    assert result.return_value != os.getpid()


def check_wrapped_task_of_another_backend_runs():
    result = tasks.map_number_to_client.using(backend="default").enqueue(1)
    yield

    result.refresh()
    assert result.return_value == {"1": "client"}
    assert result.backend == "default"


def check_broken_connection_is_replaced_between_jobs():
    handles = [tasks.query_database.enqueue(close_connection=True) for _ in range(3)]
    yield

    assert all(handle.result(0) for handle in handles)


def check_schedule_uses_django_time_zone():
    yield

    assert app.schedules.get("library.tasks.count_books_nightly").tz == "Asia/Tokyo"


def check_get_result_rejects_invalid_ids():
    native_handle = tasks.query_database.enqueue(close_connection=False)
    echo_result = tasks.echo.enqueue(1)
    yield

    for result_id in ("999", "x", "", str(native_handle.id)):
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(result_id)
    with pytest.raises(TaskResultMismatch):
        tasks.fail.get_result(echo_result.id)


WORKER_CHECKS = [
    check_task_is_enqueued_on_commit,  # Must be first, as it expects no other job.
    check_async_enqueue_round_trips_arguments,
    check_keyword_argument_stays_keyword,
    check_run_after_defers_task,
    check_failure_keeps_exception_class,
    check_configured_task_is_retried,
    check_task_runs_in_another_process,
    check_wrapped_task_of_another_backend_runs,
    check_broken_connection_is_replaced_between_jobs,
    check_schedule_uses_django_time_zone,
    check_get_result_rejects_invalid_ids,
]


def run_burst_worker():
    """Run a worker until no job is ready, and return its log."""
    command = [sys.executable, "manage.py", "stoker", "run", "--burst", "--concurrency", "1", "--settings", "settings"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def main():
    check_rollback_discards_jobs()
    check_invalid_arguments_are_rejected()
    checks = [start_check() for start_check in WORKER_CHECKS]
    for check in checks:
        next(check)

    worker_log = run_burst_worker()

    assert "path=library.tasks.fail state=FAILED" in worker_log
    assert SECRET_PIN not in worker_log
    for check in checks:
        next(check, None)
