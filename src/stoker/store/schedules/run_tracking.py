"""Applies the outcome of each scheduled run to its schedule, and starts or cancels the runs queued behind it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Final, Literal, NamedTuple

from stoker.jobs.states import State
from stoker.schedules.schedule import Schedule
from stoker.store.cluster.alerts import AlertEvent, insert_alerts
from stoker.store.jobs.history import cancel_jobs
from stoker.store.schedules import repository
from stoker.store.schedules.repository import LoadedSchedules
from stoker.store.sql.connection import Connection
from stoker.store.sql.executor import Reader, Transaction, read_database_time
from stoker.store.sql.templates import NOW, Rows

# A run's function has returned after `complete_in` recorded its success, so the next run may start.
RETURNED: Final = "returned"
_MAX_RECENT_RUNS = 12
_DEFERRED_BATCH_SIZE = 1000


class ScheduleRunOutcome(NamedTuple):
    schedule_id: int
    job_id: int
    state: State | Literal["returned"]
    error: str | None


def record_outcomes(transaction: Transaction, outcomes: Sequence[ScheduleRunOutcome]) -> None:
    """Apply `outcomes` to their schedules.

    An outcome whose schedule is locked by another transaction is deferred: the scheduler applies it later.
    """
    if not outcomes:
        return
    schedule_ids = {outcome.schedule_id for outcome in outcomes}
    locked_schedules = {schedule.id: schedule for schedule in _try_lock_schedules(transaction, schedule_ids).schedules}
    apply_outcomes(
        transaction, locked_schedules, [outcome for outcome in outcomes if outcome.schedule_id in locked_schedules]
    )
    deferred_outcomes = Rows(
        "outcome",
        {"schedule_id": int, "job_id": int, "state": str, "error": str},
        [
            (outcome.schedule_id, outcome.job_id, outcome.state, outcome.error)
            for outcome in outcomes
            if outcome.schedule_id not in locked_schedules
        ],
    )
    transaction.insert("schedule_outcomes", rows=deferred_outcomes)


def apply_deferred_outcomes(connection: Connection) -> None:
    """Apply the deferred outcomes of a batch of schedules. Discard those of deleted or broken schedules."""
    rows = connection.query(t"SELECT DISTINCT schedule_id FROM stoker.schedule_outcomes LIMIT {_DEFERRED_BATCH_SIZE:d}")
    schedule_ids = [schedule_id for (schedule_id,) in rows]
    if not schedule_ids:
        return
    with connection.transaction() as transaction:
        schedules, broken_schedules = _try_lock_schedules(transaction, schedule_ids)
        apply_outcomes(transaction, {schedule.id: schedule for schedule in schedules})
        sql = transaction.dialect
        rows = transaction.query(t"SELECT id FROM stoker.schedules WHERE {sql.in_ids('id', schedule_ids)}")
        deleted_ids = set(schedule_ids) - {schedule_id for (schedule_id,) in rows}
        _pop_deferred_outcomes(transaction, [*deleted_ids, *(broken.id for broken in broken_schedules)])


def apply_outcomes(
    transaction: Transaction, locked_schedules: Mapping[int, Schedule], new_outcomes: Sequence[ScheduleRunOutcome] = ()
) -> None:
    """Apply the deferred outcomes of `locked_schedules`, and then `new_outcomes`."""
    outcomes = [*_pop_deferred_outcomes(transaction, list(locked_schedules)), *new_outcomes]
    if not outcomes:
        return
    now = read_database_time(transaction)
    disabled_ids = []
    for outcome in outcomes:
        schedule = locked_schedules.get(outcome.schedule_id)
        if schedule is None or outcome.state == RETURNED:
            continue
        _update_status(schedule, outcome, now)
        if outcome.state == "failed" and _has_reached_failure_limit(schedule):
            _disable_schedule(transaction, schedule, now)
            disabled_ids.append(schedule.id)
    schedule_ids = {outcome.schedule_id for outcome in outcomes}
    repository.save_status(
        transaction, [locked_schedules[schedule_id] for schedule_id in schedule_ids if schedule_id in locked_schedules]
    )
    cancel_queued_runs(transaction, disabled_ids)
    unblock_next_runs(transaction, schedule_ids)


def count_unfinished_jobs(reader: Reader, schedule_ids: list[int]) -> Counter[int]:
    """Count each schedule's unfinished jobs, and the runs whose function is still running after `complete_in`."""
    in_schedules = reader.dialect.in_ids("schedule_id", schedule_ids)
    rows = reader.query(
        t"""SELECT schedule_id, count(*) FROM (
            SELECT schedule_id FROM stoker.jobs WHERE {in_schedules}
            UNION ALL SELECT schedule_id FROM stoker.completing_runs WHERE {in_schedules}
        ) AS live GROUP BY 1"""
    )
    return Counter(dict(rows))


def cancel_queued_runs(transaction: Transaction, schedule_ids: list[int]) -> None:
    """Cancel the jobs that wait for an earlier run, for schedules that have just stopped firing."""
    if schedule_ids:
        in_schedules = transaction.dialect.in_ids("schedule_id", schedule_ids)
        is_queued = t"{in_schedules} AND state = 'blocked' AND semaphores IS NULL"
        cancel_jobs(transaction, is_queued, index_name="jobs_of_schedule")


def unblock_next_runs(transaction: Transaction, schedule_ids: Collection[int]) -> None:
    """For each schedule whose remaining jobs all wait for an earlier run, unblock the oldest job."""
    sql = transaction.dialect
    rows = transaction.query(
        t"""SELECT min(id) FROM stoker.jobs WHERE {sql.in_ids("schedule_id", schedule_ids)}
            AND schedule_id NOT IN (SELECT c.schedule_id FROM stoker.completing_runs c WHERE c.schedule_id IS NOT NULL)
        GROUP BY schedule_id HAVING count(CASE WHEN state <> 'blocked' OR semaphores IS NOT NULL THEN 1 END) = 0"""
    )
    if not rows:
        return
    transaction.update("jobs", {"state": "scheduled", "run_at": NOW}, ids=[job_id for (job_id,) in rows])
    transaction.notify_workers()


def _try_lock_schedules(transaction: Transaction, schedule_ids: Collection[int]) -> LoadedSchedules:
    sql = transaction.dialect
    clause = t"{sql.in_ids('id', schedule_ids)} {sql.for_update(skip_locked=True)}"
    return repository.load_schedules(transaction, clause, index_name="PRIMARY")


def _pop_deferred_outcomes(transaction: Transaction, schedule_ids: list[int]) -> list[ScheduleRunOutcome]:
    """Delete the deferred outcomes of these schedules, and return them oldest first."""
    if not schedule_ids:
        return []
    rows = transaction.delete_returning(
        "schedule_outcomes",
        where=transaction.dialect.in_ids("schedule_id", schedule_ids),
        columns=["id", "schedule_id", "job_id", "state", "error"],
    )
    return [
        ScheduleRunOutcome(schedule_id=schedule_id, job_id=job_id, state=state, error=error)
        for _, schedule_id, job_id, state, error in sorted(rows)
    ]


def _update_status(schedule: Schedule, outcome: ScheduleRunOutcome, now: float) -> None:
    status = schedule.status
    status.last_job_id = outcome.job_id
    status.last_state = outcome.state
    status.last_run_at = now
    status.recent_runs = (*status.recent_runs, (outcome.job_id, outcome.state))[-_MAX_RECENT_RUNS:]
    if outcome.state == "succeeded":
        status.consecutive_failures = 0
        status.last_success_at = now
        schedule.reset_success_deadline(now)
    elif outcome.state == "failed":
        status.consecutive_failures += 1
        status.last_error = outcome.error


def _has_reached_failure_limit(schedule: Schedule) -> bool:
    failure_limit = schedule.spec.disable_after
    if not failure_limit:
        return False
    return schedule.status.consecutive_failures >= failure_limit and schedule.is_ticking


def _disable_schedule(transaction: Transaction, schedule: Schedule, now: float) -> None:
    """Disable `schedule` in memory, and raise an alert. The caller saves the status."""
    status = schedule.status
    reason = (
        "a run failed" if schedule.spec.disable_after == 1 else f"{status.consecutive_failures} runs in a row failed"
    )
    schedule.apply_changes(now, disabled=True, reason=reason)
    message = f'schedule "{schedule.name}" is disabled until it is resumed: {reason} with {status.last_error}'
    insert_alerts(transaction, schedule.app, [AlertEvent("schedule_disabled", schedule.name, message)])
