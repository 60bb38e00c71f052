"""Cancels, retries and deletes jobs, by id or by filter, in batches that each take one short transaction."""

import time
from collections.abc import Callable, Iterator, Mapping
from itertools import batched
from typing import NamedTuple

from stoker.formatting import pluralize
from stoker.jobs.states import State
from stoker.store.cluster import audit
from stoker.store.errors import RowLocked
from stoker.store.jobs import batch_counts, history
from stoker.store.reporting import job_search
from stoker.store.schedules import run_tracking
from stoker.store.sql.connection import Connection
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.row_locks import try_lock_rows
from stoker.store.sql.templates import NOW, Rows
from stoker.store.store import Store
from stoker.system import clock

BATCH_SIZE = 1000
_COUNT_BATCH_SIZE = 10 * BATCH_SIZE
_SEARCH_TIMEOUT_SECONDS = 0.5
_LOCK_TIMEOUT_SECONDS = 5
_LOCK_RETRY_INTERVAL_SECONDS = 0.02

# Takes the ids of jobs that the caller has locked, and returns how many it changed.
type Operation = Callable[[Transaction, list[int]], int]


class _BatchResult(NamedTuple):
    changed_count: int
    busy_ids: list[int]  # Jobs that were skipped because another transaction has locked them.


def cancel_jobs(transaction: Transaction, job_ids: list[int]) -> int:
    """Cancel the live jobs in `job_ids`, and return their count."""
    has_job_id = transaction.dialect.in_ids("id", job_ids)
    schedule_ids = dict(transaction.query(t"SELECT id, schedule_id FROM stoker.jobs WHERE {has_job_id}"))
    result = history.cancel_jobs(transaction, has_job_id, index_name="PRIMARY")
    schedule_outcomes = [
        run_tracking.ScheduleRunOutcome(schedule_id=schedule_ids[job_id], job_id=job_id, state="cancelled", error=None)
        for job_id in result.cancelled_ids
        if schedule_ids.get(job_id)
    ]
    run_tracking.record_outcomes(transaction, schedule_outcomes)
    return len(result.cancelled_ids) + len(result.cancelling_ids)


def retry_jobs(transaction: Transaction, job_ids: list[int]) -> int:
    """Make the failed, cancelled and scheduled jobs in `job_ids` due now.

    Returns their count, which excludes the dependants that are restored with them.
    """
    sql = transaction.dialect
    finished_rows = transaction.query(
        t"""SELECT id FROM stoker.history {sql.use_index("PRIMARY")}
        WHERE {sql.in_ids("id", job_ids)} AND state || '' <> 'succeeded' ORDER BY id {sql.for_update()}"""
    )
    restored_ids = [job_id for (job_id,) in finished_rows]
    if restored_ids:
        history.restore_from_history(transaction, restored_ids, reset_attempts=True)
    rescheduled_count = transaction.update(
        "jobs", {"run_at": NOW}, ids=set(job_ids).difference(restored_ids), where=t"state || '' = 'scheduled'"
    )
    transaction.notify_workers()
    return len(restored_ids) + rescheduled_count


def delete_jobs(transaction: Transaction, job_ids: list[int]) -> int:
    """Delete the jobs in `job_ids`, except running jobs and prerequisites of live jobs. Returns the deleted count."""
    cancel_jobs(transaction, _select_deletable_waiting_jobs(transaction, job_ids))
    sql = transaction.dialect
    rows = transaction.query(
        t"SELECT id FROM stoker.history h WHERE {sql.in_ids('id', job_ids)} AND {history.HAS_NO_LIVE_DEPENDANT}"
    )
    deleted_ids = [job_id for (job_id,) in rows]
    batch_counts.subtract_history_rows(transaction, deleted_ids)
    history.delete_from_history(transaction, deleted_ids)
    return len(deleted_ids)


def _select_deletable_waiting_jobs(reader: Reader, job_ids: list[int]) -> list[int]:
    """Return the waiting jobs in `job_ids` whose live dependants can all be deleted with them."""
    sql = reader.dialect
    rows = reader.query(t"SELECT id FROM stoker.jobs WHERE {sql.in_ids('id', job_ids)} AND coalesce(worker_id, 0) = 0")
    deletable_ids = {job_id for (job_id,) in rows}
    # A child has a higher id than its parent, so descending order decides each child first.
    parent_ids = sorted(deletable_ids, reverse=True)
    limit = len(parent_ids) + 1  # This many live children must include one that cannot be deleted.
    child_rows_per_parent = reader.query_per_key(
        Rows("parent", {"id": int}, [(parent_id,) for parent_id in parent_ids]),
        ["child_id"],
        lambda parent: (
            t"""SELECT child_id FROM stoker.job_dependencies WHERE parent_id = {parent["id"]}
            AND (SELECT 1 FROM stoker.jobs WHERE id = child_id) IS NOT NULL LIMIT {limit:d}"""
        ),
    )
    for parent_id, child_rows in zip(parent_ids, child_rows_per_parent, strict=True):
        if not deletable_ids.issuperset(child_id for (child_id,) in child_rows):
            deletable_ids.discard(parent_id)
    return list(deletable_ids)


def apply_to_ids(
    store: Store, operation: Operation, job_ids: list[int], states: tuple[State, ...], filters: Mapping[str, object]
) -> int:
    """Apply `operation` to the jobs in `job_ids` that match `states` and `filters`, and return the changed count.

    Raises `RowLocked` if another transaction keeps one of the jobs locked for `_LOCK_TIMEOUT_SECONDS`.
    """
    changed_count = 0
    deadline = clock() + _LOCK_TIMEOUT_SECONDS
    remaining_ids = job_ids
    while remaining_ids:
        result = _apply_to_unlocked(store.connection, operation, remaining_ids, states, filters)
        changed_count += result.changed_count
        remaining_ids = result.busy_ids
        if not remaining_ids:
            break
        if clock() > deadline:
            raise RowLocked(
                f"job {min(remaining_ids)} is locked by another transaction, so it and {len(remaining_ids) - 1:,} "
                "other locked jobs were not changed. Try again once that transaction has ended."
            )
        time.sleep(_LOCK_RETRY_INTERVAL_SECONDS)
    return changed_count


def apply_in_batches(
    store: Store, operation: Operation, states: tuple[State, ...], filters: Mapping[str, object]
) -> Iterator[int]:
    """Apply `operation` to all jobs that match `states` and `filters`, and yield the changed count of each batch.

    The scan runs from the newest job to the oldest, so it excludes jobs that are enqueued meanwhile. Jobs that another
    transaction has locked are retried at the end.
    """
    cursor: int | None = job_search.MAX_JOB_ID
    busy_ids: list[int] = []
    while cursor:
        with store.connection.read_snapshot() as reader:
            job_ids, cursor = job_search.find_job_ids(
                reader, states, filters, BATCH_SIZE, cursor, timeout=_SEARCH_TIMEOUT_SECONDS
            )
        if job_ids:
            result = _apply_to_unlocked(store.connection, operation, job_ids, states, filters)
            busy_ids += result.busy_ids
            yield result.changed_count
    for batch in batched(busy_ids, BATCH_SIZE, strict=False):
        yield apply_to_ids(store, operation, list(batch), states, filters)


def _apply_to_unlocked(
    connection: Connection,
    operation: Operation,
    job_ids: list[int],
    states: tuple[State, ...],
    filters: Mapping[str, object],
) -> _BatchResult:
    def lock_and_apply(transaction: Transaction) -> _BatchResult:
        live_locks = try_lock_rows(transaction, "jobs", job_ids)
        finished_ids = set(job_ids).difference(live_locks.acquired, live_locks.busy)
        history_locks = try_lock_rows(transaction, "history", finished_ids)
        # The filters are tested again, as a job may have started or finished since the search.
        locked_ids = [*live_locks.acquired, *history_locks.acquired]
        matching_ids = job_search.select_matching(transaction, locked_ids, states, filters)
        changed_count = operation(transaction, matching_ids) if matching_ids else 0
        return _BatchResult(changed_count=changed_count, busy_ids=[*live_locks.busy, *history_locks.busy])

    return connection.run_transaction(lock_and_apply)


def count_matching(
    store: Store, states: tuple[State, ...], filters: Mapping[str, object], timeout_seconds: float
) -> tuple[int, bool]:
    """Return the number of matching jobs, and whether the count finished within `timeout_seconds`."""
    job_count = 0
    deadline = clock() + timeout_seconds
    cursor: int | None = job_search.MAX_JOB_ID
    with store.connection.read_snapshot() as reader:
        while cursor:
            remaining_seconds = deadline - clock()
            if remaining_seconds <= 0:
                break
            job_ids, cursor = job_search.find_job_ids(
                reader, states, filters, _COUNT_BATCH_SIZE, cursor, timeout=remaining_seconds
            )
            job_count += len(job_ids)
    return job_count, cursor is None


def add_auditing(operation: Operation, action: str, subject: str) -> Operation:
    """Wrap `operation` so that all of its batches update a single audit entry.

    Calls from application code, which have no actor, are not audited, because they can be very frequent.
    """
    if not audit.current_actor.get(None):
        return operation
    entry_id = 0
    total_count = 0

    def apply_and_audit(transaction: Transaction, job_ids: list[int]) -> int:
        nonlocal entry_id, total_count
        changed_count = operation(transaction, job_ids)
        if changed_count:
            current_entry_id = entry_id or audit.add_entry(transaction, action, subject)
            audit.update_entry(transaction, current_entry_id, pluralize(total_count + changed_count, "job"))
            # These change after the transaction's last statement, so that a retry after a deadlock sees the old values.
            entry_id = current_entry_id
            total_count += changed_count
        return changed_count

    return apply_and_audit
