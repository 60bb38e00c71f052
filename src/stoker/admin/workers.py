"""Lists the workers of a database, and the backlogs of jobs that wait for them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from stoker.durations import to_datetime
from stoker.store.cluster import leases
from stoker.store.cluster.leases import Lease
from stoker.store.jobs import partitions
from stoker.store.reporting import job_counts
from stoker.store.store import Store

type WorkerState = Literal["active", "stopping", "silent"]


class Backlog(Struct, frozen=True):
    """The due jobs of one name and app in one queue.

    Attributes:
        queue: The queue's name.
        name: The job's name.
        jobs: The number of ready jobs.
        estimated: Whether `jobs` and `blocked` are estimates.
        waited: How long the oldest of the jobs has been due, in seconds.
        served: Whether a live worker declares the job, serves its queue and accepts its arguments.
        paused: Whether the queue is paused.
        blocked: The number of jobs that wait for a key, a limit or a rate, or for a worker to grant one.
        app: The app that owns the jobs, or None if they have no owner yet.
        is_rejected: Whether the jobs' arguments did not fit the signature in some worker.
    """

    queue: str
    name: str
    jobs: int
    estimated: bool
    waited: float
    served: bool
    paused: bool
    blocked: int
    app: str | None
    is_rejected: bool


class WorkerRecord(Struct, frozen=True):
    """A snapshot of a worker process.

    Attributes:
        id: The worker's id. It is a string, because JavaScript would round the number.
        app: The app that the worker runs.
        host: The host name of the worker's machine.
        pid: The worker's process id.
        state: "active", "stopping", or "silent" if its lease has expired or been revoked.
        running: The number of jobs that the worker has claimed.
        concurrency: The maximum number of jobs that the worker runs at once.
        queues: The queues that the worker serves, or None if it serves all.
        started_at: When the worker acquired its lease.
        seen_ago: The time since the worker's last heartbeat, in seconds.
        health_error: An error that keeps recurring in the worker, or None.
    """

    id: str
    app: str
    host: str
    pid: int
    state: WorkerState
    running: int
    concurrency: int
    queues: list[str] | None
    started_at: datetime
    seen_ago: float
    health_error: str | None


def list_backlogs(store: Store) -> list[Backlog]:
    live_capabilities = [lease.info.capabilities for lease in leases.list_leases(store) if lease.is_live]
    paused_queues = partitions.read_paused_queues(store)
    return [
        Backlog(
            queue=counts.partition.queue,
            name=counts.partition.name,
            jobs=counts.ready_count,
            estimated=counts.is_estimate,
            waited=counts.max_wait_seconds,
            served=any(capabilities.can_run(counts.partition) for capabilities in live_capabilities),
            paused=counts.partition.queue in paused_queues,
            blocked=counts.blocked_count,
            app=counts.partition.app or None,
            is_rejected=counts.partition.rejected_by is not None,
        )
        for counts in job_counts.count_partitions(store)
    ]


def list_workers(store: Store) -> list[WorkerRecord]:
    running_counts = job_counts.count_running(store)
    return [
        WorkerRecord(
            id=str(lease.id),
            app=lease.info.capabilities.app,
            host=lease.info.host,
            pid=lease.info.pid,
            state=_get_worker_state(lease),
            running=running_counts.get(lease.id, 0),
            concurrency=lease.info.concurrency,
            queues=sorted(lease.info.capabilities.queues) if lease.info.capabilities.queues else None,
            started_at=to_datetime(lease.started_at),
            seen_ago=max(lease.heartbeat_age_seconds, 0),
            health_error=lease.health_error,
        )
        for lease in leases.list_leases(store)
    ]


def _get_worker_state(lease: Lease) -> WorkerState:
    if not lease.is_live:
        return "silent"
    return "stopping" if lease.is_stopping else "active"
