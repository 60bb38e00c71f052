"""Moves jobs into the history table, restores them from it, and deletes them from it.

A plain success takes a faster route into history, in each backend's `complete_and_claim`.
"""

from collections.abc import Collection, Mapping, Sequence
from string.templatelib import Template
from typing import NamedTuple

from stoker.jobs.states import State
from stoker.jobs.transitions import ReasonCode
from stoker.store.flow import dependency_pages, resolver_queue
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.jobs import batch_counts
from stoker.store.sql.dialect import Dialect
from stoker.store.sql.executor import Transaction
from stoker.store.sql.row_locks import try_lock_rows
from stoker.store.sql.templates import Rows

# Conditions on a history row with the alias `h`.
HAS_NO_LIVE_DEPENDANT = t"""(SELECT 1 FROM stoker.job_dependencies WHERE parent_id = h.id
    AND (SELECT 1 FROM stoker.jobs WHERE id = child_id) IS NOT NULL LIMIT 1) IS NULL"""
_HAS_NO_DUPLICATE = t"""(SELECT 1 FROM stoker.jobs j WHERE j.name = h.name AND j.unique_key = h.unique_key
    AND (j.app IN (h.app, '') OR h.app = '') AND (j.claim_number = 0 OR j.key_window > 0) LIMIT 1) IS NULL"""

# Columns that are copied unchanged between the jobs and history tables, in both directions.
_COPIED_COLUMNS = (
    t"created_at, started_at, priority, app, queue, name, args, schedule_id, checkpoint, batch, semaphores, trace"
)
_MAX_INLINE_RESTORE_PAGES = 20


class FinalState(NamedTuple):
    """The values with which a job enters history."""

    job_id: int
    state: State
    attempt: int
    lost_count: int
    duration_seconds: float | None = None
    result: str | None = None
    keep: bool = True  # False deletes a succeeded job without a row in history.
    reason: str | None = None  # For display only.
    reason_code: ReasonCode | None = None
    cause: str | None = None  # The hash that groups similar failures.


class CancelResult(NamedTuple):
    cancelled_ids: list[int]  # Waiting jobs, which are now in history.
    cancelling_ids: list[int]  # Running jobs, whose workers will stop them.


class _KeyWindow(NamedTuple):
    job_id: int
    name: str
    unique_key: str
    app: str


def move_to_history(transaction: Transaction, final_states: Sequence[FinalState]) -> None:
    """End the jobs in `final_states`, whose rows the caller has locked."""
    if not final_states:
        return
    if kept_jobs := [job for job in final_states if job.keep]:
        _insert_history_rows(transaction, kept_jobs)
        batch_counts.add_history_rows(transaction, [job.job_id for job in kept_jobs])
    if discarded_ids := [job.job_id for job in final_states if not job.keep]:
        transaction.delete("runs", where=transaction.dialect.in_ids("job_id", discarded_ids))
        delete_key_windows(transaction, discarded_ids)
        batch_counts.add_discarded_successes(transaction, discarded_ids)
    job_ids = [job.job_id for job in final_states]
    resolver_queue.add_items_for_notifying_jobs(transaction, job_ids)
    transaction.delete("jobs", ids=job_ids)


def _insert_history_rows(transaction: Transaction, final_states: Sequence[FinalState]) -> None:
    rows = Rows(
        "final_state",
        {
            "job_id": int,
            "state": str,
            "attempt": int,
            "lost_count": int,
            "duration_seconds": float,
            "result": str,
            "reason": str,
            "cause": str,
            "reason_code": str,
        },
        [
            (
                job.job_id,
                job.state,
                job.attempt,
                job.lost_count,
                job.duration_seconds,
                job.result,
                job.reason,
                job.cause,
                job.reason_code,
            )
            for job in final_states
        ],
    )
    transaction.execute(
        t"""INSERT INTO stoker.history (id, state, attempt, lost_count, duration_seconds, result, reason, cause,
            reason_code, finished_at, run_at, claim_number, scheduled_for, unique_key, key_window, {_COPIED_COLUMNS})
        SELECT j.id, final_state.state, final_state.attempt, final_state.lost_count, final_state.duration_seconds,
            final_state.result, final_state.reason, final_state.cause, final_state.reason_code,
            stoker.now(), run_at, claim_number, scheduled_for, unique_key, key_window, {_COPIED_COLUMNS}
        FROM {transaction.dialect.join_rows(rows, "jobs", "j", {"id": "job_id"})}"""
    )


def cancel_jobs(transaction: Transaction, where: Template, *, index_name: str) -> CancelResult:
    """Cancel the waiting jobs that meet `where`, and request a stop of the running jobs.

    `index_name` is the index that serves `where`, for `Dialect.use_index`.
    """
    sql = transaction.dialect
    index_hint = sql.use_index(index_name)
    rows = transaction.query(
        t"SELECT id, state, attempt, lost_count FROM stoker.jobs {index_hint} WHERE {where} {sql.for_update()}"
    )
    final_states = []
    running_ids = []
    for job_id, state, attempt, lost_count in rows:
        if state == "running":
            running_ids.append(job_id)
        else:
            final_states.append(FinalState(job_id=job_id, state="cancelled", attempt=attempt, lost_count=lost_count))
    move_to_history(transaction, final_states)
    transaction.update("jobs", {"cancelling": True}, ids=running_ids)
    transaction.notify_workers()
    return CancelResult(cancelled_ids=[job.job_id for job in final_states], cancelling_ids=running_ids)


def restore_from_history(transaction: Transaction, job_ids: list[int], *, reset_attempts: bool) -> None:
    """Make locked history rows live and due now, along with the dependants that were cancelled because of them.

    The resolver restores the dependants that do not fit in this transaction.
    """
    _restore_rows(transaction, job_ids, reset_attempts=reset_attempts)
    cursors = dict.fromkeys(job_ids, 0)
    remaining_row_count = dependency_pages.DEPENDENCIES_PER_PAGE
    for _ in range(_MAX_INLINE_RESTORE_PAGES):
        if not cursors or remaining_row_count <= 0:
            break
        cursors = restore_dependants(transaction, cursors)
        remaining_row_count -= len(cursors)
    items = [ResolverItem(job_id=job_id, task="restore", last_id=last_id) for job_id, last_id in cursors.items()]
    resolver_queue.add_items(transaction, items)
    transaction.notify_workers()


def restore_dependants(transaction: Transaction, cursors: Mapping[int, int]) -> dict[int, int]:
    """Restore one page of the dependants that were cancelled because of a prerequisite.

    `cursors` maps each parent id to the last child id that was read. Returns the cursors of the scans that remain,
    which include a new scan for each restored job.
    """
    page = dependency_pages.read_dependants(transaction, cursors)
    child_locks = try_lock_rows(transaction, "history", {dependency.child_id for dependency in page.dependencies})
    busy_ids = set(child_locks.busy)
    next_cursors = dict(page.cursors)
    for dependency in page.dependencies:
        if dependency.child_id in busy_ids:  # Read this parent's page again.
            next_cursors[dependency.parent_id] = cursors[dependency.parent_id]
    if not child_locks.acquired:
        return next_cursors
    is_locked = transaction.dialect.in_ids("id", child_locks.acquired)
    rows = transaction.query(t"SELECT id FROM stoker.history WHERE {is_locked} AND reason_code = 'prerequisite_failed'")
    restored_ids = [job_id for (job_id,) in rows]
    _restore_rows(transaction, restored_ids, reset_attempts=True)
    return next_cursors | dict.fromkeys(restored_ids, 0)


def _restore_rows(transaction: Transaction, job_ids: list[int], *, reset_attempts: bool) -> None:
    """Move rows from history to the jobs table.

    A restored job has a claim number above 0, so it counts as started and does not conflict with a waiting job that
    has the same unique key.
    """
    sql = transaction.dialect
    # Only the latest job of a unique key keeps its window. The no-op update fails an enqueue with an older snapshot.
    windowed_ids = []
    if windows := _lock_key_windows(transaction, job_ids):
        transaction.update("key_windows", {"job_id": t"job_id"}, where=_match_key_windows(sql, windows))
        window_owner_ids = [window.job_id for window in windows]
        rows = transaction.query(
            t"SELECT id FROM stoker.history h WHERE {sql.in_ids('id', window_owner_ids)} AND {_HAS_NO_DUPLICATE}"
        )
        windowed_ids = [job_id for (job_id,) in rows]
    attempt_and_lost_count = t"0, 0" if reset_attempts else t"attempt, lost_count"
    transaction.execute(
        t"""INSERT INTO stoker.jobs (id, state, run_at, attempt, lost_count, claim_number, scheduled_for, unique_key,
            notify_resolver, key_window, {_COPIED_COLUMNS})
        SELECT id, 'scheduled', stoker.now(), {attempt_and_lost_count}, claim_number + 1,
            coalesce(scheduled_for, run_at), unique_key, true,
            CASE WHEN {sql.in_ids("id", windowed_ids)} THEN key_window END, {_COPIED_COLUMNS}
        FROM stoker.history WHERE {sql.in_ids("id", job_ids)}"""
    )
    batch_counts.subtract_history_rows(transaction, job_ids)
    transaction.delete("history", ids=job_ids)


def delete_from_history(transaction: Transaction, job_ids: list[int]) -> None:
    """Delete finished jobs with their runs, key windows and prerequisites. Batch counts do not change."""
    if not job_ids:
        return
    transaction.delete("history", ids=job_ids)
    transaction.delete("runs", where=transaction.dialect.in_ids("job_id", job_ids))
    delete_key_windows(transaction, job_ids)
    dependency_pages.delete_prerequisites(transaction, job_ids)


def delete_key_windows(transaction: Transaction, job_ids: Collection[int]) -> None:
    """Delete the key windows of finished jobs that have no row in history, skipping the windows that are locked."""
    if windows := _lock_key_windows(transaction, job_ids):
        transaction.delete("key_windows", where=_match_key_windows(transaction.dialect, windows))


def _lock_key_windows(transaction: Transaction, job_ids: Collection[int]) -> list[_KeyWindow]:
    """Lock the key windows of `job_ids`, and return them.

    A window that is already locked is skipped, because an open transaction is reassigning it to a newer job.
    """
    if not job_ids:
        return []
    sql = transaction.dialect
    rows = transaction.query(
        t"""SELECT job_id, name, unique_key, app FROM stoker.key_windows {sql.use_index("key_windows_of_job")}
        WHERE {sql.in_ids("job_id", job_ids)} {sql.for_update(skip_locked=True)}"""
    )
    return [_KeyWindow(*row) for row in rows]


def _match_key_windows(sql: Dialect, windows: list[_KeyWindow]) -> Template:
    """Return a condition for exactly `windows`. Another window may name the same job, and be locked."""
    rows = Rows("locked", {"job_id": int, "name": str, "unique_key": str, "app": str}, windows)
    return t"""{sql.in_ids("job_id", {window.job_id for window in windows})} AND (name, unique_key, app) IN (
        SELECT locked.name, locked.unique_key, locked.app FROM {sql.rows(rows)}
    )"""
