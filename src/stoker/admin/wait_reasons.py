"""Explains why a job has not started."""

from stoker.formatting import format_duration
from stoker.store.cluster import leases
from stoker.store.jobs import partitions
from stoker.store.models import QueuePartition, WorkerCapabilities
from stoker.store.reporting import job_counts, job_records
from stoker.store.reporting.job_records import JobRecord
from stoker.store.store import Store


def explain_wait(store: Store, job: JobRecord, prerequisites: list[JobRecord]) -> str | None:
    """Return why a scheduled, blocked or ready job is waiting, or None for a job in any other state."""
    if job.state == "scheduled":
        delay = format_duration(max(job.run_at.timestamp() - store.read_time(), 0))
        if job.errors and job.attempt:  # A manual retry resets `attempt`, and keeps the errors.
            return f"attempt {job.attempt} failed, and the next is due in {delay}"
        return f"it is due in {delay}"
    if job.state not in ("blocked", "ready"):
        return None
    unfinished_prerequisites = [prerequisite for prerequisite in prerequisites if not prerequisite.finished_at]
    if job.state == "blocked" and unfinished_prerequisites:
        return _explain_prerequisites(unfinished_prerequisites)

    partition = job_records.read_partition(store, job.id)
    if partition is None:  # The job has finished since it was read.
        return None
    if job.queue in partitions.read_paused_queues(store):
        return f'its queue "{job.queue}" is paused'
    active_leases = [lease for lease in leases.list_leases(store) if lease.is_live and not lease.is_stopping]
    if not active_leases:
        return "no worker is running"
    eligible_leases = [lease for lease in active_leases if lease.info.capabilities.can_run(partition)]
    if not eligible_leases:
        return _explain_unserved(partition, [lease.info.capabilities for lease in active_leases])
    if job.state == "blocked":
        return job.reason
    running_counts = job_counts.count_running(store)
    if all(running_counts.get(lease.id, 0) >= lease.info.concurrency for lease in eligible_leases):
        return "every worker that can run it is busy"
    return "it is queued for the next free worker"


def _explain_prerequisites(unfinished_prerequisites: list[JobRecord]) -> str:
    prerequisite = unfinished_prerequisites[0]
    explanation = f'it waits for job {prerequisite.id} "{prerequisite.name}", which is {prerequisite.state}'
    if len(unfinished_prerequisites) > 1:
        explanation += ", and others"
    return explanation


def _explain_unserved(partition: QueuePartition, workers: list[WorkerCapabilities]) -> str:
    """Return why none of `workers` can run the jobs of `partition`."""
    workers_with_code = [worker for worker in workers if worker.has_code(partition)]
    if any(not worker.has_rejected(partition) for worker in workers_with_code):
        return f'no worker that has its code serves the queue "{partition.queue}"'
    if workers_with_code:
        return "its arguments do not fit the signature that the running workers have, so it waits for other code"
    if any(partition.name in worker.names for worker in workers):
        return f'no worker of its app "{partition.app}" is running with a job called "{partition.name}"'
    return f'no running worker has a job called "{partition.name}"'
