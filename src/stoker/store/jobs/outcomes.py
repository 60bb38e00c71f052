"""Records the results of runs, except plain successes, which `job_queue.complete_and_claim` records."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stoker.jobs import transitions
from stoker.jobs.limits import qualify_name
from stoker.jobs.outcome import Outcome
from stoker.jobs.transitions import RunningJob, Transition
from stoker.store.cluster.alerts import AlertEvent, insert_alerts
from stoker.store.flow import resolver_queue
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.jobs.history import FinalState, delete_key_windows, move_to_history
from stoker.store.schedules import run_tracking
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.templates import Rows
from stoker.store.store import Store

type RunId = tuple[int, int]  # The job id and the fencing token.


class RunResult(NamedTuple):
    """The outcome of one run. If the run has committed `complete_in`, `outcome` is ignored."""

    job_id: int
    fencing_token: int
    schedule_id: int | None
    outcome: Outcome
    duration_seconds: float | None = None
    keep: bool = True  # Whether a success gets a row in history.
    never_started: bool = False  # Only the worker that claimed the job can know this.
    was_only_run: bool = False  # The worker died while it held no other job.

    @property
    def run_id(self) -> RunId:
        return self.job_id, self.fencing_token


class RecordResult(NamedTuple):
    """What happened to each run in a batch of results."""

    stale: set[RunId]  # Runs that no longer hold their jobs.
    locked: set[RunId]  # Runs whose rows another transaction has locked. The caller reports them again later.
    completed_in_transaction: set[RunId]  # The stale runs that had committed their success through `complete_in`.
    recorded: dict[RunId, Outcome]  # The stored outcome of every other run.


class _JobRow(NamedTuple):
    app: str
    name: str
    status: RunningJob


class _FinishedRun(NamedTuple):
    result: RunResult
    job: _JobRow
    transition: Transition


def record_outcomes(store: Store, app: str, results: Sequence[RunResult]) -> RecordResult:
    """Record `results` in a new transaction. See `apply_results`."""
    with store.connection.transaction() as transaction:
        return apply_results(transaction, app, results)


def apply_results(transaction: Transaction, app: str, results: Sequence[RunResult]) -> RecordResult:
    """Apply `results` to their jobs, without waiting for row locks. Failure alerts are raised for `app`."""
    jobs = _lock_running_jobs(transaction, [result.job_id for result in results])
    unmatched_run_ids = {result.run_id for result in results} - jobs.keys()
    locked_run_ids = _select_running(transaction, unmatched_run_ids)
    stale_run_ids = unmatched_run_ids - locked_run_ids
    schedule_ids_by_completed_run = _delete_completing_runs(transaction, stale_run_ids)

    runs = [_resolve_run(transaction, result, jobs[result.run_id]) for result in results if result.run_id in jobs]
    final_runs = [run for run in runs if run.transition.is_final]
    requeued_runs = [run for run in runs if not run.transition.is_final]

    _mark_permits_unused(transaction, runs)
    _insert_run_records(transaction, runs)
    _requeue_jobs(transaction, requeued_runs)
    move_to_history(transaction, [_build_final_state(run) for run in final_runs])
    _update_schedules(transaction, schedule_ids_by_completed_run, final_runs)
    _raise_failure_alerts(transaction, app, final_runs)
    if requeued_runs:
        transaction.notify_workers()
    return RecordResult(
        stale=stale_run_ids,
        locked=locked_run_ids,
        completed_in_transaction=set(schedule_ids_by_completed_run),
        recorded={run.result.run_id: run.transition.outcome for run in runs},
    )


def _lock_running_jobs(transaction: Transaction, job_ids: list[int]) -> dict[RunId, _JobRow]:
    sql = transaction.dialect
    rows = transaction.query(
        t"""SELECT id, fencing_token, app, name, attempt, lost_count, semaphores, cancelling,
            expires_at <= stoker.now(), rejected_at IS NOT NULL AND rejected_by IS NULL
        FROM stoker.jobs {sql.use_index("PRIMARY")}
        WHERE {sql.in_ids("id", job_ids)} AND fencing_token IS NOT NULL {sql.for_update(skip_locked=True)}"""
    )
    jobs = {}
    for (
        job_id,
        fencing_token,
        app,
        name,
        attempt,
        lost_count,
        semaphores,
        is_cancelling,
        is_expired,
        has_waited,
    ) in rows:
        status = RunningJob(
            attempt=attempt,
            lost_count=lost_count,
            semaphores=semaphores,
            is_cancelling=bool(is_cancelling),
            is_expired=bool(is_expired),
            has_signature_timeout_expired=bool(has_waited),
        )
        jobs[job_id, fencing_token] = _JobRow(app=app, name=name, status=status)
    return jobs


def _select_running(reader: Reader, run_ids: set[RunId]) -> set[RunId]:
    """Return the subset of `run_ids` that still hold their jobs, without locking the rows."""
    if not run_ids:
        return set()
    has_job_id = reader.dialect.in_ids("id", [job_id for job_id, _ in run_ids])
    rows = reader.query(t"SELECT id, fencing_token FROM stoker.jobs WHERE {has_job_id} AND fencing_token IS NOT NULL")
    return run_ids & {(job_id, fencing_token) for job_id, fencing_token in rows}


def _delete_completing_runs(transaction: Transaction, run_ids: set[RunId]) -> dict[RunId, int | None]:
    """End the runs in `run_ids` that committed `complete_in`, so that the resolver releases their permits.

    Returns the schedule id of each such run.
    """
    if not run_ids:
        return {}
    sql = transaction.dialect
    runs = Rows("run", {"job_id": int, "fencing_token": int}, list(run_ids))
    rows = transaction.delete_returning(
        "completing_runs",
        where=t"""{sql.in_ids("job_id", [job_id for job_id, _ in run_ids])}
            AND (job_id, fencing_token) IN (SELECT run.job_id, run.fencing_token FROM {sql.rows(runs)})""",
        columns=["job_id", "fencing_token", "schedule_id"],
    )
    if job_ids := [job_id for job_id, _, _ in rows]:
        permit_rows = transaction.query(t"SELECT job_id FROM stoker.permits WHERE {sql.in_ids('job_id', job_ids)}")
        resolver_queue.add_items(transaction, {ResolverItem(job_id=job_id) for (job_id,) in permit_rows})
        # The application's transaction does not delete the key's row, whose lock would block enqueues of the key.
        discarded_rows = transaction.query(
            t"""SELECT job_id FROM stoker.key_windows k WHERE {sql.in_ids("job_id", job_ids)}
            AND (SELECT 1 FROM stoker.history WHERE id = k.job_id) IS NULL
            AND (SELECT 1 FROM stoker.jobs WHERE id = k.job_id) IS NULL"""
        )
        delete_key_windows(transaction, [job_id for (job_id,) in discarded_rows])
    return {(job_id, fencing_token): schedule_id for job_id, fencing_token, schedule_id in rows}


def _resolve_run(reader: Reader, result: RunResult, job: _JobRow) -> _FinishedRun:
    loss_history = []
    if transitions.needs_loss_history(job.status, result.outcome, was_only_run=result.was_only_run):
        loss_history = _select_loss_history(reader, result.job_id)
    transition = transitions.resolve_transition(
        job.status, result.outcome, was_only_run=result.was_only_run, loss_history=loss_history
    )
    return _FinishedRun(result, job, transition)


def _select_loss_history(reader: Reader, job_id: int) -> list[bool]:
    rows = reader.query(
        t"""SELECT was_only_run FROM stoker.runs WHERE job_id = {job_id} AND kind || '' = 'lost'
        ORDER BY claim_number DESC LIMIT {transitions.LOSS_HISTORY_LENGTH:d}"""
    )
    return [bool(was_only_run) for (was_only_run,) in rows]


def _mark_permits_unused(transaction: Transaction, runs: Sequence[_FinishedRun]) -> None:
    """Keep runs whose code never started from counting against their rates.

    A permit counts as unused while its claim number equals its job's. The claim incremented the job's number, so this
    increments the permit's too.
    """
    job_ids = [
        run.result.job_id
        for run in runs
        if run.job.status.semaphores and (run.result.never_started or run.result.outcome.rejected_by)
    ]
    if job_ids:
        transaction.update(
            "permits", {"claim_number": t"claim_number + 1"}, where=transaction.dialect.in_ids("job_id", job_ids)
        )


def _insert_run_records(transaction: Transaction, runs: Sequence[_FinishedRun]) -> None:
    """Store the runs that failed, produced output or were lost. Other runs get no row."""
    rows = []
    for run in runs:
        outcome = run.transition.outcome
        failure = outcome.failure
        if failure or outcome.output or outcome.kind == "lost":
            row = (
                run.result.job_id,
                outcome.kind,
                run.result.duration_seconds,
                failure.type if failure else None,
                failure.message if failure else None,
                failure.traceback if failure else None,
                outcome.output,
                run.result.was_only_run,
            )
            rows.append(row)
    if not rows:
        return
    run_records = Rows(
        "run",
        {
            "job_id": int,
            "kind": str,
            "duration_seconds": float,
            "type": str,
            "message": str,
            "traceback": str,
            "output": str,
            "was_only_run": bool,
        },
        rows,
    )
    transaction.execute(
        t"""INSERT INTO stoker.runs (job_id, claim_number, attempt, kind, worker_id, started_at, finished_at,
            type, message, traceback, output, was_only_run)
        SELECT j.id, j.claim_number, j.attempt, run.kind, j.worker_id, j.started_at,
            coalesce(j.started_at + run.duration_seconds, stoker.now()),
            run.type, run.message, run.traceback, run.output, run.was_only_run
        FROM {transaction.dialect.join_rows(run_records, "jobs", "j", {"id": "job_id"})}"""
    )


def _requeue_jobs(transaction: Transaction, runs: Sequence[_FinishedRun]) -> None:
    """Return jobs to a waiting state. Only a scheduled job gets a new `run_at`; the others keep their queue order."""
    if not runs:
        return
    rows = Rows(
        "run",
        {
            "job_id": int,
            "state": str,
            "attempt": int,
            "lost_count": int,
            "delay_seconds": float,
            "semaphores": str,
            "rejected_by": str,
        },
        [
            (
                run.result.job_id,
                run.transition.state,
                run.transition.attempt,
                run.transition.lost_count,
                run.transition.outcome.delay,
                run.transition.semaphores,
                run.transition.outcome.rejected_by,
            )
            for run in runs
        ],
    )
    assignments = {
        "state": t"run.state",
        "attempt": t"run.attempt",
        "lost_count": t"run.lost_count",
        "scheduled_for": t"coalesce(target.scheduled_for, target.run_at)",
        "run_at": t"CASE run.state WHEN 'scheduled' THEN stoker.now() + run.delay_seconds ELSE target.run_at END",
        "semaphores": t"run.semaphores",
        "notify_resolver": t"target.notify_resolver OR run.semaphores IS NOT NULL",
        "worker_id": None,
        "fencing_token": None,
        "progress": None,
        "rejected_at": t"""CASE WHEN run.rejected_by IS NOT NULL OR target.rejected_by IS NOT NULL THEN stoker.now()
            WHEN run.state <> 'scheduled' THEN target.rejected_at END""",
        "rejected_by": t"coalesce(target.rejected_by || ' ' || run.rejected_by, run.rejected_by, target.rejected_by)",
    }
    transaction.update_from_rows("jobs", assignments, rows=rows, key={"id": "job_id"})
    resolver_queue.add_items_for_notifying_jobs(transaction, [run.result.job_id for run in runs])


def _build_final_state(run: _FinishedRun) -> FinalState:
    transition = run.transition
    failure = transition.outcome.failure
    cause = None
    if failure and transition.state == "failed":
        cause = failure.compute_cause(qualify_name(run.job.name, run.job.app))
    return FinalState(
        job_id=run.result.job_id,
        state=transition.state,
        attempt=transition.attempt,
        lost_count=transition.lost_count,
        duration_seconds=run.result.duration_seconds,
        result=transition.outcome.result,
        keep=run.result.keep or transition.state != "succeeded",
        reason=transition.reason,
        reason_code=transition.reason_code,
        cause=cause,
    )


def _update_schedules(
    transaction: Transaction,
    schedule_ids_by_completed_run: Mapping[RunId, int | None],
    final_runs: Sequence[_FinishedRun],
) -> None:
    schedule_outcomes = [
        run_tracking.ScheduleRunOutcome(schedule_id=schedule_id, job_id=job_id, state=run_tracking.RETURNED, error=None)
        for (job_id, _), schedule_id in schedule_ids_by_completed_run.items()
        if schedule_id
    ]
    for run in final_runs:
        if run.result.schedule_id:
            failure = run.transition.outcome.failure
            schedule_outcomes.append(
                run_tracking.ScheduleRunOutcome(
                    schedule_id=run.result.schedule_id,
                    job_id=run.result.job_id,
                    state=run.transition.state,
                    error=str(failure) if failure else None,
                )
            )
    run_tracking.record_outcomes(transaction, schedule_outcomes)


def _raise_failure_alerts(transaction: Transaction, app: str, final_runs: Sequence[_FinishedRun]) -> None:
    alerts = []
    for run in final_runs:
        if run.transition.state == "failed":
            message = (
                f'job {run.result.job_id} "{run.job.name}" has failed permanently: {run.transition.outcome.failure}'
            )
            alerts.append(AlertEvent("job_failed", run.job.name, message))
    insert_alerts(transaction, app, alerts)
