"""Reconciles the stored schedules with the code that live workers run.

Each revision of an app's declarations is stored once. Among the revisions that live workers run, the most recently
introduced one that declares a schedule defines it, so that old and new code agree during a rolling deploy. A schedule
that no live revision declares is retired.
"""

import hashlib
from collections.abc import Callable, Mapping
from itertools import batched
from typing import NamedTuple

import msgspec

from stoker.schedules.schedule import Schedule
from stoker.schedules.spec import ScheduleSpec
from stoker.store.schedules import repository
from stoker.store.schedules.run_tracking import cancel_queued_runs
from stoker.store.sql.connection import Connection
from stoker.store.sql.executor import Transaction, read_database_time
from stoker.store.sql.row_locks import try_lock_rows
from stoker.store.sql.templates import NOW
from stoker.store.store import Store

_REVISION_RETENTION_SECONDS = 7 * 86400
_REVISION_HASH_LENGTH = 24
_READ_BATCH_SIZE = 5000
_APPLY_BATCH_SIZE = 500
_decode_specs = msgspec.json.Decoder(dict[str, ScheduleSpec]).decode


class AppRevision(NamedTuple):
    """The schedules and retention periods that one version of an app's code declares."""

    app: str
    revision: str  # A hash of the fields below.
    schedules_json: str
    keep_succeeded: float
    keep_failed: float

    @classmethod
    def from_schedules(
        cls, app: str, schedules: Mapping[str, ScheduleSpec], keep_succeeded: float, keep_failed: float
    ) -> AppRevision:
        encoded_schedules = msgspec.json.encode(schedules, order="deterministic")
        digest = hashlib.sha256(encoded_schedules + b"%f %f" % (keep_succeeded, keep_failed)).hexdigest()
        return cls(
            app=app,
            revision=digest[:_REVISION_HASH_LENGTH],
            schedules_json=encoded_schedules.decode(),
            keep_succeeded=keep_succeeded,
            keep_failed=keep_failed,
        )


class _StoredRevisions(NamedTuple):
    known: set[str]
    live: set[str]


def register_revision(store: Store, app_revision: AppRevision) -> None:
    """Store `app_revision`, or update its `seen_at` if it is stored already."""
    values = {
        "app": app_revision.app,
        "revision": app_revision.revision,
        "introduced_at": NOW,
        "seen_at": NOW,
        "keep_succeeded": app_revision.keep_succeeded,
        "keep_failed": app_revision.keep_failed,
        "schedules": app_revision.schedules_json,
    }
    store.connection.upsert(
        "app_revisions", values, key=["app", "revision"], assignments={"seen_at": t"excluded.seen_at"}
    )


def reconcile_schedules(store: Store, app: str, read_live_revisions: Callable[[], set[str]]) -> bool:
    """Apply the live revisions to the stored schedules, in batches.

    Return False if the call must be repeated, because a schedule was locked or the live revisions changed.
    """
    with store.connection.transaction() as transaction:
        stored_revisions = _lock_revisions(transaction, app)
        # Read under the lock, so that a worker with an older view cannot undo the work of one with a newer view.
        live_revisions = read_live_revisions() & stored_revisions.known
        if live_revisions != stored_revisions.live:
            _set_live_revisions(transaction, app, live_revisions)
            _delete_expired_revisions(transaction, app)
        elif not transaction.query(t"SELECT 1 FROM stoker.app_revisions WHERE app = {app} AND NOT is_applied"):
            return True
        rows = transaction.query(
            t"SELECT schedules FROM stoker.app_revisions WHERE app = {app} AND is_live ORDER BY introduced_at, revision"
        )
    specs: dict[str, ScheduleSpec] = {}
    for (schedules_json,) in rows:
        specs |= _decode_specs(schedules_json)

    is_complete = True
    for names in batched(_find_outdated_names(store.connection, app, specs), _APPLY_BATCH_SIZE, strict=False):
        with store.connection.transaction() as transaction:
            if _lock_revisions(transaction, app).live != live_revisions:
                return False
            if not _apply_specs(transaction, app, list(names), specs):
                is_complete = False
    if is_complete:
        with store.connection.transaction() as transaction:
            if _lock_revisions(transaction, app).live == live_revisions:
                transaction.update("app_revisions", {"is_applied": True}, where=t"app = {app}")
    return is_complete


def list_apps(store: Store) -> list[str]:
    """Return the sorted names of the apps that have a stored revision."""
    return [app for (app,) in store.connection.query(t"SELECT DISTINCT app FROM stoker.app_revisions ORDER BY 1")]


def _lock_revisions(transaction: Transaction, app: str) -> _StoredRevisions:
    sql = transaction.dialect
    transaction.query(t"SELECT 1 FROM stoker.app_revisions WHERE app = {app} ORDER BY revision {sql.for_update()}")
    # A second statement also sees the revisions that were inserted while the first waited for the lock.
    rows = transaction.query(t"SELECT revision, is_live FROM stoker.app_revisions WHERE app = {app}")
    return _StoredRevisions(
        known={revision for revision, _ in rows},
        live={revision for revision, is_live in rows if is_live},
    )


def _set_live_revisions(transaction: Transaction, app: str, live_revisions: set[str]) -> None:
    is_listed = transaction.dialect.in_texts("revision", live_revisions)
    transaction.update(
        "app_revisions",
        {"is_live": is_listed, "seen_at": NOW, "is_applied": False},
        where=t"app = {app} AND (is_live OR {is_listed})",
    )


def _delete_expired_revisions(transaction: Transaction, app: str) -> None:
    transaction.delete(
        "app_revisions", where=t"app = {app} AND seen_at < stoker.now() - {_REVISION_RETENTION_SECONDS:d}"
    )


def _is_up_to_date(schedule: Schedule, spec: ScheduleSpec | None) -> bool:
    """Return whether `schedule` agrees with `spec`, which is None if no live revision declares the schedule."""
    if spec is None:
        return schedule.status.retired or not schedule.in_code
    return schedule.in_code and schedule.declared == spec and not schedule.status.retired


def _find_outdated_names(connection: Connection, app: str, specs: Mapping[str, ScheduleSpec]) -> list[str]:
    """Return the names of the schedules that must be created, updated or retired. No row is locked."""
    outdated_names = dict.fromkeys(specs)  # An ordered set.
    rows = connection.query(t"SELECT id, name, is_in_code FROM stoker.schedules WHERE app = {app}")
    candidate_ids = (schedule_id for schedule_id, name, in_code in rows if in_code or name in specs)
    for schedule_ids in batched(candidate_ids, _READ_BATCH_SIZE, strict=False):
        for schedule in repository.load_schedules(connection, connection.dialect.in_ids("id", schedule_ids)).schedules:
            if _is_up_to_date(schedule, specs.get(schedule.name)):
                outdated_names.pop(schedule.name, None)
            else:
                outdated_names[schedule.name] = None
    return list(outdated_names)


def _apply_specs(transaction: Transaction, app: str, names: list[str], specs: Mapping[str, ScheduleSpec]) -> bool:
    """Create, update or retire the schedules in `names`. Return False if another transaction has locked one."""
    sql = transaction.dialect
    now = read_database_time(transaction)
    rows = transaction.query(
        t"SELECT id, name FROM stoker.schedules WHERE {sql.in_texts('name', names)} AND app || '' = {app}"
    )
    names_by_id = dict(rows)
    locks = try_lock_rows(transaction, "schedules", names_by_id)
    schedules = repository.load_schedules(transaction, sql.in_ids("id", locks.acquired)).schedules

    outdated_schedules = [schedule for schedule in schedules if not _is_up_to_date(schedule, specs.get(schedule.name))]
    for schedule in outdated_schedules:
        spec = specs.get(schedule.name)
        schedule.in_code = True
        schedule.apply_changes(now, spec, retired=spec is None)
    repository.save_schedules(transaction, outdated_schedules)
    cancel_queued_runs(transaction, [schedule.id for schedule in outdated_schedules if schedule.status.retired])

    existing_names = {schedule.name for schedule in schedules}
    existing_names.update(names_by_id[schedule_id] for schedule_id in locks.busy)
    new_specs = [(name, specs[name]) for name in names if name in specs and name not in existing_names]
    repository.create_schedules(transaction, app, new_specs, in_code=True, now=now)
    transaction.notify_workers()
    return not locks.busy
