"""Runs resolver rounds. Each round is one transaction that processes a bounded number of rows."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from stoker.jobs.limits import Capacity, get_rule_id
from stoker.jobs.transitions import EXPIRED_REASON
from stoker.store.flow import dependencies, parking, permits, resolver_queue, semaphore_names
from stoker.store.flow.permits import RunStart
from stoker.store.flow.resolver_context import ResolverContext
from stoker.store.flow.resolver_queue import ResolverItem, ScanTask
from stoker.store.jobs import history
from stoker.store.models import QueuePartition
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.index_scans import scan_distinct_values
from stoker.store.store import Store

_SELECT_LOCK_ROW = t"SELECT 1 FROM stoker.resolver_lock"
_SEMAPHORES_PER_ROUND = 1000
_MIN_SEMAPHORES_PER_SCAN = 2
_PRUNE_BATCH_SIZE = 5000
# A job acquires at most three permits (unique key, limit and rate), and parking frees permits for one more pass.
_MAX_SEMAPHORE_PASSES = 4


class RoundResult(NamedTuple):
    has_unblocked_jobs: bool
    has_more: bool  # Whether another round may have work to do immediately.


def run_resolver_round(
    store: Store,
    capacities: Mapping[str, Capacity],
    is_served: Callable[[QueuePartition], bool],
    starts: Sequence[RunStart] = (),
) -> RoundResult | None:
    """Run one round, or do nothing and return None if another worker is running one.

    Args:
        store: The database.
        capacities: The capacity of each limit and rate that the running code declares, by rule id.
        is_served: Returns whether a live worker can run the jobs of a partition.
        starts: The rate-limited runs that the calling worker has started since its last round.
    """
    with store.connection.transaction() as transaction:
        if not _try_lock_resolver(transaction):
            return None
        context = ResolverContext(transaction, is_served)
        permits.record_starts(context, starts)
        batch = resolver_queue.take_due_items(transaction, context.now)
        items = batch.items
        context.pending_semaphores.update(item.semaphore for item in items if item.semaphore and not item.task)
        _update_jobs(context, items)
        _restore_dependants(context, items)
        _scan_semaphores(context, items)
        if any(item.task == "availability" for item in items):
            parking.scan_partition_availability(context)
        _process_semaphores(context, capacities)
        resolver_queue.add_delayed_items(transaction, context.deferred_items, context.now)
    has_due_items = any(deferred.delay_seconds <= 0 for deferred in context.deferred_items)
    return RoundResult(has_unblocked_jobs=context.has_unblocked_jobs, has_more=batch.has_more or has_due_items)


def wait_for_lock(transaction: Transaction) -> None:
    """Wait for the current round to end, and prevent further rounds until `transaction` ends."""
    transaction.query(t"{_SELECT_LOCK_ROW} {transaction.dialect.for_update()}")


def _try_lock_resolver(transaction: Transaction) -> bool:
    return bool(transaction.query(t"{_SELECT_LOCK_ROW} {transaction.dialect.for_update(skip_locked=True)}"))


def request_availability_scan(store: Store, rule_ids: Collection[str] = ()) -> None:
    """Have the resolver review which partitions are served, and the jobs that wait for the rules in `rule_ids`."""
    items = [ResolverItem(task="availability")]
    items += [
        ResolverItem(semaphore=semaphore_names.get_rule_prefix(rule_id), task="semaphores") for rule_id in rule_ids
    ]
    with store.connection.transaction() as transaction:
        resolver_queue.add_items(transaction, items)


def delete_expired_permits(store: Store) -> bool:
    """Delete a batch of expired rate permits, and return whether more may remain.

    A round deletes only the expired permits of the semaphores that it processes, so those of idle rates accumulate.
    """
    rows = store.connection.query(
        t"SELECT id FROM stoker.permits WHERE job_id IS NULL AND spent_until < stoker.now() LIMIT {_PRUNE_BATCH_SIZE:d}"
    )
    if not rows:
        return False
    with store.connection.transaction() as transaction:
        if _try_lock_resolver(transaction):
            transaction.delete("permits", ids=[permit_id for (permit_id,) in rows], where=t"spent_until < stoker.now()")
    return len(rows) == _PRUNE_BATCH_SIZE


def _update_jobs(context: ResolverContext, items: Collection[ResolverItem]) -> None:
    """Apply expiry, permit release and prerequisites to the jobs in `items`, and advance the jobs that can proceed."""
    transaction = context.transaction
    jobs, finished_ids = context.lock_or_defer_jobs({item.job_id for item in items if item.job_id and not item.task})

    expired_ids = [job.id for job in jobs.values() if job.expires_at and job.expires_at <= context.now]
    context.cancel_jobs(jobs, dict.fromkeys(expired_ids, EXPIRED_REASON), reason_code="expired")

    # These jobs are prerequisites that were locked when an earlier round tried to set their `notify_resolver`.
    if non_notifying_ids := [job.id for job in jobs.values() if not job.notify_resolver]:
        dependencies.set_notify_resolver(transaction, non_notifying_ids)

    permits.release_permits(
        context,
        finished_ids=finished_ids - _select_completing_jobs(transaction, finished_ids),
        waiting_ids=[job.id for job in jobs.values() if job.is_before_first_semaphore or job.state == "scheduled"],
    )
    dependencies.delete_orphaned_dependencies(transaction, finished_ids)

    child_ids = [job.id for job in jobs.values() if job.semaphores is not None and job.waiting_semaphore is None]
    dependencies.resolve_dependencies(
        context,
        jobs,
        parent_cursors=_get_cursors(items, "dependants") | dict.fromkeys(finished_ids, 0),
        child_cursors=_get_cursors(items, "prerequisites") | dict.fromkeys(child_ids, 0),
    )

    due_jobs = [job for job in jobs.values() if job.is_before_first_semaphore]
    unresolved_ids = dependencies.select_jobs_with_open_dependencies(transaction, [job.id for job in due_jobs])
    permits.send_to_first_semaphore(context, [job for job in due_jobs if job.id not in unresolved_ids])


def _select_completing_jobs(reader: Reader, job_ids: Collection[int]) -> set[int]:
    """Return the jobs in `job_ids` whose code is still running after `complete_in`. These keep their permits."""
    if not job_ids:
        return set()
    rows = reader.query(t"SELECT job_id FROM stoker.completing_runs WHERE {reader.dialect.in_ids('job_id', job_ids)}")
    return {job_id for (job_id,) in rows}


def _get_cursors(items: Collection[ResolverItem], task: ScanTask) -> dict[int, int]:
    """Return the id after which each job's scan resumes. Of two scans for one job, the lower cursor covers both."""
    cursors: dict[int, int] = {}
    for item in items:
        if item.task == task and item.job_id:
            cursors[item.job_id] = min(item.last_id, cursors.get(item.job_id, item.last_id))
    return cursors


def _restore_dependants(context: ResolverContext, items: Collection[ResolverItem]) -> None:
    next_cursors = history.restore_dependants(context.transaction, _get_cursors(items, "restore"))
    for job_id, last_id in next_cursors.items():
        context.defer_item(ResolverItem(job_id=job_id, task="restore", last_id=last_id), delay_seconds=0)


def _scan_semaphores(context: ResolverContext, items: Collection[ResolverItem]) -> None:
    """For each scan in `items`, mark the next page of its rule's semaphores that have waiting jobs as pending."""
    cursors = [item.semaphore for item in items if item.task == "semaphores" and item.semaphore]
    if not cursors:
        return
    page_size = max(_SEMAPHORES_PER_ROUND // len(cursors), _MIN_SEMAPHORES_PER_SCAN)
    for cursor in cursors:
        rule_id = get_rule_id(cursor)
        following_semaphores = scan_distinct_values(
            context.transaction, "jobs", "waiting_semaphore", t"state = 'blocked'", after=cursor, limit=page_size
        )
        semaphores = [semaphore for semaphore in following_semaphores if get_rule_id(semaphore) == rule_id]
        context.pending_semaphores.update([cursor, *semaphores])
        if len(semaphores) == page_size:
            context.defer_item(ResolverItem(semaphore=semaphores[-1], task="semaphores"), delay_seconds=0)


def _process_semaphores(context: ResolverContext, capacities: Mapping[str, Capacity]) -> None:
    """Grant the free permits of the pending semaphores. A job that gets a permit makes its next semaphore pending."""
    for _ in range(_MAX_SEMAPHORE_PASSES):
        semaphores_by_kind: dict[str, list[str]] = defaultdict(list)
        for semaphore in context.pending_semaphores:
            semaphores_by_kind[semaphore_names.get_kind(semaphore)].append(semaphore)
        context.pending_semaphores.clear()
        for kind, semaphores in sorted(semaphores_by_kind.items()):
            if kind == semaphore_names.PARKED_KIND:
                parking.unpark_available_jobs(context, semaphores)
            else:
                head_blocked_semaphores = permits.acquire_permits(context, semaphores, capacities)
                parking.park_unavailable_jobs(context, head_blocked_semaphores)
    for semaphore in context.pending_semaphores:
        context.defer_item(ResolverItem(semaphore=semaphore), delay_seconds=0)
