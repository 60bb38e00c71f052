"""Records successes and claims jobs on SQLite.

Each query returns its rows as one JSON value, since every step of a cursor releases the GIL.
"""

import sqlite3
from functools import cache, lru_cache
from operator import attrgetter
from typing import NamedTuple

import msgspec

from stoker.store.backends.sqlite.id_sets import build_id_condition
from stoker.store.hot_path.round_robin import claim_round_robin
from stoker.store.models import (
    PROMOTE_BATCH_SIZE,
    ClaimedJob,
    ClaimRequest,
    ClaimResponse,
    DueTimes,
    JobSuccess,
    QueuePartition,
    create_fencing_token,
)
from stoker.store.sql.dialect import to_json

# A compound SELECT has 500 terms at most. The partitions whose first jobs are earliest in queue order are chosen.
_MAX_MERGED_PARTITIONS = 400

# One index lookup for each partition that has a ready job, however many jobs it has. Deleted rows leave no dead entries
# in an SQLite index, so a scan from the head is always cheap and no cursor is needed.
_SELECT_FIRST_READY_ID = """
    SELECT id FROM stoker_jobs INDEXED BY stoker_jobs_claimable WHERE state = 'ready' AND {condition}
    ORDER BY queue, route, priority DESC, position LIMIT 1
"""
_SELECT_UNOWNED = "SELECT 1 FROM stoker_jobs INDEXED BY stoker_jobs_unowned WHERE app = ''"
_SELECT_QUEUE_SNAPSHOT = f"""
    WITH RECURSIVE heads (head_queue, head_route, negated_priority, head_position) AS (
        SELECT '', '', 0, 0
        UNION ALL
        SELECT j.queue, j.route, -j.priority, j.position FROM heads, stoker_jobs j WHERE j.id = coalesce(
            ({_SELECT_FIRST_READY_ID.format(condition="queue = head_queue AND route > head_route")}),
            ({_SELECT_FIRST_READY_ID.format(condition="queue > head_queue")})
        )
    )
    SELECT json_array(
        json((SELECT json_group_array(json_array(head_queue, head_route, negated_priority, head_position)) FROM heads
            WHERE head_queue <> '')),
        json((SELECT json_group_array(id) FROM stoker_jobs INDEXED BY stoker_jobs_cancelling
            WHERE cancelling AND worker_id = :worker_id)),
        json((SELECT json_group_array(DISTINCT json_array(queue, route)) FROM stoker_jobs
            INDEXED BY stoker_jobs_once_lost WHERE lost_count > 0 AND state = 'ready')),
        json((SELECT json_group_array(name) FROM stoker_paused_queues)),
        json_array(
            (SELECT min(run_at) FROM stoker_jobs INDEXED BY stoker_jobs_scheduled WHERE state = 'scheduled') - :now,
            iif(EXISTS (SELECT 1 FROM stoker_schedule_outcomes), 0,
                (SELECT min(due_at) FROM stoker_schedules WHERE app = :app AND due_at IS NOT NULL) - :now),
            (SELECT min(due_at) FROM stoker_alerts WHERE app = :app AND pending_count > 0) - :now,
            (SELECT min(due_at) FROM stoker_resolver_queue) - :now,
            iif(EXISTS ({_SELECT_UNOWNED}),
                (SELECT 0 WHERE EXISTS ({_SELECT_UNOWNED} AND name IN (SELECT value FROM json_each(:names)))), NULL)
        )
    )
"""

_SELECT_DUE_JOBS = f"""
    SELECT id, semaphores FROM stoker_jobs INDEXED BY stoker_jobs_scheduled WHERE state = 'scheduled' AND run_at <= ?1
    ORDER BY run_at LIMIT {PROMOTE_BATCH_SIZE}
"""
_NOTIFY_RESOLVER_OF_DUE_JOBS = f"""
    INSERT INTO stoker_resolver_queue (due_at, job_id)
    SELECT ?1, id FROM ({_SELECT_DUE_JOBS}) WHERE semaphores IS NOT NULL
"""
_PROMOTE_DUE_JOBS = f"""
    UPDATE stoker_jobs
    SET state = iif(semaphores IS NULL, 'ready', 'blocked'), waiting_semaphore = NULL, unblocked_at = NULL
    WHERE id IN (SELECT id FROM ({_SELECT_DUE_JOBS}))
"""

# In the statements below, `{}` is the condition from `build_id_condition`.
_MARK_RUNNING = """
    UPDATE stoker_jobs SET state = 'running', worker_id = :worker_id, fencing_token = :fencing_token,
        claim_number = claim_number + 1, attempt = attempt + 1, started_at = :now
    WHERE {}
"""
_SELECT_CURRENT_CLAIMS = """
    SELECT json_group_array(id), json_group_array(fencing_token), max(notify_resolver), count(batch)
    FROM stoker_jobs WHERE {}
"""
_NOTIFY_RESOLVER_OF_SUCCESSES = """
    INSERT INTO stoker_resolver_queue (due_at, job_id) SELECT :now, id FROM stoker_jobs WHERE {} AND notify_resolver
"""
_COUNT_BATCH_SUCCESSES = """
    INSERT INTO stoker_batch_deltas (batch, state, job_count)
    SELECT +batch, 'succeeded', count(*) FROM stoker_jobs WHERE {} AND +batch IS NOT NULL GROUP BY 1
"""
_DELETE_JOBS = "DELETE FROM stoker_jobs WHERE {}"

# The JSON parameter maps each id to `duration` or to `[duration, result]`. The first form needs no parsing per row.
_COPY_TO_HISTORY = """
    INSERT INTO stoker_history (id, created_at, run_at, finished_at, started_at, duration_seconds, priority,
        claim_number, attempt, lost_count, state, app, queue, name, schedule_id, scheduled_for, batch, unique_key,
        key_window, result, args)
    SELECT j.id, created_at, run_at, ?, started_at, coalesce(atom, value->>0), priority, claim_number, attempt,
        lost_count, 'succeeded', app, queue, name, schedule_id, scheduled_for, batch, j.unique_key, key_window,
        iif(atom IS NULL, value->>1, NULL), args
    FROM json_each(?) AS success CROSS JOIN stoker_jobs j ON j.id = CAST(success.key AS integer)
"""
_JOB_SIZE = "(length(args) + coalesce(length(checkpoint), 0))"


class _PartitionHead(msgspec.Struct, array_like=True, gc=False):
    """The first ready job of a queue partition."""

    queue: str
    route: str
    negated_priority: int
    position: float


class _QueueSnapshot(msgspec.Struct, array_like=True):
    """The result of `_SELECT_QUEUE_SNAPSHOT`."""

    heads: list[_PartitionHead]
    cancelled_ids: list[int]
    partitions_with_lost_jobs: list[tuple[str, str]]  # The queue and route of ready jobs that were once lost.
    paused_queues: set[str]
    due_times: DueTimes


class _ClaimPlan(NamedTuple):
    """What one worker can claim now."""

    routes_by_queue: dict[str, list[str]]  # The partitions with ready jobs, in the order of their first jobs.
    claim_limit: int
    cancelled_ids: list[int]
    due_times: DueTimes

    def has_jobs_to_promote(self) -> bool:
        return self.due_times.next_job is not None and self.due_times.next_job <= 0

    def build_response(
        self, *, jobs: list[ClaimedJob], completed_count: int, last_queue: str, now: float
    ) -> ClaimResponse:
        return ClaimResponse(
            jobs=jobs,
            completed_count=completed_count,
            cancelling_ids=self.cancelled_ids,
            cursor="",
            last_queue=last_queue,
            scan_seconds=0,
            now=now,
            due_times=self.due_times,
        )


_decode_jobs = msgspec.json.Decoder(list[ClaimedJob]).decode
_decode_snapshot = msgspec.json.Decoder(_QueueSnapshot).decode
_encode_job_names = lru_cache(maxsize=16)(to_json)
_get_job_id = attrgetter("job_id")
_get_queue_order = attrgetter("negated_priority", "position")


def poll_without_writing(driver: sqlite3.Connection, request: ClaimRequest, now: float) -> ClaimResponse | None:
    """Return the response to a request that has no successes, or None if there are jobs to claim or to promote."""
    plan = _plan_claim(driver, request, now)
    if (plan.routes_by_queue and request.claim_limit) or plan.has_jobs_to_promote():
        return None
    return plan.build_response(jobs=[], completed_count=0, last_queue=request.last_queue, now=now)


def complete_and_claim(driver: sqlite3.Connection, request: ClaimRequest, now: float) -> ClaimResponse:
    """Record the successes, promote the due jobs, and claim. The caller holds the write lock."""
    completed_count = _record_successes(driver, request.successes, now) if request.successes else 0
    plan = _plan_claim(driver, request, now)
    if plan.has_jobs_to_promote():
        driver.execute(_NOTIFY_RESOLVER_OF_DUE_JOBS, (now,))
        driver.execute(_PROMOTE_DUE_JOBS, (now,))
        plan = _plan_claim(driver, request, now)
    jobs, last_queue = _claim_jobs(driver, request, plan, now)
    return plan.build_response(jobs=jobs, completed_count=completed_count, last_queue=last_queue, now=now)


def _plan_claim(driver: sqlite3.Connection, request: ClaimRequest, now: float) -> _ClaimPlan:
    capabilities = request.capabilities
    parameters = {
        "worker_id": request.worker_id,
        "app": capabilities.app,
        "names": _encode_job_names(capabilities.names),
        "now": now,
    }
    ((snapshot_json,),) = driver.execute(_SELECT_QUEUE_SNAPSHOT, parameters).fetchall()
    snapshot = _decode_snapshot(snapshot_json)

    routes_by_queue: dict[str, list[str]] = {}
    for head in sorted(snapshot.heads, key=_get_queue_order):
        partition = QueuePartition.from_route(head.queue, head.route)
        is_paused = head.queue in snapshot.paused_queues
        if partition.app == capabilities.app and capabilities.can_run(partition) and not is_paused:
            routes_by_queue.setdefault(head.queue, []).append(head.route)

    claim_limit = request.claim_limit
    if any(route in routes_by_queue.get(queue, ()) for queue, route in snapshot.partitions_with_lost_jobs):
        claim_limit = min(claim_limit, request.free_slot_count)
    return _ClaimPlan(routes_by_queue, claim_limit, snapshot.cancelled_ids, snapshot.due_times)


def _claim_jobs(
    driver: sqlite3.Connection, request: ClaimRequest, plan: _ClaimPlan, now: float
) -> tuple[list[ClaimedJob], str]:
    """Return the claimed jobs, and the last queue that supplied one."""
    fencing_token = create_fencing_token()

    def claim_from_queue(queue: str, limit: int, byte_budget: int) -> tuple[list[ClaimedJob], int]:
        routes = plan.routes_by_queue[queue][:_MAX_MERGED_PARTITIONS]
        jobs, size_bytes = _read_first_jobs(driver, queue, routes, limit=limit, byte_budget=byte_budget, now=now)
        if jobs:
            _mark_running(driver, jobs, worker_id=request.worker_id, fencing_token=fencing_token, now=now)
        return jobs, size_bytes

    return claim_round_robin(plan.routes_by_queue, request.last_queue, plan.claim_limit, claim_from_queue)


@cache
def _build_first_jobs_query(partition_count: int) -> str:
    """Return a query for the first jobs of several partitions. SQLite merges them lazily, and reads no other rows.

    The parameters are the queue, the limit, a maximum size, the time, and then each route. Arguments and checkpoints
    above the maximum size are omitted. The columns are the jobs as JSON, and the size of the largest.
    """
    select = "SELECT priority, position, id FROM stoker_jobs INDEXED BY stoker_jobs_claimable WHERE state = 'ready'"
    union = " UNION ALL ".join(f"{select} AND queue = ?1 AND route = ?{5 + index}" for index in range(partition_count))
    return f"""
        SELECT json_group_array(json_array(j.id, claim_number + 1, attempt + 1, name, iif({_JOB_SIZE} <= ?3, args, ''),
            j.run_at, lost_count, schedule_id, iif(length(checkpoint) <= ?3, checkpoint, NULL),
            semaphores, expires_at - ?4, trace, scheduled_for)), max({_JOB_SIZE})
        FROM ({union} ORDER BY priority DESC, position, id LIMIT ?2) AS first
        CROSS JOIN stoker_jobs j ON j.id = first.id
    """


def _read_first_jobs(
    driver: sqlite3.Connection, queue: str, routes: list[str], *, limit: int, byte_budget: int, now: float
) -> tuple[list[ClaimedJob], int]:
    """Return up to `limit` jobs in queue order, and their encoded size.

    The first query omits the contents of any job that exceeds its share of `byte_budget`. If there is such a job, a
    second query reads fewer jobs in full.
    """
    sql = _build_first_jobs_query(len(routes))
    max_job_size = byte_budget // limit
    ((jobs_json, largest_size),) = driver.execute(sql, (queue, limit, max_job_size, now, *routes)).fetchall()
    if largest_size and largest_size > max_job_size:
        reduced_limit = max(byte_budget // largest_size, 1)
        ((jobs_json, _),) = driver.execute(sql, (queue, reduced_limit, largest_size, now, *routes)).fetchall()
    return _decode_jobs(jobs_json), len(jobs_json)


def _mark_running(
    driver: sqlite3.Connection, jobs: list[ClaimedJob], *, worker_id: int, fencing_token: int, now: float
) -> None:
    condition, parameters = build_id_condition(sorted([job.id for job in jobs]))
    parameters |= {"worker_id": worker_id, "fencing_token": fencing_token, "now": now}
    driver.execute(_MARK_RUNNING.format(condition), parameters)
    for job in jobs:
        job.fencing_token = fencing_token


def _record_successes(driver: sqlite3.Connection, successes: list[JobSuccess], now: float) -> int:
    """Complete the jobs whose fencing tokens are still current, and return their count."""
    successes = sorted(successes, key=_get_job_id)
    job_ids = [success.job_id for success in successes]
    fencing_tokens = [success.fencing_token for success in successes]
    condition, parameters = build_id_condition(job_ids)
    (row,) = driver.execute(_SELECT_CURRENT_CLAIMS.format(condition), parameters).fetchall()
    stored_ids_json, stored_tokens_json, notify_resolver, batched_job_count = row
    if stored_ids_json != to_json(job_ids) or stored_tokens_json != to_json(fencing_tokens):
        # In rare cases, this worker no longer holds some of the jobs.
        stored_ids = msgspec.json.decode(stored_ids_json)
        stored_tokens = msgspec.json.decode(stored_tokens_json)
        current_claims = set(zip(stored_ids, stored_tokens, strict=True))
        successes = [success for success in successes if (success.job_id, success.fencing_token) in current_claims]
        condition, parameters = build_id_condition([success.job_id for success in successes])
    history_values = {
        success.job_id: (
            success.duration_seconds if success.result is None else (success.duration_seconds, success.result)
        )
        for success in successes
        if success.keep
    }
    driver.execute(_COPY_TO_HISTORY, (now, to_json(history_values)))
    if notify_resolver:
        driver.execute(_NOTIFY_RESOLVER_OF_SUCCESSES.format(condition), parameters | {"now": now})
    if batched_job_count:
        driver.execute(_COUNT_BATCH_SUCCESSES.format(condition), parameters)
    driver.execute(_DELETE_JOBS.format(condition), parameters)
    return len(successes)
