"""The resolver's work queue."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from stoker.store.sql.executor import Transaction
from stoker.store.sql.templates import NOW, ColumnType, Rows

BATCH_SIZE = 2000

# Scans that can take more than one transaction.
type ScanTask = Literal[
    "dependants",  # Update the dependants of a job that has finished.
    "restore",  # Restore the cancelled dependants of a job that was retried.
    "prerequisites",  # Check the prerequisites of a job.
    "semaphores",  # Check every semaphore of a limit or rate.
    "availability",  # Park and unpark jobs, according to which partitions are paused or served.
]


class ResolverItem(NamedTuple):
    """A scan to start or resume or, if `task` is None, a job or semaphore whose state may have changed."""

    job_id: int | None = None
    semaphore: str | None = None
    task: ScanTask | None = None
    last_id: int = 0  # The cursor of a scan over a job's dependants or prerequisites.


# The column for each field of `ResolverItem`, in the same order.
_ITEM_COLUMNS: Mapping[str, ColumnType] = {"job_id": int, "semaphore": str, "task": str, "last_id": int}


class DelayedItem(NamedTuple):
    delay_seconds: float
    item: ResolverItem


class ItemBatch(NamedTuple):
    items: set[ResolverItem]
    has_more: bool


def add_items_for_notifying_jobs(transaction: Transaction, job_ids: list[int]) -> None:
    """Report the end of a run or of a job, for the jobs in `job_ids` that are marked to notify the resolver."""
    transaction.execute(
        t"""INSERT INTO stoker.resolver_queue (due_at, job_id)
        SELECT stoker.now(), id FROM stoker.jobs WHERE {transaction.dialect.in_ids("id", job_ids)}
            AND notify_resolver"""
    )


def add_items(transaction: Transaction, items: Collection[ResolverItem]) -> None:
    """Add `items`, due immediately."""
    transaction.insert("resolver_queue", {"due_at": NOW}, rows=Rows("item", _ITEM_COLUMNS, list(items)))


def add_delayed_items(transaction: Transaction, items: Collection[DelayedItem], now: float) -> None:
    """Add `items`, each due its delay after `now`."""
    rows = [(now + delay_seconds, *item) for delay_seconds, item in items]
    transaction.insert("resolver_queue", rows=Rows("item", {"due_at": float, **_ITEM_COLUMNS}, rows))


def take_due_items(transaction: Transaction, now: float) -> ItemBatch:
    """Remove and return a batch of the items that are due at `now`.

    Half of the batch are the oldest items and half the newest, so that one large backlog does not delay unrelated jobs.
    """
    select_due = (
        t"SELECT id, job_id, semaphore, task, coalesce(last_id, 0) FROM stoker.resolver_queue WHERE due_at <= {now}"
    )
    half_batch_size = BATCH_SIZE // 2
    rows = transaction.query(t"{select_due} ORDER BY due_at LIMIT {half_batch_size:d}")
    has_more = len(rows) == half_batch_size
    if has_more:
        rows += transaction.query(t"{select_due} ORDER BY due_at DESC LIMIT {half_batch_size:d}")
    items_by_id = {
        item_id: ResolverItem(job_id, semaphore, task, last_id) for item_id, job_id, semaphore, task, last_id in rows
    }
    transaction.delete("resolver_queue", ids=items_by_id.keys())
    return ItemBatch(items=set(items_by_id.values()), has_more=has_more)
