"""Acquires and releases the permits of semaphores.

A permit's `window_seconds` gives its kind: NULL for a unique key, 0 for a limit, and the window length for a rate.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from string.templatelib import Template
from typing import NamedTuple

from stoker.jobs.limits import Capacity, decode_semaphores, get_rule_id, is_key_semaphore
from stoker.store.flow import semaphore_names
from stoker.store.flow.resolver_context import LockedJob, ResolverContext
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.sql.templates import Rows

JOBS_PER_STEP = 2000

_UNIQUE_KEY_CAPACITY = Capacity(permit_count=1, window_seconds=0)
_ZERO_CAPACITY = Capacity(permit_count=0, window_seconds=0)


class RunStart(NamedTuple):
    """The start of a run of a rate-limited job."""

    job_id: int
    claim_number: int
    age_seconds: float  # How long ago the run started.


class _SemaphoreStatus(NamedTuple):
    name: str
    first_job_id: int
    held_count: int
    next_expiry_at: float | None  # When the first spent permit of a rate becomes free.


def record_starts(context: ResolverContext, starts: Sequence[RunStart]) -> None:
    """Mark the rate permit of each run in `starts` as spent until one window after the run's start."""
    if not starts:
        return
    transaction = context.transaction
    start_rows = Rows(
        "run_start",
        {"job_id": int, "claim_number": int, "age_seconds": float},
        [(start.job_id, start.claim_number, start.age_seconds) for start in starts],
    )
    key = {"job_id": "job_id"}
    is_unspent = t"""target.claim_number + 1 = run_start.claim_number
        AND target.window_seconds > 0 AND target.spent_until IS NULL"""
    permits_of_starts = transaction.dialect.join_rows(start_rows, "permits", "target", key)
    rows = transaction.query(t"SELECT target.semaphore FROM {permits_of_starts} WHERE {is_unspent}")
    if not rows:
        return
    spent_until = t"{context.now} - run_start.age_seconds + target.window_seconds"
    transaction.update_from_rows("permits", {"spent_until": spent_until}, rows=start_rows, key=key, where=is_unspent)
    context.pending_semaphores.update(semaphore for (semaphore,) in rows)


def release_permits(
    context: ResolverContext, *, finished_ids: Collection[int] = (), waiting_ids: Collection[int] = ()
) -> None:
    """Release the permits of finished jobs, and of jobs that wait for another run.

    A unique key's permit is released when its job finishes, and a limit's after each run. A rate's permit is detached
    from its job and expires one window after the run's start, unless no run has used it.
    """
    job_ids = [*finished_ids, *waiting_ids]
    if not job_ids:
        return
    transaction = context.transaction
    sql = transaction.dialect
    is_rate_permit = t"{sql.in_ids('job_id', job_ids)} AND window_seconds > 0"
    # A rate permit is unused if its job has not been claimed since the permit was granted.
    is_unused = t"""claim_number = coalesce(
        (SELECT j.claim_number FROM stoker.jobs j WHERE j.id = stoker.permits.job_id),
        (SELECT h.claim_number FROM stoker.history h WHERE h.id = stoker.permits.job_id)
    )"""
    rows = transaction.delete_returning("permits", where=t"{is_rate_permit} AND {is_unused}", columns=["semaphore"])
    rows += transaction.update_returning(
        "permits",
        {"job_id": None, "spent_until": t"coalesce(spent_until, {context.now} + window_seconds)"},
        where=is_rate_permit,
        columns=["semaphore"],
    )
    if finished_ids:
        rows += transaction.delete_returning("permits", where=sql.in_ids("job_id", finished_ids), columns=["semaphore"])
    if waiting_ids:
        is_limit_permit = t"{sql.in_ids('job_id', waiting_ids)} AND window_seconds = 0"
        rows += transaction.delete_returning("permits", where=is_limit_permit, columns=["semaphore"])
    context.pending_semaphores.update(semaphore for (semaphore,) in rows)


def send_to_first_semaphore(context: ResolverContext, jobs: Collection[LockedJob]) -> None:
    """Make each of `jobs` wait for its first semaphore, skipping a unique key whose permit it kept between runs."""
    key_holder_ids = set()
    if keyed_job_ids := [job.id for job in jobs if job.unique_key is not None]:
        has_job_id = context.transaction.dialect.in_ids("job_id", keyed_job_ids)
        rows = context.transaction.query(
            t"SELECT job_id FROM stoker.permits WHERE {has_job_id} AND window_seconds IS NULL"
        )
        key_holder_ids = {job_id for (job_id,) in rows}
    next_semaphores = {}
    for job in jobs:
        acquired_semaphore = job.key_semaphore if job.id in key_holder_ids else None
        next_semaphores[job.id] = job.get_next_semaphore(acquired_semaphore)
    context.advance_jobs(next_semaphores)


def get_job_limit(semaphores: Collection[str]) -> int:
    """Return how many jobs one step processes for each of `semaphores`, which share `JOBS_PER_STEP` equally."""
    return max(JOBS_PER_STEP // len(semaphores), 1)


def read_first_waiting_jobs(context: ResolverContext, semaphores: list[str], limit: int) -> dict[str, list[int]]:
    """Return the ids of the first `limit` jobs that wait for each of `semaphores`."""
    rows_per_semaphore = context.transaction.query_per_key(
        _build_semaphore_rows(semaphores), ["id"], lambda semaphore: _build_waiting_jobs_query(semaphore["name"], limit)
    )
    return {
        semaphore: [job_id for (job_id,) in rows]
        for semaphore, rows in zip(semaphores, rows_per_semaphore, strict=True)
    }


def _build_semaphore_rows(semaphores: list[str]) -> Rows:
    return Rows("pending", {"name": str}, [(semaphore,) for semaphore in semaphores])


def _build_waiting_jobs_query(semaphore: Template, limit: int) -> Template:
    """Return a query for the first `limit` jobs that wait for `semaphore`, in the order in which they get permits."""
    return t"""SELECT id FROM stoker.jobs WHERE state = 'blocked' AND waiting_semaphore = {semaphore}
        ORDER BY priority DESC, id LIMIT {limit:d}"""


def acquire_permits(context: ResolverContext, semaphores: list[str], capacities: Mapping[str, Capacity]) -> list[str]:
    """Grant the free permits of `semaphores`, which are all of one kind, to their first waiting jobs.

    `capacities` holds the running code's capacity for each rule id, and overrides the capacity stored with a job.
    Returns the head-blocked semaphores: those where a job that no worker can claim is next for a permit.
    """
    is_rate = semaphore_names.is_rate_semaphore(semaphores[0])
    if is_rate:
        _expire_rate_permits(context, semaphores, capacities)
    job_limit = get_job_limit(semaphores)
    job_ids_by_semaphore: dict[str, list[int]] = {}
    capacities_by_semaphore: dict[str, Capacity] = {}
    semaphores_by_grant_count: dict[int, list[str]] = defaultdict(list)
    for status in _read_semaphore_statuses(context, semaphores, is_rate=is_rate):
        capacity = _resolve_capacity(context, status, capacities)
        capacities_by_semaphore[status.name] = capacity
        # If no permit has been spent yet, the next run's start makes the semaphore pending again.
        if status.next_expiry_at:
            context.defer_item(ResolverItem(semaphore=status.name), delay_seconds=status.next_expiry_at - context.now)
        free_count = capacity.permit_count - status.held_count
        if free_count == 1:
            job_ids_by_semaphore[status.name] = [status.first_job_id]
        elif free_count > 1:
            semaphores_by_grant_count[min(free_count, job_limit)].append(status.name)
    for grant_count, semaphore_group in semaphores_by_grant_count.items():
        for semaphore, job_ids in read_first_waiting_jobs(context, semaphore_group, grant_count).items():
            job_ids_by_semaphore[semaphore] = job_ids
            if len(job_ids) == job_limit:
                context.defer_item(ResolverItem(semaphore=semaphore), delay_seconds=0)
    return _grant_permits(context, job_ids_by_semaphore, capacities_by_semaphore)


def _read_semaphore_statuses(
    context: ResolverContext, semaphores: list[str], *, is_rate: bool
) -> list[_SemaphoreStatus]:
    """Return the status of each of `semaphores` that has a waiting job."""
    sql = context.transaction.dialect
    next_expiry = (
        t"(SELECT min(spent_until) FROM stoker.permits WHERE semaphore = pending.name)" if is_rate else t"NULL"
    )
    rows = context.transaction.query(
        t"""SELECT pending.name, ({_build_waiting_jobs_query(t"pending.name", limit=1)}),
            (SELECT count(*) FROM stoker.permits WHERE semaphore = pending.name), {next_expiry}
        FROM {sql.rows(_build_semaphore_rows(semaphores))}"""
    )
    return [
        _SemaphoreStatus(name, first_job_id, held_count, next_expiry_at)
        for name, first_job_id, held_count, next_expiry_at in rows
        if first_job_id is not None
    ]


def _resolve_capacity(
    context: ResolverContext, status: _SemaphoreStatus, capacities: Mapping[str, Capacity]
) -> Capacity:
    """Return the semaphore's capacity from `capacities`, or else from its first waiting job.

    If neither has it, defer the semaphore and return a capacity of zero.
    """
    if is_key_semaphore(status.name):
        return _UNIQUE_KEY_CAPACITY
    if capacity := capacities.get(get_rule_id(status.name)):
        return capacity
    job = context.lock_jobs([status.first_job_id]).get(status.first_job_id)
    if job is None:
        context.defer_item(ResolverItem(semaphore=status.name))
        return _ZERO_CAPACITY
    for semaphore in decode_semaphores(job.semaphores):
        if semaphore.name == status.name:
            return semaphore.capacity
    send_to_first_semaphore(context, [job])  # The job was waiting for a semaphore that is not one of its own.
    context.defer_item(ResolverItem(semaphore=status.name), delay_seconds=0)
    return _ZERO_CAPACITY


def _grant_permits(
    context: ResolverContext,
    job_ids_by_semaphore: Mapping[str, list[int]],
    capacities_by_semaphore: Mapping[str, Capacity],
) -> list[str]:
    """Give each job a permit of its semaphore and advance it. Returns the head-blocked semaphores."""
    jobs = context.lock_jobs([job_id for job_ids in job_ids_by_semaphore.values() for job_id in job_ids])
    permit_rows = []
    next_semaphores = {}
    head_blocked_semaphores = set()
    for semaphore, job_ids in job_ids_by_semaphore.items():
        is_unique_key = is_key_semaphore(semaphore)
        window_seconds = None if is_unique_key else capacities_by_semaphore[semaphore].window_seconds
        for job_id in job_ids:
            job = jobs.get(job_id)
            if job is None or job.waiting_semaphore != semaphore:
                # The permit stays free, because giving it to the next job would break the queue order.
                context.defer_item(ResolverItem(semaphore=semaphore))
            elif is_unique_key or context.is_available(job.partition):
                permit_rows.append((semaphore, job_id, window_seconds, job.claim_number))
                next_semaphores[job_id] = job.get_next_semaphore(semaphore)
            else:
                head_blocked_semaphores.add(semaphore)
    if permit_rows:
        context.transaction.insert(
            "permits",
            rows=Rows(
                "permit", {"semaphore": str, "job_id": int, "window_seconds": float, "claim_number": int}, permit_rows
            ),
        )
        context.advance_jobs(next_semaphores)
    return list(head_blocked_semaphores)


def _expire_rate_permits(context: ResolverContext, semaphores: list[str], capacities: Mapping[str, Capacity]) -> None:
    """Delete the permits whose window has passed, using the window length in `capacities` where there is one."""
    transaction = context.transaction
    sql = transaction.dialect
    semaphores_by_window: dict[float, list[str]] = defaultdict(list)
    for semaphore in semaphores:
        if capacity := capacities.get(get_rule_id(semaphore)):
            semaphores_by_window[capacity.window_seconds].append(semaphore)
    for window_seconds, semaphore_group in semaphores_by_window.items():
        transaction.update(
            "permits",
            {"spent_until": t"spent_until - window_seconds + {window_seconds}", "window_seconds": window_seconds},
            where=t"{sql.in_texts('semaphore', semaphore_group)} AND window_seconds <> {window_seconds}",
        )
    has_semaphore = sql.in_texts("semaphore", semaphores)
    transaction.delete("permits", where=t"{has_semaphore} AND spent_until <= {context.now}")
    # `acquire_permits` replaces these delayed items with one for each semaphore's next expiry.
    transaction.delete("resolver_queue", where=t"{has_semaphore} AND due_at > {context.now}")
