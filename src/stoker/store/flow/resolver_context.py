"""The state and job operations that the steps of one resolver round share."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from stoker.jobs.limits import decode_semaphores, get_key_semaphore_name
from stoker.jobs.transitions import ReasonCode
from stoker.store.flow.resolver_queue import DelayedItem, ResolverItem
from stoker.store.jobs import partitions
from stoker.store.jobs.history import FinalState, move_to_history
from stoker.store.models import QueuePartition
from stoker.store.sql.executor import Transaction, read_database_time
from stoker.store.sql.templates import Rows

_LOCK_RETRY_DELAY_SECONDS = 0.1


class LockedJob(NamedTuple):
    """A live job whose row the current round has locked."""

    id: int
    partition: QueuePartition
    state: str
    waiting_semaphore: str | None
    unique_key: str | None
    semaphores: str | None  # The stored JSON of its limit and rate, or None if the job is not managed.
    notify_resolver: bool
    claim_number: int
    attempt: int
    lost_count: int
    created_at: float
    expires_at: float | None

    @property
    def is_before_first_semaphore(self) -> bool:
        """Whether the job is due, but has not started to acquire the permits for its next run."""
        return self.state == "blocked" and self.waiting_semaphore is None and self.semaphores is not None

    @property
    def key_semaphore(self) -> str | None:
        if self.unique_key is None:
            return None
        return get_key_semaphore_name(self.partition.name, self.partition.app, self.unique_key)

    def get_next_semaphore(self, acquired_semaphore: str | None) -> str | None:
        """Return the semaphore that follows `acquired_semaphore`, or None if that was the last.

        The unique key's semaphore comes first, then the stored semaphores. If `acquired_semaphore` is not among them,
        the result is the first.
        """
        names = [semaphore.name for semaphore in decode_semaphores(self.semaphores)]
        if key_semaphore := self.key_semaphore:
            names.insert(0, key_semaphore)
        next_index = names.index(acquired_semaphore) + 1 if acquired_semaphore in names else 0
        return names[next_index] if next_index < len(names) else None


class JobLocks(NamedTuple):
    jobs: dict[int, LockedJob]
    finished_ids: set[int]  # The requested ids that have no live job.


class ResolverContext:
    """One round's transaction, and the work that the round has found but not yet done."""

    def __init__(self, transaction: Transaction, is_served: Callable[[QueuePartition], bool]) -> None:
        self.transaction = transaction
        self.now = read_database_time(transaction)
        self.pending_semaphores: set[str] = set()  # Semaphores that may be able to grant a permit.
        self.deferred_items: set[DelayedItem] = set()
        self.has_unblocked_jobs = False
        self._is_served = is_served
        self._paused_queues: set[str] | None = None

    def is_available(self, partition: QueuePartition) -> bool:
        """Return whether a worker would claim a ready job of `partition`."""
        if self._paused_queues is None:
            self._paused_queues = partitions.select_paused_queues(self.transaction)
        return partition.queue not in self._paused_queues and self._is_served(partition)

    def defer_item(self, item: ResolverItem, delay_seconds: float = _LOCK_RETRY_DELAY_SECONDS) -> None:
        """Leave `item` for a later round. The default delay is for a row that another transaction has locked."""
        self.deferred_items.add(DelayedItem(delay_seconds, item))

    def lock_jobs(self, job_ids: Collection[int]) -> dict[int, LockedJob]:
        """Lock the live jobs in `job_ids`, skipping those that another transaction has locked."""
        if not job_ids:
            return {}
        sql = self.transaction.dialect
        rows = self.transaction.query(
            t"""SELECT id, queue, name, app, rejected_by, state, waiting_semaphore, unique_key, semaphores,
                notify_resolver, claim_number, attempt, lost_count, created_at, expires_at
            FROM stoker.jobs {sql.use_index("PRIMARY")}
            WHERE {sql.in_ids("id", job_ids)} {sql.for_update(skip_locked=True)}"""
        )
        return {
            job_id: LockedJob(
                id=job_id,
                partition=QueuePartition(queue, name, app, rejected_by),
                state=state,
                waiting_semaphore=waiting_semaphore,
                unique_key=unique_key,
                semaphores=semaphores,
                notify_resolver=bool(notify_resolver),
                claim_number=claim_number,
                attempt=attempt,
                lost_count=lost_count,
                created_at=created_at,
                expires_at=expires_at,
            )
            for (
                job_id,
                queue,
                name,
                app,
                rejected_by,
                state,
                waiting_semaphore,
                unique_key,
                semaphores,
                notify_resolver,
                claim_number,
                attempt,
                lost_count,
                created_at,
                expires_at,
            ) in rows
        }

    def lock_or_defer_jobs(self, job_ids: set[int]) -> JobLocks:
        """Lock the live jobs in `job_ids`, and defer those that another transaction has locked."""
        jobs = self.lock_jobs(job_ids)
        missing_ids = job_ids - jobs.keys()
        if missing_ids:
            sql = self.transaction.dialect
            rows = self.transaction.query(t"SELECT id FROM stoker.jobs WHERE {sql.in_ids('id', missing_ids)}")
            for (job_id,) in rows:
                self.defer_item(ResolverItem(job_id=job_id))
                missing_ids.remove(job_id)
        return JobLocks(jobs=jobs, finished_ids=missing_ids)

    def cancel_jobs(
        self, jobs: dict[int, LockedJob], reasons_by_job: Mapping[int, str], reason_code: ReasonCode
    ) -> None:
        """Cancel the jobs in `reasons_by_job` that are not running, and remove them from `jobs`."""
        final_states = []
        for job_id, reason in reasons_by_job.items():
            job = jobs.get(job_id)
            if job is None or job.state == "running":
                continue
            del jobs[job_id]
            final_states.append(
                FinalState(
                    job_id=job_id,
                    state="cancelled",
                    attempt=job.attempt,
                    lost_count=job.lost_count,
                    reason=reason,
                    reason_code=reason_code,
                )
            )
        move_to_history(self.transaction, final_states)

    def advance_jobs(self, next_semaphores: Mapping[int, str | None]) -> None:
        """Make each job wait for its next semaphore, or make it ready if that is None."""
        if ready_ids := [job_id for job_id, semaphore in next_semaphores.items() if semaphore is None]:
            self.transaction.unblock_jobs(ready_ids)
            self.has_unblocked_jobs = True
        semaphores_by_job = {
            job_id: semaphore for job_id, semaphore in next_semaphores.items() if semaphore is not None
        }
        self.block_jobs(semaphores_by_job)
        self.pending_semaphores.update(semaphores_by_job.values())

    def block_jobs(self, semaphores_by_job: Mapping[int, str]) -> None:
        """Make each job wait for its semaphore."""
        self.transaction.update_from_rows(
            "jobs",
            {"state": "blocked", "waiting_semaphore": t"blocked_job.semaphore"},
            rows=Rows("blocked_job", {"id": int, "semaphore": str}, list(semaphores_by_job.items())),
            key={"id": "id"},
        )
