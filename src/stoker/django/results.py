"""Builds Django's `TaskResult` from Stoker's jobs. Its dataclass is frozen, hence the uses of `object.__setattr__`."""

import builtins
import json
import re
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.json import normalize_json

from stoker.core.store_provider import StoreProvider
from stoker.durations import to_datetime
from stoker.jobs.failure import Failure
from stoker.store.models import ClaimedJob
from stoker.store.reporting import job_records
from stoker.store.reporting.job_records import JobRecord, RunRecord

_STATUSES_BY_STATE = {"running": "RUNNING", "succeeded": "SUCCESSFUL", "failed": "FAILED", "cancelled": "FAILED"}
_FALLBACK_EXCEPTION_PATH = "stoker.errors.JobFailed"


class TaskArguments(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]


def read_record(store_provider: StoreProvider, job_id: int) -> JobRecord:
    """Read a job. Inside `atomic()`, use Django's connection, since no other sees a job that is not committed yet."""
    store = store_provider.get_store()
    transaction = store_provider.get_open_transaction()
    if transaction:
        record = job_records.read_job_in_transaction(store, transaction, job_id)
    else:
        record = next(iter(job_records.read_jobs(store, [job_id], reveal=True)), None)
    if record is None:
        raise job_records.create_not_found_error(job_id)
    return record


def create_result(
    task: Task,
    job_id: int,
    arguments: TaskArguments,
    *,
    status: str = "READY",
    attempt_count: int = 0,
    enqueued_at: datetime,
    started_at: datetime | None = None,
    last_attempted_at: datetime | None = None,
    finished_at: datetime | None = None,
) -> TaskResult:
    result = TaskResult(
        task=task,
        id=str(job_id),
        status=TaskResultStatus(status),
        args=[],
        kwargs={},
        backend=task.backend,
        errors=[],
        worker_ids=["stoker"] * attempt_count,
        enqueued_at=_to_django_datetime(enqueued_at),
        started_at=_to_django_datetime(started_at),
        last_attempted_at=_to_django_datetime(last_attempted_at),
        finished_at=_to_django_datetime(finished_at),
    )
    # Bypass the constructor's slow normalization, since the arguments are JSON values already.
    object.__setattr__(result, "args", arguments.args)
    object.__setattr__(result, "kwargs", arguments.kwargs)
    return result


def build_result_from_claim(task: Task, job: ClaimedJob, arguments: TaskArguments) -> TaskResult:
    now = datetime.now(UTC)
    return create_result(
        task,
        job.id,
        arguments,
        status="RUNNING",
        attempt_count=job.attempt,
        enqueued_at=to_datetime(job.scheduled_for),
        started_at=now,
        last_attempted_at=now,
    )


def build_result_from_record(task: Task, backend_alias: str, record: JobRecord, arguments: TaskArguments) -> TaskResult:
    is_deferred = not record.runs and record.run_at > record.created_at
    enqueued_task = _copy_task(
        task,
        backend=backend_alias,
        priority=record.priority,
        queue_name=record.queue,
        run_after=_to_django_datetime(record.run_at) if is_deferred else None,
    )
    result = create_result(
        enqueued_task,
        record.id,
        arguments,
        status=_STATUSES_BY_STATE.get(record.state, "READY"),
        attempt_count=record.attempt,
        enqueued_at=record.created_at,
        started_at=next((run.started_at for run in record.runs if run.started_at), record.started_at),
        last_attempted_at=record.started_at,
        finished_at=record.finished_at,
    )
    result.errors.extend(map(_to_task_error, record.errors))
    if record.state == "cancelled":
        reason = record.reason or "it was cancelled"
        result.errors.append(TaskError(exception_class_path=_FALLBACK_EXCEPTION_PATH, traceback=reason))
    object.__setattr__(result, "_return_value", record.result)
    return result


def round_trip_json(value: object) -> Any:
    """Return `value` as it would be decoded from JSON, which is what Django specifies for arguments and results."""
    return json.loads(json.dumps(value, default=normalize_json))


def mark_succeeded(result: TaskResult, return_value: object) -> Any:
    """Record a success in `result`, and return the JSON form of `return_value`."""
    json_value = round_trip_json(return_value)
    _mark_finished(result, "SUCCESSFUL", json_value)
    return json_value


def mark_failed(result: TaskResult, failure: Failure) -> None:
    result.errors.append(_to_task_error(failure))
    _mark_finished(result, "FAILED", None)


def _mark_finished(result: TaskResult, status: str, return_value: object) -> None:
    object.__setattr__(result, "status", TaskResultStatus(status))
    object.__setattr__(result, "finished_at", timezone.now())
    object.__setattr__(result, "_return_value", return_value)


def _copy_task(task: Task, **changes: object) -> Task:
    """Copy without validation. `task.using` would reject a queue that was removed from the settings since."""
    task_copy = object.__new__(type(task))
    for field in fields(task):
        object.__setattr__(task_copy, field.name, changes.get(field.name, getattr(task, field.name)))
    return task_copy


def _to_task_error(error: Failure | RunRecord) -> TaskError:
    traceback = error.traceback or ""
    exception_path = _find_exception_path(error.type or "", traceback)
    return TaskError(exception_class_path=exception_path, traceback=traceback or str(error))


def _find_exception_path(class_name: str, traceback: str) -> str:
    """Stoker stores only the name of an exception's class. Its module is in the traceback, unless it is `builtins`."""
    paths: list[str] = re.findall(rf"^(?:  \| )?((?:\w+\.)*{re.escape(class_name)})(?::|$)", traceback, re.MULTILINE)
    if paths and "." in paths[-1]:
        return paths[-1]
    if hasattr(builtins, class_name):
        return f"builtins.{class_name}"
    return _FALLBACK_EXCEPTION_PATH


def _to_django_datetime(instant: datetime | None) -> datetime | None:
    if instant is None or settings.USE_TZ:
        return instant
    naive_instant: datetime = timezone.make_naive(instant)
    return naive_instant
