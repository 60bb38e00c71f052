"""Resolves job dependencies. A child job waits for each of its parent jobs, which are its prerequisites."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from stoker.store.flow import dependency_pages
from stoker.store.flow.dependency_pages import Dependency
from stoker.store.flow.resolver_context import LockedJob, ResolverContext
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.sql.dialect import qualify
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.templates import Rows
from stoker.store.store import Store

# A parent that cannot be found may have been enqueued by a transaction that is still open.
_MISSING_PARENT_TIMEOUT_SECONDS = 300
_MISSING_PARENT_RETRY_DELAY_SECONDS = 1
_LOCKED_PARENT_RETRY_DELAY_SECONDS = 0.02


class PrerequisiteResult(NamedTuple):
    """A prerequisite of a job. `name`, `state` and `result` are None if it has no row in history."""

    job_id: int
    name: str | None
    state: str | None
    result: str | None
    is_same_app: bool  # Whether the prerequisite belongs to the child's app, or has no owner.


class _Parent(NamedTuple):
    state: str  # "live", or a final state.
    name: str


def resolve_dependencies(
    context: ResolverContext,
    jobs: dict[int, LockedJob],
    *,
    parent_cursors: Mapping[int, int],
    child_cursors: Mapping[int, int],
) -> None:
    """Resolve the next page of the open dependencies of finished parents and of waiting children.

    Each cursor maps a job id to the last related id that was read. Affected children are locked and added to `jobs`,
    and cancelled children are removed from it.
    """
    open_dependencies = _read_open_dependencies(context, parent_cursors, child_cursors)
    if not open_dependencies:
        return
    parents = _read_and_track_parents(context, list({dependency.parent_id for dependency in open_dependencies}))
    resolvable_dependencies = []
    for dependency in open_dependencies:
        parent = parents.get(dependency.parent_id) if _has_valid_parent_id(dependency) else None
        if parent is None or parent.state != "live":
            resolvable_dependencies.append((dependency, parent))
    child_ids = {dependency.child_id for dependency, _ in resolvable_dependencies}
    jobs.update(context.lock_or_defer_jobs(child_ids - jobs.keys()).jobs)

    satisfied_pairs = []
    reasons_by_child = {}
    for dependency, parent in resolvable_dependencies:
        child = jobs.get(dependency.child_id)
        if child is None:
            continue
        is_recent = context.now - child.created_at < _MISSING_PARENT_TIMEOUT_SECONDS
        if parent is None and _has_valid_parent_id(dependency) and is_recent:
            context.defer_item(ResolverItem(job_id=child.id), delay_seconds=_MISSING_PARENT_RETRY_DELAY_SECONDS)
        elif dependency.ignore_failure or (parent is not None and parent.state == "succeeded"):
            satisfied_pairs.append((dependency.parent_id, child.id))
        else:
            reasons_by_child[child.id] = _format_cancellation_reason(dependency.parent_id, parent)
    if satisfied_pairs:
        context.transaction.mark_dependencies_satisfied(satisfied_pairs)
    context.cancel_jobs(jobs, reasons_by_child, reason_code="prerequisite_failed")


def _has_valid_parent_id(dependency: Dependency) -> bool:
    """Return whether the parent is older than the child. If not, its id had not been issued when the child named it."""
    return dependency.parent_id < dependency.child_id


def _format_cancellation_reason(parent_id: int, parent: _Parent | None) -> str:
    if parent is None:
        detail = "does not exist"
    elif parent.state == "failed":
        detail = f'"{parent.name}" failed'
    else:
        detail = f'"{parent.name}" was cancelled'
    return f"its prerequisite, job {parent_id} {detail}"


def _read_open_dependencies(
    context: ResolverContext, parent_cursors: Mapping[int, int], child_cursors: Mapping[int, int]
) -> set[Dependency]:
    """Read one page of each scan, and defer the scans that are incomplete."""
    dependants = dependency_pages.read_dependants(context.transaction, parent_cursors)
    prerequisites = dependency_pages.read_prerequisites(context.transaction, child_cursors)
    for job_id, last_id in dependants.cursors.items():
        context.defer_item(ResolverItem(job_id=job_id, task="dependants", last_id=last_id), delay_seconds=0)
    for job_id, last_id in prerequisites.cursors.items():
        context.defer_item(ResolverItem(job_id=job_id, task="prerequisites", last_id=last_id), delay_seconds=0)
    return {*dependants.dependencies, *prerequisites.dependencies}


def _read_and_track_parents(context: ResolverContext, parent_ids: list[int]) -> dict[int, _Parent]:
    """Return the parents that exist, and mark the live parents to notify the resolver when they finish."""
    transaction = context.transaction
    has_parent_id = transaction.dialect.in_ids("id", parent_ids)
    rows = transaction.query(
        t"""SELECT id, 'live', name, notify_resolver FROM stoker.jobs WHERE {has_parent_id}
        UNION ALL SELECT id, state, name, true FROM stoker.history WHERE {has_parent_id}"""
    )
    parents = {parent_id: _Parent(state, name) for parent_id, state, name, _ in rows}

    if non_notifying_ids := {parent_id for parent_id, _, _, notify_resolver in rows if not notify_resolver}:
        locked_ids = _lock_rows(transaction, "jobs", non_notifying_ids)
        set_notify_resolver(transaction, locked_ids)
        for parent_id in non_notifying_ids.difference(locked_ids):  # The parent is being claimed, or has just finished.
            context.defer_item(ResolverItem(job_id=parent_id), delay_seconds=_LOCKED_PARENT_RETRY_DELAY_SECONDS)

    # A retry of a parent must see the children that this round cancels. Either the retry waits for this lock, or this
    # round treats the parent as live and defers it until after the retry.
    unsuccessful_ids = {parent_id for parent_id, parent in parents.items() if parent.state in ("failed", "cancelled")}
    if unsuccessful_ids:
        for parent_id in unsuccessful_ids.difference(_lock_rows(transaction, "history", unsuccessful_ids)):
            parents[parent_id] = parents[parent_id]._replace(state="live")
            context.defer_item(ResolverItem(job_id=parent_id))
    return parents


def _lock_rows(transaction: Transaction, table: str, job_ids: Collection[int]) -> list[int]:
    """Lock the rows of `job_ids` that exist and are not locked already, and return their ids."""
    sql = transaction.dialect
    rows = transaction.query(
        t"""SELECT id FROM {qualify(table)} {sql.use_index("PRIMARY")}
        WHERE {sql.in_ids("id", job_ids)} {sql.for_update(skip_locked=True)}"""
    )
    return [job_id for (job_id,) in rows]


def set_notify_resolver(transaction: Transaction, job_ids: list[int]) -> None:
    """Mark locked jobs, so that the end of each of their runs adds an item to the resolver queue."""
    transaction.update("jobs", {"notify_resolver": True}, ids=job_ids)


def delete_orphaned_dependencies(transaction: Transaction, finished_ids: Collection[int]) -> None:
    """Delete the dependencies whose child is in `finished_ids` and has no row in history."""
    if not finished_ids:
        return
    finished_jobs = Rows("finished", {"job_id": int}, [(job_id,) for job_id in finished_ids])
    rows = transaction.query(
        t"""SELECT finished.job_id FROM {transaction.dialect.rows(finished_jobs)}
        WHERE (SELECT 1 FROM stoker.job_dependencies WHERE child_id = finished.job_id LIMIT 1) IS NOT NULL
            AND (SELECT 1 FROM stoker.history WHERE id = finished.job_id) IS NULL"""
    )
    if rows:
        dependency_pages.delete_prerequisites(transaction, [job_id for (job_id,) in rows])


def select_jobs_with_open_dependencies(reader: Reader, job_ids: list[int]) -> set[int]:
    if not job_ids:
        return set()
    rows = reader.query(
        t"""SELECT id FROM stoker.jobs j WHERE {reader.dialect.in_ids("id", job_ids)}
            AND (SELECT 1 FROM stoker.job_dependencies
                WHERE child_id = j.id AND is_satisfied = false LIMIT 1) IS NOT NULL"""
    )
    return {job_id for (job_id,) in rows}


def read_prerequisite_results(store: Store, child_id: int) -> list[PrerequisiteResult]:
    """Return the prerequisites of the job with id `child_id`, in the order in which its enqueue listed them."""
    rows = store.connection.query(
        t"""SELECT parent_id, name, state, result,
            app IN ('', coalesce((SELECT app FROM stoker.jobs WHERE id = {child_id}), app))
        FROM stoker.job_dependencies LEFT JOIN stoker.history ON id = parent_id
        WHERE child_id = {child_id} ORDER BY position"""
    )
    return [
        PrerequisiteResult(job_id=job_id, name=name, state=state, result=result, is_same_app=bool(is_same_app))
        for job_id, name, state, result, is_same_app in rows
    ]
