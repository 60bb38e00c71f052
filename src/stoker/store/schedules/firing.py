"""Turns due ticks into jobs. A schedule's row is locked and advanced in the transaction that inserts its jobs."""

from collections.abc import Collection
from string.templatelib import Template
from typing import NamedTuple

from stoker.errors import DatabaseError
from stoker.formatting import format_duration
from stoker.jobs.failure import describe_error
from stoker.schedules.policies import MISFIRE_THRESHOLD_SECONDS, SkippedTicks, apply_policies, find_due_ticks
from stoker.schedules.schedule import Schedule
from stoker.store.cluster.alerts import AlertEvent, insert_alerts
from stoker.store.jobs import catalog
from stoker.store.jobs.history import cancel_jobs
from stoker.store.models import JobInsertParams
from stoker.store.schedules import repository, run_tracking
from stoker.store.schedules.repository import LoadedSchedules
from stoker.store.sql.executor import Reader, Transaction, read_database_time
from stoker.store.sql.row_locks import try_lock_rows
from stoker.store.sql.templates import NOW, Rows
from stoker.store.store import Store
from stoker.system import clock

FIRE_BATCH_SIZE = 1000
SKIPS_BEFORE_ALERT = 10
_NEWEST_BATCH_SIZE = 100
_COMPUTE_BUDGET_SECONDS = 0.08
_BROKEN_RETRY_DELAY_SECONDS = 60
_BROKEN_ALERT_INTERVAL_SECONDS = 86400


class FiredJob(NamedTuple):
    schedule_name: str
    tick: float
    job_id: int


class FiringResult(NamedTuple):
    schedule_count: int  # Schedules that were processed or marked as broken.
    jobs: list[FiredJob]
    skips: list[tuple[str, SkippedTicks]]  # Each with its schedule's name.


class _FiringError(NamedTuple):
    schedule_name: str
    message: str


def fire_due_schedules(store: Store, app: str) -> FiringResult:
    """Fire one batch of due schedules, bounded in row count and in time. The other schedules stay due."""
    run_tracking.apply_deferred_outcomes(store.connection)
    with store.connection.transaction() as transaction:
        due_schedules, broken_schedules = _lock_due_schedules(transaction, app)
        if not due_schedules and not broken_schedules:
            return FiringResult(schedule_count=0, jobs=[], skips=[])
        run_tracking.apply_outcomes(transaction, {schedule.id: schedule for schedule in due_schedules})
        unfinished_job_counts = run_tracking.count_unfinished_jobs(
            transaction, [schedule.id for schedule in due_schedules]
        )
        replacing_ids = [
            schedule.id
            for schedule in due_schedules
            if schedule.spec.overlap == "replace" and unfinished_job_counts[schedule.id]
        ]
        postponed_ids = _lock_replaceable_jobs(transaction, replacing_ids)

        plan = _FiringPlan(transaction)
        errors_by_id = {broken.id: _FiringError(broken.name, broken.error) for broken in broken_schedules}
        processed_schedules: list[Schedule] = []
        deadline = clock() + _COMPUTE_BUDGET_SECONDS
        # Schedules that are on time go first, so that a catch-up after an outage does not make them miss ticks.
        for schedule in sorted(due_schedules, key=plan.is_misfired):
            errors_by_id.pop(schedule.id, None)
            if schedule.id in postponed_ids or (processed_schedules and clock() > deadline):
                continue
            try:
                plan.add_schedule(schedule, unfinished_job_counts[schedule.id])
            except DatabaseError:
                raise
            except Exception as error:
                errors_by_id[schedule.id] = _FiringError(schedule.name, str(describe_error(error)))
            processed_schedules.append(schedule)

        job_ids = _apply_job_changes(transaction, plan, unfinished_job_counts.keys())
        repository.save_status(
            transaction, [schedule for schedule in processed_schedules if schedule.id not in errors_by_id]
        )
        _record_skips(transaction, plan.skips)
        _mark_broken(transaction, app, errors_by_id)
        insert_alerts(transaction, app, plan.alert_events)

    names_by_id = {schedule.id: schedule.name for schedule in processed_schedules}
    return FiringResult(
        schedule_count=len(names_by_id.keys() | errors_by_id.keys()),
        jobs=[
            FiredJob(schedule_name=names_by_id[job.schedule_id or 0], tick=job.scheduled_for or 0, job_id=job_id)
            for job, job_id in zip(plan.new_jobs, job_ids, strict=True)
        ],
        skips=[(names_by_id[schedule_id], skip) for schedule_id, skip in plan.skips],
    )


def build_insert_params(schedule: Schedule, app: str, tick: float, *, is_blocked: bool = False) -> JobInsertParams:
    """Return the job for one tick. A blocked job waits until the schedule's earlier runs have ended."""
    spec = schedule.spec
    return JobInsertParams(
        name=spec.job,
        queue=spec.queue,
        priority=spec.priority,
        delay=0,
        at=None,
        args=[spec.args],
        schedule_id=schedule.id,
        scheduled_for=tick,
        is_blocked=is_blocked,
        app=app,
    )


def find_job_app(reader: Reader, schedule: Schedule) -> str:
    """Return the app that runs this schedule's job, or an empty string if that is not known yet."""
    if schedule.spec.job_app is not None:
        return schedule.spec.job_app
    apps = catalog.select_apps(reader, schedule.spec.job)
    if schedule.app in apps:
        return schedule.app
    return apps[0] if len(apps) == 1 else ""


def _apply_job_changes(transaction: Transaction, plan: _FiringPlan, active_schedule_ids: Collection[int]) -> list[int]:
    """Cancel, insert and unblock the jobs that `plan` calls for, and return the ids of the new jobs."""
    run_tracking.cancel_queued_runs(transaction, plan.paused_schedule_ids)
    if plan.replacing_schedule_ids:
        in_schedules = transaction.dialect.in_ids("schedule_id", plan.replacing_schedule_ids)
        cancel_jobs(transaction, in_schedules, index_name="jobs_of_schedule")
    job_ids = transaction.insert_jobs(plan.new_jobs) if plan.new_jobs else []
    ids_with_blocked_jobs = {job.schedule_id for job in plan.new_jobs if job.is_blocked and job.schedule_id}
    if ids_to_unblock := set(active_schedule_ids) | ids_with_blocked_jobs:
        run_tracking.unblock_next_runs(transaction, ids_to_unblock)
    return job_ids


def _lock_due_schedules(transaction: Transaction, app: str) -> LoadedSchedules:
    """Lock the schedules that have been due for longest and, if those fill the batch, the most recently due too."""
    sql = transaction.dialect

    def lock_batch(direction: Template, limit: int) -> LoadedSchedules:
        clause = t"""app = {app} AND due_at <= stoker.now()
            ORDER BY due_at {direction} LIMIT {limit:d} {sql.for_update(skip_locked=True)}"""
        return repository.load_schedules(transaction, clause, index_name="schedules_due")

    oldest = lock_batch(t"ASC", FIRE_BATCH_SIZE)
    if len(oldest.schedules) < FIRE_BATCH_SIZE:
        return oldest
    newest = lock_batch(t"DESC", _NEWEST_BATCH_SIZE)
    schedules_by_id = {schedule.id: schedule for schedule in [*oldest.schedules, *newest.schedules]}
    return LoadedSchedules(list(schedules_by_id.values()), oldest.broken)


def _lock_replaceable_jobs(transaction: Transaction, schedule_ids: list[int]) -> set[int]:
    """Lock the jobs of these schedules. Return the ids of the schedules with a job that is locked elsewhere."""
    if not schedule_ids:
        return set()
    sql = transaction.dialect
    rows = transaction.query(t"SELECT id, schedule_id FROM stoker.jobs WHERE {sql.in_ids('schedule_id', schedule_ids)}")
    schedule_ids_by_job = dict(rows)
    locks = try_lock_rows(transaction, "jobs", schedule_ids_by_job)
    return {schedule_ids_by_job[job_id] for job_id in locks.busy}


class _FiringPlan:
    """Advances due schedules in memory, and collects the writes that their ticks require."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._job_app_cache: dict[tuple[str, str | None], str] = {}
        self._now = read_database_time(reader)
        self.new_jobs: list[JobInsertParams] = []
        self.skips: list[tuple[int, SkippedTicks]] = []  # Each with its schedule's id.
        self.replacing_schedule_ids: list[int] = []
        self.paused_schedule_ids: list[int] = []
        self.alert_events: list[AlertEvent] = []

    def is_misfired(self, schedule: Schedule) -> bool:
        return (schedule.due_at or 0) < self._now - MISFIRE_THRESHOLD_SECONDS

    def add_schedule(self, schedule: Schedule, unfinished_job_count: int) -> None:
        if schedule.status.needs_reschedule:
            schedule.reschedule_from(self._now)
            if not schedule.is_ticking:
                self.paused_schedule_ids.append(schedule.id)
        self._check_overdue(schedule)
        self._add_due_ticks(schedule, unfinished_job_count)

    def _check_overdue(self, schedule: Schedule) -> None:
        """Add an alert if the schedule has had no success within `expect_success_within`."""
        status = schedule.status
        if status.overdue_at is None or status.overdue_at > self._now:
            return
        duration = format_duration(schedule.spec.expect_success_within or 0)
        message = f'schedule "{schedule.name}" has not succeeded for {duration}. It is {schedule.state}'
        if status.consecutive_failures:
            message += f", and its last error was {status.last_error}"
        self.alert_events.append(AlertEvent("schedule_overdue", schedule.name, message))
        schedule.reset_success_deadline(self._now)

    def _add_due_ticks(self, schedule: Schedule, unfinished_job_count: int) -> None:
        status = schedule.status
        if status.next_tick is None or status.next_run_at is None or status.next_run_at > self._now:
            return
        due_ticks = find_due_ticks(schedule.spec, status.effective_since, status.next_tick, self._now)
        decision = apply_policies(
            schedule.spec, due_ticks, status.next_tick, status.next_run_at, self._now, unfinished_job_count
        )
        schedule.set_next_tick(decision.next_tick)

        job_app = self._get_job_app(schedule)
        self.new_jobs += [build_insert_params(schedule, job_app, tick) for tick in decision.ticks_to_run]
        self.new_jobs += [
            build_insert_params(schedule, job_app, tick, is_blocked=True) for tick in decision.ticks_to_queue
        ]
        self.skips += [(schedule.id, skip) for skip in decision.skips]
        if decision.cancel_active_runs:
            self.replacing_schedule_ids.append(schedule.id)

        is_overlap_skip = unfinished_job_count > 0 and not decision.ticks_to_run and not decision.ticks_to_queue
        status.consecutive_skips = status.consecutive_skips + 1 if is_overlap_skip else 0
        if status.consecutive_skips == SKIPS_BEFORE_ALERT:
            message = (
                f'schedule "{schedule.name}" has skipped {status.consecutive_skips} ticks in a row, '
                "as an earlier run has not ended"
            )
            self.alert_events.append(AlertEvent("schedule_skipping", schedule.name, message))

    def _get_job_app(self, schedule: Schedule) -> str:
        cache_key = (schedule.spec.job, schedule.spec.job_app)
        if cache_key not in self._job_app_cache:
            self._job_app_cache[cache_key] = find_job_app(self._reader, schedule)
        return self._job_app_cache[cache_key]


def _record_skips(transaction: Transaction, skips: list[tuple[int, SkippedTicks]]) -> None:
    rows = Rows(
        "skipped",
        {"schedule_id": int, "reason": str, "first_tick": float, "last_tick": float, "tick_count": int},
        [(schedule_id, skip.reason, skip.first_tick, skip.last_tick, skip.tick_count) for schedule_id, skip in skips],
    )
    transaction.insert("schedule_skips", {"recorded_at": NOW}, rows=rows)


def _mark_broken(transaction: Transaction, app: str, errors_by_id: dict[int, _FiringError]) -> None:
    """Store each schedule's error, and raise an alert.

    The schedule is retried later, because another machine may support its time zone or its stored format.
    """
    if not errors_by_id:
        return
    rows = Rows(
        "broken",
        {"id": int, "message": str},
        [(schedule_id, error.message) for schedule_id, error in errors_by_id.items()],
    )
    assignments = {"error": t"broken.message", "due_at": t"stoker.now() + {_BROKEN_RETRY_DELAY_SECONDS:d}"}
    transaction.update_from_rows("schedules", assignments, rows=rows, key={"id": "id"})
    events = [
        AlertEvent("schedule_broken", name, f'schedule "{name}" cannot run: {message}')
        for name, message in errors_by_id.values()
    ]
    insert_alerts(transaction, app, events, deduplication_seconds=_BROKEN_ALERT_INTERVAL_SECONDS)
