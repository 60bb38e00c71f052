"""Parks the jobs of paused or unserved partitions, so that they hold no permit that another job could use.

A parked job is blocked on its partition's parking semaphore, which has no permits.
"""

from collections.abc import Collection

from stoker.store.flow import permits, semaphore_names
from stoker.store.flow.resolver_context import LockedJob, ResolverContext
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.jobs import partitions
from stoker.store.sql.index_scans import HOLDING_PERMIT_INDEX, scan_distinct_values

_PARKED_UPPER_BOUND = semaphore_names.get_upper_bound(semaphore_names.PARKED_KIND)


def park_unavailable_jobs(context: ResolverContext, semaphores: list[str]) -> None:
    """Park those of the first jobs waiting for `semaphores` that no worker can claim."""
    if not semaphores:
        return
    job_ids_by_semaphore = permits.read_first_waiting_jobs(context, semaphores, permits.get_job_limit(semaphores))
    jobs = context.lock_jobs([job_id for job_ids in job_ids_by_semaphore.values() for job_id in job_ids])
    unavailable_jobs = [
        job
        for job in jobs.values()
        if job.waiting_semaphore in job_ids_by_semaphore and not context.is_available(job.partition)
    ]
    _park_jobs(context, unavailable_jobs)
    for semaphore in semaphores:
        context.pending_semaphores.discard(semaphore)
        context.defer_item(ResolverItem(semaphore=semaphore), delay_seconds=0)


def unpark_available_jobs(context: ResolverContext, semaphores: list[str]) -> None:
    """Send the jobs parked on `semaphores` to their first semaphore, if a worker can now claim them."""
    job_limit = permits.get_job_limit(semaphores)
    job_ids_by_semaphore = permits.read_first_waiting_jobs(context, semaphores, job_limit)
    jobs = context.lock_jobs([job_id for job_ids in job_ids_by_semaphore.values() for job_id in job_ids])
    available_jobs: list[LockedJob] = []
    for semaphore, job_ids in job_ids_by_semaphore.items():
        parked_jobs = [
            jobs[job_id] for job_id in job_ids if job_id in jobs and jobs[job_id].waiting_semaphore == semaphore
        ]
        if parked_jobs and not context.is_available(parked_jobs[0].partition):  # They all share one partition.
            continue
        available_jobs += parked_jobs
        if len(parked_jobs) < len(job_ids):
            context.defer_item(ResolverItem(semaphore=semaphore))
        elif len(job_ids) == job_limit:
            context.defer_item(ResolverItem(semaphore=semaphore), delay_seconds=0)
    permits.send_to_first_semaphore(context, available_jobs)


def scan_partition_availability(context: ResolverContext) -> None:
    """Park and unpark jobs after a queue was paused or resumed, or a worker has started or stopped."""
    parking_semaphores = scan_distinct_values(
        context.transaction,
        "jobs",
        "waiting_semaphore",
        t"state = 'blocked' AND waiting_semaphore < {_PARKED_UPPER_BOUND}",
        after=semaphore_names.PARKED_PREFIX,
    )
    context.pending_semaphores.update(parking_semaphores)
    _park_unavailable_permit_holders(context)


def _park_unavailable_permit_holders(context: ResolverContext) -> None:
    """Park the ready jobs that hold permits, but that no worker can claim."""
    remaining_count = permits.JOBS_PER_STEP
    for partition, _ in partitions.list_partitions(context.transaction, HOLDING_PERMIT_INDEX):
        if context.is_available(partition):
            continue
        in_partition = t"queue = {partition.queue} AND route = {partition.route}"
        rows = context.transaction.query(
            HOLDING_PERMIT_INDEX.build_select(context.transaction.dialect, t"id", remaining_count, in_partition)
        )
        jobs = context.lock_jobs([job_id for (job_id,) in rows])
        _park_jobs(context, [job for job in jobs.values() if job.state == "ready"])
        if len(jobs) < len(rows):
            context.defer_item(ResolverItem(task="availability"))
        remaining_count -= len(jobs)
        if remaining_count <= 0:
            context.defer_item(ResolverItem(task="availability"), delay_seconds=0)
            return


def _park_jobs(context: ResolverContext, jobs: Collection[LockedJob]) -> None:
    context.block_jobs({job.id: semaphore_names.get_parking_semaphore(job.partition) for job in jobs})
    permits.release_permits(context, waiting_ids=[job.id for job in jobs])
