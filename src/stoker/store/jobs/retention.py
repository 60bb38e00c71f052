"""Deletes rows that are past their retention period, one batch at a time."""

from string.templatelib import Template

from stoker.jobs.states import State
from stoker.store.jobs import batch_counts, history
from stoker.store.models import NO_JOB_ID
from stoker.store.sql.dialect import qualify
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.index_scans import INDEXES_BY_STATE, scan_distinct_values
from stoker.store.sql.row_locks import try_lock_rows
from stoker.store.sql.templates import TRUE, Rows, trusted
from stoker.store.store import Store

_PRUNE_BATCH_SIZE = 1000
_DAY_SECONDS = 86400
_ACTIVITY_RETENTION_SECONDS = 31 * _DAY_SECONDS
_AUDIT_RETENTION_SECONDS = 365 * _DAY_SECONDS
# A stored alert suppresses its own repetition, so it is kept this much longer than a failed job.
_MAX_ALERT_REPEAT_INTERVAL_SECONDS = _DAY_SECONDS


def prune_expired_rows(store: Store) -> bool:
    """Delete one batch of expired rows from each table, and return whether more may remain.

    Apps that share a database share its history, so the longest of their retention periods applies.
    """
    # The search can skip over many rows, so it runs in a snapshot that holds no lock.
    with store.connection.read_snapshot() as reader:
        ((now, success_cutoff, failure_cutoff),) = reader.query(
            t"""SELECT stoker.now(), stoker.now() - max(keep_succeeded), stoker.now() - max(keep_failed)
            FROM stoker.app_revisions WHERE is_live"""
        )
        if success_cutoff is None:
            return False
        job_ids = [
            *_select_expired_jobs(reader, "succeeded", success_cutoff),
            *_select_expired_jobs(reader, "failed", failure_cutoff),
            *_select_expired_jobs(reader, "cancelled", failure_cutoff),
        ]
    alert_cutoff = failure_cutoff - _MAX_ALERT_REPEAT_INTERVAL_SECONDS
    is_alert_idle = t"pending_count = 0 AND due_at < stoker.now()"
    activity_cutoff_minute = int(now - _ACTIVITY_RETENTION_SECONDS) // 60
    with store.connection.transaction() as transaction:
        history.delete_key_windows(transaction, [NO_JOB_ID])  # Left by enqueues that were rolled back.
        deleted_counts = [
            _delete_expired_jobs(transaction, job_ids, cutoff=max(success_cutoff, failure_cutoff)),
            batch_counts.prune_counts(transaction, cutoff=min(success_cutoff, failure_cutoff)),
            _delete_oldest_rows(transaction, "schedule_skips", column="recorded_at", cutoff=failure_cutoff),
            _delete_oldest_rows(transaction, "alerts", column="raised_at", cutoff=alert_cutoff, where=is_alert_idle),
            _delete_oldest_rows(transaction, "activity", column="minute", cutoff=activity_cutoff_minute),
            _delete_oldest_rows(transaction, "audit", column="at", cutoff=now - _AUDIT_RETENTION_SECONDS),
        ]
    return max(deleted_counts) >= _PRUNE_BATCH_SIZE


def _select_expired_jobs(reader: Reader, state: State, cutoff: float) -> list[int]:
    """Return a batch of jobs in `state` that finished before `cutoff`, and have no open key window or live dependant.

    Each job name is queried separately, because the index is ordered by `finished_at` only within one name.
    """
    (index,) = INDEXES_BY_STATE[state]
    has_state = trusted(index.predicate)
    index_hint = reader.dialect.use_index(index.name)
    names = scan_distinct_values(reader, "history", "name", has_state)
    old_rows_per_name = reader.query_per_key(
        Rows("job", {"name": str}, [(name,) for name in names]),
        ["is_old"],
        lambda job: (
            t"""SELECT 1 AS is_old FROM stoker.history {index_hint}
            WHERE {has_state} AND name = {job["name"]} AND finished_at < {cutoff} ORDER BY finished_at LIMIT 1"""
        ),
    )
    job_ids: list[int] = []
    for name, old_rows in zip(names, old_rows_per_name, strict=True):
        if not old_rows:
            continue
        if len(job_ids) == _PRUNE_BATCH_SIZE:
            break
        rows = reader.query(
            t"""SELECT id FROM stoker.history h {index_hint}
            WHERE {has_state} AND name = {name} AND finished_at < {cutoff}
                AND finished_at + coalesce(key_window, 0) <= stoker.now() AND {history.HAS_NO_LIVE_DEPENDANT}
            ORDER BY finished_at LIMIT {_PRUNE_BATCH_SIZE - len(job_ids):d}"""
        )
        job_ids += [job_id for (job_id,) in rows]
    return job_ids


def _delete_expired_jobs(transaction: Transaction, job_ids: list[int], *, cutoff: float) -> int:
    is_locked = transaction.dialect.in_ids("id", try_lock_rows(transaction, "history", job_ids).acquired)
    # The age is tested again, as a job may have been retried and have finished again since the search.
    rows = transaction.query(t"SELECT id FROM stoker.history WHERE {is_locked} AND finished_at + 0 < {cutoff}")
    history.delete_from_history(transaction, [job_id for (job_id,) in rows])
    return len(rows)


def _delete_oldest_rows(
    transaction: Transaction, table: str, *, column: str, cutoff: float, where: Template = TRUE
) -> int:
    """Delete a batch of the rows that meet `where` and whose `column` is below `cutoff`. Returns the row count."""
    column_name = trusted(column)
    ((upper_bound,),) = transaction.query(
        t"""SELECT max({column_name}) FROM (
            SELECT {column_name} FROM {qualify(table)} WHERE {column_name} < {cutoff} AND {where}
            ORDER BY 1 LIMIT {_PRUNE_BATCH_SIZE:d}
        ) AS oldest"""
    )
    if upper_bound is None:
        return 0
    return transaction.delete(table, where=t"{where} AND {column_name} <= {upper_bound}")
