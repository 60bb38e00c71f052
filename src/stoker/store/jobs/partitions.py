"""Lists queue partitions (the jobs of one queue that the same workers can run), and pauses queues."""

from stoker.store.cluster import audit
from stoker.store.flow import resolver_queue
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.models import QueuePartition
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.index_scans import AWAITING_PERMIT_INDEX, READY_INDEX, PartialIndex, scan_partitions
from stoker.store.store import Store


def list_partitions(reader: Reader, index: PartialIndex = READY_INDEX) -> list[tuple[QueuePartition, float]]:
    """Return each partition that has a job in `index`, and how many seconds its first such job has waited."""
    return [
        (QueuePartition.from_route(queue, route), wait_seconds)
        for queue, route, wait_seconds in scan_partitions(reader, index)
    ]


def list_waiting_partitions(store: Store) -> list[tuple[QueuePartition, float]]:
    """Return the partitions whose jobs wait for a permit, then those with ready jobs, each with its wait in seconds."""
    return [*list_partitions(store.connection, AWAITING_PERMIT_INDEX), *list_partitions(store.connection, READY_INDEX)]


def read_paused_queues(store: Store) -> set[str]:
    return select_paused_queues(store.connection)


def select_paused_queues(reader: Reader) -> set[str]:
    return {name for (name,) in reader.query(t"SELECT name FROM stoker.paused_queues")}


def set_queue_paused(store: Store, queue: str, paused: bool) -> None:
    """Pause or resume `queue`, and have the resolver park or unpark its jobs."""

    def write_pause(transaction: Transaction) -> None:
        if paused:
            transaction.upsert("paused_queues", {"name": queue}, key=["name"])
        else:
            transaction.delete("paused_queues", where=t"name = {queue}")
        resolver_queue.add_items(transaction, [ResolverItem(task="availability")])
        transaction.notify_workers()
        audit.add_entry(transaction, "pause" if paused else "resume", f"queue {queue}")

    store.connection.run_transaction(write_pause)
