"""Reads jobs and their runs as the redacted records that users receive."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from string.templatelib import Template
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker.durations import to_datetime
from stoker.errors import NotFound
from stoker.jobs import redaction
from stoker.jobs.limits import KEY_PREFIX
from stoker.jobs.outcome import OutcomeKind
from stoker.jobs.redaction import NO_SECRETS, Secrets
from stoker.jobs.states import State
from stoker.store.flow.semaphore_names import PARKED_KIND, RATE_KIND
from stoker.store.jobs import catalog
from stoker.store.models import Progress, QueuePartition
from stoker.store.reporting import inherited_secrets
from stoker.store.sql.dialect import Dialect
from stoker.store.sql.executor import Reader
from stoker.store.sql.index_scans import LIVE_STATE
from stoker.store.store import Store

# A brief record omits arguments or a result whose JSON has this many characters or more.
_BRIEF_LENGTH_LIMIT = 4000
# A job with more prerequisites than this shows no result, if any job in the database redacts an argument.
_MAX_DEPENDENCIES = 1_000_000
_MAX_DEPENDENCIES_IF_BRIEF = 1000

_SCHEDULE_NAME = t"(SELECT s.name FROM stoker.schedules s WHERE s.id = schedule_id)"
_SCHEDULE_TICK = t"CASE WHEN schedule_id IS NOT NULL THEN scheduled_for END"
_BLOCKED_REASON = t"""CASE WHEN state <> 'blocked' THEN NULL
    WHEN semaphores IS NULL THEN 'it waits for an earlier run of its schedule'
    WHEN waiting_semaphore IS NULL THEN 'it waits for its prerequisites, or for a worker to look at it'
    WHEN substr(waiting_semaphore, 1, {len(PARKED_KIND):d}) = {PARKED_KIND}
        THEN 'its queue is paused, or no running worker can take it'
    WHEN (
        SELECT 1 FROM stoker.resolver_queue WHERE semaphore = waiting_semaphore AND due_at + 0 <= stoker.now() LIMIT 1
    ) = 1 AND (SELECT 1 FROM stoker.permits WHERE semaphore = waiting_semaphore LIMIT 1) IS NULL
        THEN 'it waits for a worker'
    WHEN substr(waiting_semaphore, 1, {len(KEY_PREFIX):d}) = {KEY_PREFIX} THEN 'it waits for the turn of its key'
    WHEN substr(waiting_semaphore, 1, {len(RATE_KIND):d}) = {RATE_KIND} THEN 'it waits for its rate'
    ELSE 'it waits for its limit' END"""


class RunRecord(Struct, frozen=True):
    """A run of a job that failed, was lost, or produced output.

    Attributes:
        attempt: The attempt that the run belongs to, starting at 1.
        kind: How the run ended: "succeeded", "failed", "snoozed", "released", "cancelled" or "lost".
        started_at: When the run started, or None if that is unknown.
        finished_at: When the end of the run was recorded.
        type: The name of the error's class, or None if the run had no error.
        message: The error's message, or None if the run had no error.
        traceback: The error's traceback, if any. Always None in the results of `app.jobs.page`.
        output: The captured output of a command, if any. Always None in the results of `app.jobs.page`.
    """

    attempt: int
    kind: OutcomeKind
    started_at: datetime | None
    finished_at: datetime
    type: str | None
    message: str | None
    traceback: str | None
    output: str | None

    def __str__(self) -> str:
        label = self.type or self.kind
        return f"{label}: {self.message}" if self.message else label


class JobRecord(Struct, frozen=True):
    """A snapshot of a stored job.

    Attributes:
        id: The job's id.
        name: The name that the job is declared with.
        state: "scheduled", "blocked", "ready", "running", "succeeded", "failed" or "cancelled".
        queue: The name of the job's queue.
        priority: The job's priority. A higher priority runs first within a queue.
        args: The stored arguments, as JSON types, with redacted values replaced by a placeholder.
        attempt: The number of attempts so far, including a running one.
        lost: The number of runs that were lost because their worker died.
        result: The stored return value, as JSON types, with redacted values replaced. None if there is none.
        progress: The progress that an unfinished job last reported, or None.
        stopping: Why the current run has been asked to stop, such as "cancel", or None.
        schedule: The name of the schedule that created the job, or None.
        scheduled_for: The schedule's tick that the job was created for, or None if it has no schedule.
        created_at: When the job was enqueued.
        run_at: When the job is due, or was last due.
        started_at: When the latest run started, or None.
        finished_at: When the job reached a final state, or None.
        seconds: The duration of a finished job's last run, or None.
        key: The job's unique key, or None.
        batch: The job's batch label, or None.
        reason: Why the job is blocked, why Stoker cancelled it, or why its result is not stored. Otherwise None.
        cause: A hash that similar failures share, or None unless the job has failed.
        worker: The id of the worker that is running the job, or None.
        errors: The items of `runs` that have an error, oldest first.
        runs: The runs that failed, were lost, or produced output, oldest first.
        app: The app that owns the job. None if the job was stored without one, and no worker has adopted it.
    """

    id: int
    name: str
    state: State
    queue: str
    priority: int
    args: Any
    attempt: int
    lost: int
    result: Any
    progress: Progress | None
    stopping: str | None
    schedule: str | None
    scheduled_for: datetime | None
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    seconds: float | None
    key: str | None
    batch: str | None
    reason: str | None
    cause: str | None
    worker: str | None
    errors: list[RunRecord]
    runs: list[RunRecord]
    app: str | None


class StoredResult(NamedTuple):
    state: State
    result_json: str | None
    reason: str | None


class RelatedJobs(NamedTuple):
    prerequisites: list[JobRecord]
    dependants: list[JobRecord]


def create_not_found_error(job_id: int) -> NotFound:
    return NotFound(f"there is no job {job_id}. It was never committed, has been pruned, or succeeded with keep=False.")


def read_jobs(store: Store, job_ids: list[int], brief: bool = False, reveal: bool = False) -> list[JobRecord]:
    """Run `select_jobs` on the store's connection."""
    return select_jobs(store.connection, job_ids, brief=brief, reveal=reveal)


def read_job_in_transaction(store: Store, caller_connection: object, job_id: int) -> JobRecord | None:
    """Read a job, unredacted, through the caller's driver connection, which sees its own uncommitted enqueues."""
    reader = store.backend.wrap_caller_connection(caller_connection)
    jobs = select_jobs(reader, [job_id], reveal=True)
    return jobs[0] if jobs else None


def read_result(store: Store, job_id: int) -> StoredResult:
    """Return a job's state, and its unredacted result and reason if it has finished. Raise `NotFound` if missing."""
    rows = store.connection.query(
        t"""SELECT state, NULL, NULL FROM stoker.jobs WHERE id = {job_id}
        UNION ALL SELECT state, result, reason FROM stoker.history WHERE id = {job_id}"""
    )
    if not rows:
        raise create_not_found_error(job_id)
    state, result_json, reason = rows[0]
    return StoredResult(state, result_json, reason)


def read_partition(store: Store, job_id: int) -> QueuePartition | None:
    """Return the queue partition of an unfinished job, or None if there is no such job."""
    rows = store.connection.query(t"SELECT queue, route FROM stoker.jobs WHERE id = {job_id}")
    if not rows:
        return None
    queue, route = rows[0]
    return QueuePartition.from_route(queue, route)


def read_related_jobs(store: Store, job_id: int, limit: int) -> RelatedJobs:
    """Return at most `limit` prerequisites, preferring unsatisfied ones, and at most `limit` dependants."""
    with store.connection.read_snapshot() as reader:
        parent_rows = reader.query(
            t"""SELECT parent_id FROM stoker.job_dependencies WHERE child_id = {job_id}
            ORDER BY is_satisfied LIMIT {limit}"""
        )
        child_rows = reader.query(
            t"SELECT child_id FROM stoker.job_dependencies WHERE parent_id = {job_id} LIMIT {limit}"
        )
        return RelatedJobs(
            prerequisites=select_jobs(reader, [parent_id for (parent_id,) in parent_rows], brief=True),
            dependants=select_jobs(reader, [child_id for (child_id,) in child_rows], brief=True),
        )


def select_jobs(reader: Reader, job_ids: list[int], *, brief: bool = False, reveal: bool = False) -> list[JobRecord]:
    """Return the jobs in `job_ids` that exist, newest first.

    With `brief`, a record has only its last run, and no traceback, output, large arguments or large result.
    With `reveal`, nothing is redacted, and `reader` may be the application's own connection. The statements on that
    path do not use `||`, which means OR under MySQL's default `sql_mode`.
    """
    if not job_ids:
        return []
    paths_by_name = {} if reveal else catalog.select_redaction_paths(reader)
    rows = reader.query(_build_job_query(reader.dialect, job_ids, brief=brief, redacted_names=paths_by_name))
    if not rows:
        return []
    runs_by_job = _select_runs(reader, job_ids, brief)
    jobs = [_build_unredacted_record(row, runs_by_job) for row in rows]
    if reveal:
        return [replace(job, args=_decode_json(redaction.remove_marker(job.args))) for job in jobs]

    inherited_by_job: dict[int, Secrets | None] = {}
    if paths_by_name:
        ids_with_output = [job.id for job in jobs if job.result is not None or job.runs]
        max_dependencies = _MAX_DEPENDENCIES_IF_BRIEF if brief else _MAX_DEPENDENCIES
        for job_id in inherited_secrets.find_jobs_with_prerequisites(reader, ids_with_output):
            inherited_by_job[job_id] = inherited_secrets.select_secrets(reader, job_id, paths_by_name, max_dependencies)
    return [
        _redact_record(
            job, paths=paths_by_name.get(job.name, []), inherited=inherited_by_job.get(job.id, NO_SECRETS), brief=brief
        )
        for job in jobs
    ]


def _build_job_query(sql: Dialect, job_ids: list[int], *, brief: bool, redacted_names: Collection[str]) -> Template:
    """Return one statement for both tables, so that a job that is moving to history is seen exactly once."""
    args = t"args"
    result = t"result"
    if brief:
        limit = _BRIEF_LENGTH_LIMIT
        # Large arguments are still read if they are needed to redact the other fields.
        is_needed = inherited_secrets.build_redaction_condition(sql, redacted_names)
        args = t"CASE WHEN length(substr(args, 1, {limit:d})) < {limit:d} OR {is_needed} THEN args END"
        result = t"CASE WHEN length(substr(result, 1, {limit:d})) < {limit:d} THEN result END"
    shared_columns = t"""id, name, nullif(app, ''), queue, priority, {args}, attempt, lost_count, unique_key, batch,
        {_SCHEDULE_NAME}, {_SCHEDULE_TICK}, created_at, run_at, started_at"""
    is_requested = sql.in_ids("id", job_ids)
    return t"""
        SELECT {shared_columns},
            {LIVE_STATE}, {_BLOCKED_REASON}, progress, cancelling, worker_id,
            NULL, NULL, NULL, NULL
        FROM stoker.jobs WHERE {is_requested}
        UNION ALL SELECT {shared_columns},
            state, reason, NULL, false, NULL,
            {result}, finished_at, duration_seconds, cause
        FROM stoker.history WHERE {is_requested} ORDER BY 1 DESC"""


def _build_unredacted_record(row: tuple[Any, ...], runs_by_job: dict[int, list[RunRecord]]) -> JobRecord:
    """Convert a row of `_build_job_query`. The record's `args` is still the stored JSON text."""
    (
        job_id,
        name,
        app,
        queue,
        priority,
        args_json,
        attempt,
        lost_count,
        unique_key,
        batch,
        schedule_name,
        scheduled_for,
        created_at,
        run_at,
        started_at,
        state,
        reason,
        progress_json,
        is_cancelling,
        worker_id,
        result_json,
        finished_at,
        duration_seconds,
        cause,
    ) = row
    progress = msgspec.json.decode(progress_json, type=Progress) if progress_json else None
    stop_reason = None
    if is_cancelling:
        stop_reason = "cancel"
    elif progress is not None:
        stop_reason = progress.stopping
    runs = runs_by_job.get(job_id, [])
    return JobRecord(
        id=job_id,
        name=name,
        state=state,
        queue=queue,
        priority=priority,
        args=args_json,
        attempt=attempt,
        lost=lost_count,
        result=None if args_json is None else _decode_json(result_json),
        progress=progress,
        stopping=stop_reason,
        schedule=schedule_name,
        scheduled_for=to_optional_datetime(scheduled_for),
        created_at=to_datetime(created_at),
        run_at=to_datetime(run_at),
        started_at=to_optional_datetime(started_at),
        finished_at=to_optional_datetime(finished_at),
        seconds=duration_seconds,
        key=unique_key,
        batch=batch,
        reason=reason,
        cause=cause,
        worker=None if worker_id is None else str(worker_id),
        errors=[run for run in runs if run.type],
        runs=runs,
        app=app,
    )


def _redact_record(job: JobRecord, *, paths: list[str], inherited: Secrets | None, brief: bool) -> JobRecord:
    """Decode `job.args` with `paths` redacted, and remove those values and `inherited` from the other fields.

    `inherited` is None if the prerequisites' secrets are unknown, in which case the whole result is hidden. Errors are
    scrubbed again on each read, because they may have been stored before `redact` was declared.
    """
    args, secrets = redaction.redact_arguments(job.args, paths)
    if brief and job.args is not None and len(job.args) >= _BRIEF_LENGTH_LIMIT:
        args = None
    if inherited is None and job.result is not None:
        job = replace(job, result=redaction.REDACTED)
    secrets = secrets | (inherited or NO_SECRETS)
    if not secrets:
        return replace(job, args=args)

    def scrub_optional(text: str | None) -> str | None:
        return redaction.scrub_text(text, secrets) if text else text

    runs = [
        replace(
            run,
            message=scrub_optional(run.message),
            traceback=scrub_optional(run.traceback),
            output=scrub_optional(run.output),
        )
        for run in job.runs
    ]
    return replace(
        job,
        args=args,
        result=redaction.scrub_value(job.result, secrets),
        key=scrub_optional(job.key),
        runs=runs,
        errors=[run for run in runs if run.type],
    )


def _select_runs(reader: Reader, job_ids: list[int], brief: bool) -> dict[int, list[RunRecord]]:
    """Return each job's recorded runs, oldest first."""
    if brief:
        long_columns = t"NULL, NULL"
        condition = t"claim_number = (SELECT max(claim_number) FROM stoker.runs l WHERE l.job_id = r.job_id)"
    else:
        long_columns = t"traceback, output"
        condition = t"true"
    rows = reader.query(
        t"""SELECT job_id, attempt, kind, started_at, finished_at, type, message, {long_columns} FROM stoker.runs r
        WHERE {reader.dialect.in_ids("job_id", job_ids)} AND {condition} ORDER BY job_id, claim_number"""
    )
    runs_by_job = defaultdict(list)
    for job_id, attempt, kind, started_at, finished_at, error_type, message, traceback, output in rows:
        runs_by_job[job_id].append(
            RunRecord(
                attempt=attempt,
                kind=kind,
                started_at=to_optional_datetime(started_at),
                finished_at=to_datetime(finished_at),
                type=error_type,
                message=message,
                traceback=traceback,
                output=output,
            )
        )
    return runs_by_job


def to_optional_datetime(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else to_datetime(timestamp)


def _decode_json(text: str | None) -> Any:
    if not text:
        return text
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # A row that a manual edit corrupted must not make the other rows unreadable.
        return text
