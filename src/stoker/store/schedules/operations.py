"""An operator's reads and changes of schedules. Wherever `app` is None, the schedules of all apps are searched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from string.templatelib import Template
from typing import NamedTuple

from stoker.errors import NotFound, ScheduleError, WrongState
from stoker.schedules.descriptions import describe_timetable
from stoker.schedules.policies import SkippedTicks
from stoker.schedules.schedule import Schedule
from stoker.schedules.spec import ScheduleSpec
from stoker.store.cluster import audit
from stoker.store.schedules import repository
from stoker.store.schedules.firing import build_insert_params, find_job_app
from stoker.store.schedules.repository import BrokenSchedule
from stoker.store.schedules.run_tracking import cancel_queued_runs, count_unfinished_jobs
from stoker.store.sql.dialect import Dialect
from stoker.store.sql.executor import Reader, Transaction, read_database_time
from stoker.store.sql.templates import TRUE
from stoker.store.store import Store

# Modifies a locked schedule, given the database's time. After a deadlock, it is called again with a reloaded schedule.
type ScheduleEdit = Callable[[Schedule, float], None]

_SCAN_BATCH_SIZE = 200


class ScheduleRow(NamedTuple):
    schedule: Schedule | BrokenSchedule  # A `BrokenSchedule` only if the row cannot be decoded.
    error: str | None  # Why the row cannot be decoded, or why its last firing failed.


def read_schedules(store: Store, app: str | None, name: str | None) -> list[ScheduleRow]:
    """Return the schedules called `name`, or all schedules if `name` is None."""
    return _load_rows(store.connection, t"{_build_lookup_condition(app, name)} ORDER BY id")


def read_page(
    store: Store, app: str | None, *, search: str, after_name: str, after_app: str, limit: int
) -> list[ScheduleRow]:
    """Return the schedules whose name contains `search`, ordered by name and app, after (`after_name`, `after_app`)."""
    name_matches = store.connection.dialect.contains_ignoring_case(t"name", search)
    clause = t"""(name, app) > ({after_name}, {after_app}) AND app = coalesce({app}, app) AND {name_matches}
        ORDER BY name, app LIMIT {limit}"""
    with store.connection.read_snapshot() as reader:
        rows = _load_rows(reader, clause)
    return sorted(rows, key=lambda row: (row.schedule.name, row.schedule.app))


def scan_broken_disabled_or_overdue(store: Store, overdue_seconds: float) -> Iterator[ScheduleRow]:
    """Yield the schedules that are broken or disabled, or were due more than `overdue_seconds` ago."""
    sql = store.connection.dialect
    is_retired = _build_status_condition(sql, "retired")
    is_stopped = t"{_build_status_condition(sql, 'disabled')} OR due_at < stoker.now() - {overdue_seconds}"
    return _scan_schedules(store, t"error IS NOT NULL OR (NOT {is_retired} AND ({is_stopped}))")


def scan_failing(store: Store) -> Iterator[ScheduleRow]:
    """Yield the schedules whose latest runs failed or were skipped."""
    sql = store.connection.dialect
    is_retired = _build_status_condition(sql, "retired")
    has_failures = _build_status_condition(sql, "consecutive_failures")
    has_skips = _build_status_condition(sql, "consecutive_skips")
    return _scan_schedules(store, t"NOT {is_retired} AND ({has_failures} OR {has_skips})")


def read_skips(store: Store, schedule_id: int, limit: int) -> list[SkippedTicks]:
    """Return a schedule's skipped ticks, newest first."""
    rows = store.connection.query(
        t"""SELECT reason, first_tick, last_tick, tick_count FROM stoker.schedule_skips
        WHERE schedule_id = {schedule_id} ORDER BY first_tick DESC LIMIT {limit}"""
    )
    return [
        SkippedTicks(reason=reason, first_tick=first_tick, last_tick=last_tick, tick_count=tick_count)
        for reason, first_tick, last_tick, tick_count in rows
    ]


def get_single_schedule(name: str, rows: list[ScheduleRow]) -> ScheduleRow:
    """Return the only row of a lookup by `name`. Raise `NotFound` for none, and `ScheduleError` for several."""
    if not rows:
        raise NotFound(
            f'there is no schedule "{name}". A schedule that is declared in code is stored when a worker first starts.'
        )
    if len(rows) > 1:
        apps = ", ".join(row.schedule.app for row in rows)
        raise ScheduleError(f'several apps have a schedule "{name}": {apps}. Select one with the app option.')
    return rows[0]


def create_add_conflict_error(name: str) -> WrongState:
    return WrongState(f'schedule "{name}" is declared in code. Edit it, or use another name.')


def create_remove_conflict_error(name: str) -> WrongState:
    return WrongState(f'schedule "{name}" is declared in code. Pause it, or remove it from the code.')


def add_schedule(store: Store, app: str, name: str, spec: ScheduleSpec) -> None:
    """Store a schedule that is not declared in code, or update it if it exists."""

    def write_schedule(transaction: Transaction) -> None:
        now = read_database_time(transaction)
        rows = _lock_schedules(transaction, app, name)
        existing = rows[0].schedule if rows else None
        if not isinstance(existing, Schedule) or existing.status.retired:
            repository.create_schedules(transaction, app, [(name, spec)], in_code=False, now=now)
        elif existing.in_code:
            raise create_add_conflict_error(name)
        else:
            existing.apply_changes(now, spec)
            repository.save_schedules(transaction, [existing])
        audit.add_entry(transaction, "add", f"schedule {name}", describe_timetable(spec.timetable))
        transaction.notify_workers()

    store.connection.run_transaction(write_schedule)


def edit_schedule(
    store: Store,
    app: str | None,
    name: str,
    declared_spec: ScheduleSpec | None,
    apply_edit: ScheduleEdit,
    *,
    action: str,
    detail: str = "",
) -> None:
    """Lock a schedule, call `apply_edit` on it, save it, and audit `action`."""

    def write_edit(transaction: Transaction) -> None:
        with _modify_schedule(transaction, app, name, declared_spec) as (schedule, now):
            apply_edit(schedule, now)
            audit.add_entry(transaction, action, f"schedule {name}", detail)

    store.connection.run_transaction(write_edit)


def trigger_schedule(store: Store, app: str | None, name: str, declared_spec: ScheduleSpec | None) -> int:
    """Enqueue one run now, and return its job id. Unless runs may overlap, the job waits for the current run."""

    def insert_run(transaction: Transaction) -> int:
        with _modify_schedule(transaction, app, name, declared_spec) as (schedule, now):
            is_blocked = schedule.spec.overlap != "allow" and bool(count_unfinished_jobs(transaction, [schedule.id]))
            params = build_insert_params(schedule, find_job_app(transaction, schedule), now, is_blocked=is_blocked)
            (job_id,) = transaction.insert_jobs([params])
            audit.add_entry(transaction, "trigger", f"schedule {name}")
            return job_id

    return store.connection.run_transaction(insert_run)


def remove_schedule(store: Store, app: str | None, name: str) -> None:
    """Delete a schedule that is retired, cannot be decoded, or is not declared in code."""

    def delete_schedule(transaction: Transaction) -> None:
        schedule = get_single_schedule(name, _lock_schedules(transaction, app, name)).schedule
        if isinstance(schedule, Schedule) and schedule.in_code and not schedule.status.retired:
            raise create_remove_conflict_error(name)
        audit.add_entry(transaction, "remove", f"schedule {name}")
        cancel_queued_runs(transaction, [schedule.id])
        # The schedule's skips, which may be millions of rows, are pruned by age. Its id is never reused.
        transaction.delete("schedules", ids=[schedule.id])
        if isinstance(schedule, BrokenSchedule) and schedule.in_code:
            # Force a reconciliation, so that the next worker to start recreates the schedule.
            transaction.update("app_revisions", {"is_live": False}, where=t"app = {schedule.app}")

    store.connection.run_transaction(delete_schedule)


@contextmanager
def _modify_schedule(
    transaction: Transaction, app: str | None, name: str, declared_spec: ScheduleSpec | None
) -> Iterator[tuple[Schedule, float]]:
    """Lock one schedule, and save it after the block. If no worker has stored it, create it from `declared_spec`."""
    now = read_database_time(transaction)
    rows = _lock_schedules(transaction, app, name)
    if not rows and declared_spec and app:
        repository.create_schedules(transaction, app, [(name, declared_spec)], in_code=True, now=now)
        rows = _lock_schedules(transaction, app, name)
    schedule, error = get_single_schedule(name, rows)
    if isinstance(schedule, BrokenSchedule):
        raise WrongState(f'schedule "{name}" cannot be read: {error}. Remove it, and add or deploy it again.')
    was_ticking = schedule.is_ticking
    yield schedule, now
    if was_ticking and not schedule.is_ticking:
        cancel_queued_runs(transaction, [schedule.id])
    repository.save_schedules(transaction, [schedule])
    transaction.notify_workers()


def _lock_schedules(transaction: Transaction, app: str | None, name: str) -> list[ScheduleRow]:
    """Lock the schedules called `name` in index order, and return them in the order of `read_schedules`."""
    clause = t"{_build_lookup_condition(app, name)} ORDER BY app {transaction.dialect.for_update()}"
    return sorted(_load_rows(transaction, clause), key=lambda row: (row.error is None, row.schedule.id))


def _build_lookup_condition(app: str | None, name: str | None) -> Template:
    condition = TRUE
    if app is not None:
        condition = t"{condition} AND app = {app}"
    if name is not None:
        condition = t"{condition} AND name = {name}"
    return condition


def _build_status_condition(sql: Dialect, field: str) -> Template:
    """Return the condition that `field` of the status is set. The stored JSON omits fields with their default value."""
    json_key = f'"{field}":'
    return t"({sql.find_text(t'status', json_key)} > 0)"


def _scan_schedules(store: Store, condition: Template) -> Iterator[ScheduleRow]:
    """Yield the rows that match `condition`, reading one batch at a time."""
    last_id = 0
    while True:
        with store.connection.read_snapshot() as reader:
            rows = _load_rows(reader, t"({condition}) AND id > {last_id} ORDER BY id LIMIT {_SCAN_BATCH_SIZE:d}")
        yield from rows
        if len(rows) < _SCAN_BATCH_SIZE:
            return
        last_id = max(row.schedule.id for row in rows)


def _load_rows(reader: Reader, clause: Template) -> list[ScheduleRow]:
    """Return one `ScheduleRow` for each matching row, those with an error first."""
    schedules, broken_schedules = repository.load_schedules(reader, clause)
    errors_by_id = {broken.id: broken.error for broken in broken_schedules}
    rows_by_id = {broken.id: ScheduleRow(broken, broken.error) for broken in broken_schedules}
    for schedule in schedules:
        rows_by_id[schedule.id] = ScheduleRow(schedule, errors_by_id.get(schedule.id))
    return list(rows_by_id.values())
