"""Handles jobs whose arguments a worker's signature has rejected. They wait for a worker that accepts them."""

from collections.abc import Callable, Iterator

from stoker.store.flow import resolver_queue
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.jobs import partitions
from stoker.store.models import QueuePartition
from stoker.store.sql.executor import Transaction
from stoker.store.sql.index_scans import REJECTED_INDEX
from stoker.store.store import Store

_EXPIRE_BATCH_SIZE = 1000
_SCAN_BATCH_SIZE = 200  # Small, because the arguments of each job can take 1 MiB.


def expire_rejections(store: Store, is_served: Callable[[QueuePartition], bool], timeout: float) -> bool:
    """Let any worker claim the rejected jobs that no live worker has accepted for `timeout` seconds.

    The next rejection fails such a job. Returns whether more such jobs may remain.
    """
    for partition, _ in partitions.list_partitions(store.connection, REJECTED_INDEX):
        if is_served(partition):
            continue
        with store.connection.transaction() as transaction:
            expired_count = _expire_batch(transaction, partition, timeout)
        if expired_count == _EXPIRE_BATCH_SIZE:
            return True
    return False


def _expire_batch(transaction: Transaction, partition: QueuePartition, timeout: float) -> int:
    sql = transaction.dialect
    is_expired = t"""queue = {partition.queue} AND route = {partition.route}
        AND rejected_at <= stoker.now() - {timeout} AND run_at + {timeout} <= stoker.now() AND worker_id IS NULL"""
    select_expired = REJECTED_INDEX.build_select(sql, t"id, state", _EXPIRE_BATCH_SIZE, is_expired)
    rows = transaction.query(t"{select_expired} {sql.for_update(skip_locked=True)}")
    if rows:
        # `rejected_at` stays set, which marks the job as having waited for a signature.
        transaction.update("jobs", {"rejected_by": None, "waiting_semaphore": None}, ids=[job_id for job_id, _ in rows])
        items = [ResolverItem(job_id=job_id) for job_id, state in rows if state == "blocked"]
        resolver_queue.add_items(transaction, items)
        transaction.notify_workers()
    return len(rows)


def scan_waiting_arguments(store: Store, apps: list[str]) -> Iterator[tuple[int, str, str]]:
    """Yield the id, name and JSON arguments of each unfinished job of `apps`."""
    has_app = store.connection.dialect.in_texts("app || ''", apps)
    last_id = 0
    while rows := store.connection.query(
        t"""SELECT id, name, args FROM stoker.jobs WHERE id > {last_id} AND {has_app}
        ORDER BY id LIMIT {_SCAN_BATCH_SIZE:d}"""
    ):
        yield from rows
        last_id, _, _ = rows[-1]
