"""Keeps exact job counts for each batch.

Finished jobs are counted separately from history, because history is pruned. Writers append deltas, so that they share
no row, and the cleaner merges the deltas into totals.
"""

from collections import Counter

from stoker.jobs.states import STATES, State
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.index_scans import LIVE_STATE, scan_distinct_values
from stoker.store.sql.templates import NOW, Rows
from stoker.store.store import Store

_MERGE_BATCH_SIZE = 5000
_PRUNE_BATCH_SIZE = 1000


def add_history_rows(transaction: Transaction, job_ids: list[int]) -> None:
    """Count jobs that have just been inserted into history."""
    _insert_history_deltas(transaction, job_ids, sign=1)


def subtract_history_rows(transaction: Transaction, job_ids: list[int]) -> None:
    """Stop counting jobs that are about to be removed from history."""
    _insert_history_deltas(transaction, job_ids, sign=-1)


def _insert_history_deltas(transaction: Transaction, job_ids: list[int], *, sign: int) -> None:
    sql = transaction.dialect
    transaction.execute(
        t"""INSERT INTO stoker.batch_deltas (batch, state, job_count)
        SELECT batch || '', state || '', {sign:d} * count(*) FROM stoker.history
        WHERE {sql.in_ids("id", job_ids)} AND batch || '' IS NOT NULL GROUP BY 1, 2"""
    )


def add_discarded_successes(transaction: Transaction, job_ids: list[int]) -> None:
    """Count live jobs that are about to succeed without a row in history."""
    sql = transaction.dialect
    transaction.execute(
        t"""INSERT INTO stoker.batch_deltas (batch, state, job_count)
        SELECT batch || '', 'succeeded', count(*) FROM stoker.jobs
        WHERE {sql.in_ids("id", job_ids)} AND batch || '' IS NOT NULL GROUP BY 1"""
    )


def read_counts(store: Store, names: list[str]) -> dict[str, dict[State, int]]:
    """Return the job count for each state of each batch in `names`."""
    return _select_counts(store.connection, names)


def _select_counts(reader: Reader, names: list[str]) -> dict[str, dict[State, int]]:
    in_batches = reader.dialect.in_texts("batch", names)
    # A single statement counts a job exactly once, even if the job finishes concurrently.
    rows = reader.query(
        t"""SELECT batch, {LIVE_STATE}, count(*) FROM stoker.jobs WHERE {in_batches} AND batch IS NOT NULL GROUP BY 1, 2
        UNION ALL SELECT batch, state, sum(job_count) FROM stoker.batch_deltas WHERE {in_batches} GROUP BY 1, 2
        UNION ALL SELECT batch, state, job_count FROM stoker.batch_counts WHERE {in_batches}"""
    )
    counts = {name: dict.fromkeys(STATES, 0) for name in names}
    for name, state, job_count in rows:
        counts[name][state] += int(job_count)
    return counts


def read_page(store: Store, after: str, limit: int) -> dict[str, dict[State, int]]:
    """Return the counts of up to `limit` batches whose names follow `after`, omitting those with only deleted jobs."""
    page: dict[str, dict[State, int]] = {}
    with store.connection.read_snapshot() as reader:
        while len(page) < limit:
            names = _select_batch_names(reader, after, limit - len(page))
            if not names:
                break
            page |= {name: counts for name, counts in _select_counts(reader, names).items() if any(counts.values())}
            after = names[-1]
    return page


def _select_batch_names(reader: Reader, after: str, limit: int) -> list[str]:
    names: set[str] = set()
    for table in ("jobs", "batch_deltas", "batch_counts"):
        names.update(scan_distinct_values(reader, table, "batch", t"batch IS NOT NULL", after=after, limit=limit))
    return sorted(names)[:limit]


def merge_deltas(store: Store) -> bool:
    """Merge the oldest deltas into the totals, and return whether more may remain."""
    with store.connection.transaction() as transaction:
        rows = transaction.query(
            t"""SELECT id, batch, state, job_count FROM stoker.batch_deltas
            ORDER BY id LIMIT {_MERGE_BATCH_SIZE:d} {transaction.dialect.for_update(skip_locked=True)}"""
        )
        if not rows:
            return False
        delta_ids = []
        totals: Counter[tuple[str, str]] = Counter()
        for delta_id, batch, state, job_count in rows:
            delta_ids.append(delta_id)
            totals[batch, state] += job_count
        transaction.delete("batch_deltas", ids=delta_ids)
        # The rows are sorted so that concurrent merges lock them in the same order, and cannot deadlock.
        total_rows = [(batch, state, job_count) for (batch, state), job_count in sorted(totals.items())]
        transaction.upsert(
            "batch_counts",
            {"updated_at": NOW},
            rows=Rows("total", {"batch": str, "state": str, "job_count": int}, total_rows),
            key=["batch", "state"],
            assignments={
                "job_count": t"stoker.batch_counts.job_count + excluded.job_count",
                "updated_at": t"excluded.updated_at",
            },
        )
    return len(rows) == _MERGE_BATCH_SIZE


def prune_counts(transaction: Transaction, cutoff: float) -> int:
    """Delete the totals of batches that have no jobs and no update since `cutoff`. Returns the matched row count."""
    rows = transaction.query(
        t"""SELECT batch FROM stoker.batch_counts c WHERE updated_at < {cutoff}
            AND (SELECT max(updated_at) FROM stoker.batch_counts WHERE batch = c.batch) < {cutoff}
            AND (SELECT 1 FROM stoker.jobs WHERE batch = c.batch LIMIT 1) IS NULL
            AND (SELECT 1 FROM stoker.history WHERE batch = c.batch LIMIT 1) IS NULL
            AND (SELECT 1 FROM stoker.batch_deltas WHERE batch = c.batch LIMIT 1) IS NULL
        ORDER BY updated_at LIMIT {_PRUNE_BATCH_SIZE:d}"""
    )
    if names := [name for (name,) in rows]:
        transaction.delete("batch_counts", where=transaction.dialect.in_texts("batch", names))
    return len(rows)
