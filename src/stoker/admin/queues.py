"""`app.queues`: listing, pausing and resuming queues."""

import builtins
from collections.abc import Callable

from msgspec import Struct

from stoker.admin.workers import list_backlogs
from stoker.client.async_variants import make_async
from stoker.jobs.definition import check_name
from stoker.store.cluster import leases
from stoker.store.jobs import catalog, partitions
from stoker.store.store import Store


class QueueRecord(Struct, frozen=True):
    """A snapshot of a queue.

    Attributes:
        name: The queue's name.
        paused: Whether the queue is paused.
        ready: The number of jobs that wait for a worker.
        estimated: Whether `ready` and `blocked` are estimates, because the queue is too long to count.
        waited: How long the oldest job counted in `ready` or `blocked` has been due, in seconds.
        workers: The number of live workers that serve the queue.
        blocked: The number of jobs that are due, and wait for a key, a limit or a rate.
    """

    name: str
    paused: bool
    ready: int
    estimated: bool
    waited: float
    workers: int
    blocked: int


class Queues:
    """Lists, pauses and resumes queues. Available as `app.queues`.

    Each method has an async variant with the prefix `a`, such as `apause`.
    """

    def __init__(self, store: Callable[[], Store]) -> None:
        self._get_store = store

    def list(self) -> builtins.list[QueueRecord]:
        """List the queues that a job is declared for, that are paused, or that have due jobs.

        Returns:
            The queues, ordered by name.
        """
        store = self._get_store()
        paused_names = partitions.read_paused_queues(store)
        backlogs = list_backlogs(store)
        queues_per_worker = [lease.info.capabilities.queues for lease in leases.list_leases(store) if lease.is_live]
        declared_names = {entry.queue for entry in catalog.list_entries(store)}
        records = []
        for name in sorted(paused_names | declared_names | {backlog.queue for backlog in backlogs}):
            queue_backlogs = [backlog for backlog in backlogs if backlog.queue == name]
            records.append(
                QueueRecord(
                    name=name,
                    paused=name in paused_names,
                    ready=sum(backlog.jobs for backlog in queue_backlogs),
                    estimated=any(backlog.estimated for backlog in queue_backlogs),
                    waited=max((backlog.waited for backlog in queue_backlogs), default=0),
                    workers=sum(queues is None or name in queues for queues in queues_per_worker),
                    blocked=sum(backlog.blocked for backlog in queue_backlogs),
                )
            )
        return records

    def pause(self, name: str) -> None:
        """Stop all workers from claiming jobs from a queue. Running jobs continue, and enqueues still work.

        Args:
            name: The queue's name. The queue does not have to exist yet.

        Raises:
            ConfigurationError: `name` is not a valid queue name.
        """
        self._set_paused(name, is_paused=True)

    def resume(self, name: str) -> None:
        """Let workers claim jobs from a paused queue again.

        Args:
            name: The queue's name.

        Raises:
            ConfigurationError: `name` is not a valid queue name.
        """
        self._set_paused(name, is_paused=False)

    alist = make_async(list)
    apause = make_async(pause)
    aresume = make_async(resume)

    def _set_paused(self, name: str, *, is_paused: bool) -> None:
        check_name(name, "queue")
        partitions.set_queue_paused(self._get_store(), name, is_paused)
