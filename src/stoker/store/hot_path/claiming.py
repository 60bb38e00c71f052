"""Records successes, promotes due jobs and claims ready ones, in one transaction."""

import math
from string.templatelib import Template
from typing import Any, NamedTuple

import msgspec

from stoker.store.hot_path.completion import record_successes
from stoker.store.hot_path.round_robin import claim_round_robin
from stoker.store.models import (
    PROMOTE_BATCH_SIZE,
    ClaimedJob,
    ClaimRequest,
    ClaimResponse,
    DueTimes,
    QueuePartition,
    WorkerCapabilities,
    create_fencing_token,
)
from stoker.store.sql.dialect import to_json
from stoker.store.sql.executor import Transaction
from stoker.store.sql.index_scans import (
    CANCELLING_INDEX,
    DUE_INDEX,
    ONCE_LOST_INDEX,
    READY_INDEX,
    SCHEDULED_INDEX,
    scan_partitions,
)
from stoker.store.sql.templates import NOW, TRUE, Rows, join
from stoker.system import clock

_NO_LIMIT = 10**9
_MAX_PARTITIONS_PER_QUERY = 200
_PARTITION_READ_FACTOR = 2  # Each partition is read this far beyond its equal share, as few are equally long.
_JOB_SIZE = t"length(args) + coalesce(length(checkpoint), 0)"


class _Position(NamedTuple):
    """A job's position in its queue. Positions sort in queue order."""

    negated_priority: int
    position: float
    job_id: int


class _QueueCursor(msgspec.Struct, array_like=True):
    """Where the next claim from one queue resumes, past the index entries that earlier claims have deleted."""

    routes: list[str]
    last_position: _Position | None = None


class _WorkerStatus(NamedTuple):
    now: float
    cancelling_ids: list[int]
    paused_queues: set[str]
    partitions_with_lost_jobs: list[QueuePartition]


_decode_cursors = msgspec.json.Decoder(dict[str, _QueueCursor]).decode


def complete_and_claim(transaction: Transaction, request: ClaimRequest) -> ClaimResponse:
    completed_count = record_successes(transaction, request.successes) if request.successes else 0
    capabilities = request.capabilities
    due_times = None
    scan_seconds = 0.0
    if request.cursor is None:
        scan_started_at = clock()
        due_times = _read_due_times(transaction, capabilities)
        if due_times.next_job is not None and due_times.next_job <= 0:
            _promote_due_jobs(transaction)
            scan_started_at = clock()
            due_times = _read_due_times(transaction, capabilities)
        cursors = _open_cursors(transaction, capabilities)
        scan_seconds = clock() - scan_started_at
    else:
        cursors = _decode_cursors(request.cursor or "{}")

    status = _read_worker_status(transaction, request.worker_id)
    claim_limit = request.claim_limit
    # A job that was lost before may crash this worker too, so nothing is prefetched while such a job is ready.
    for partition in status.partitions_with_lost_jobs:
        if _can_claim(capabilities, partition) and partition.queue not in status.paused_queues:
            claim_limit = min(claim_limit, request.free_slot_count)

    claimer = _QueueClaimer(transaction, cursors, status.now)
    jobs, last_queue = claim_round_robin(
        cursors.keys() - status.paused_queues, request.last_queue, claim_limit, claimer.lock_next_jobs
    )
    _mark_running(transaction, jobs, request.worker_id)
    return ClaimResponse(
        jobs=jobs,
        completed_count=completed_count,
        cancelling_ids=status.cancelling_ids,
        cursor=to_json(cursors),
        last_queue=last_queue,
        scan_seconds=scan_seconds,
        now=status.now,
        due_times=due_times,
    )


def _can_claim(capabilities: WorkerCapabilities, partition: QueuePartition) -> bool:
    """A job with no owner has to be adopted first."""
    return partition.app == capabilities.app and capabilities.can_run(partition)


def _read_due_times(transaction: Transaction, capabilities: WorkerCapabilities) -> DueTimes:
    sql = transaction.dialect
    app = capabilities.app
    unowned_job = t"SELECT 0 FROM stoker.jobs {sql.use_index('jobs_unowned')} WHERE app = ''"
    (row,) = transaction.query(
        t"""SELECT ({SCHEDULED_INDEX.build_select(sql, t"run_at", 1)}) - stoker.now(),
            coalesce(
                (SELECT 0 FROM stoker.schedule_outcomes LIMIT 1),
                (SELECT min(due_at) FROM stoker.schedules WHERE app = {app}) - stoker.now()
            ),
            (SELECT min(due_at) FROM stoker.alerts WHERE app = {app} AND pending_count > 0) - stoker.now(),
            (SELECT min(due_at) FROM stoker.resolver_queue) - stoker.now(),
            ({unowned_job} AND {sql.in_texts("name", capabilities.names)} LIMIT 1)"""
    )
    return DueTimes(*row)


def _promote_due_jobs(transaction: Transaction) -> None:
    """Make the scheduled jobs that are due ready. A job that the resolver manages becomes blocked instead."""
    sql = transaction.dialect
    due_ids = [job_id for (job_id,) in transaction.query(DUE_INDEX.build_select(sql, t"id", PROMOTE_BATCH_SIZE))]
    rows = transaction.query(
        t"""SELECT id, semaphores IS NOT NULL FROM stoker.jobs {sql.use_index("PRIMARY")}
        WHERE {sql.in_ids("id", due_ids)} AND state = 'scheduled' AND run_at <= stoker.now()
        {sql.for_update(skip_locked=True)}"""
    )
    next_state = t"CASE WHEN semaphores IS NULL THEN 'ready' ELSE 'blocked' END"
    transaction.update(
        "jobs", {"state": next_state, "waiting_semaphore": None, "unblocked_at": None}, ids=[row[0] for row in rows]
    )
    managed_ids = [(job_id,) for job_id, is_managed in rows if is_managed]
    transaction.insert("resolver_queue", {"due_at": NOW}, rows=Rows("item", {"job_id": int}, managed_ids))


def _open_cursors(transaction: Transaction, capabilities: WorkerCapabilities) -> dict[str, _QueueCursor]:
    cursors: dict[str, _QueueCursor] = {}
    for queue, route, _ in scan_partitions(transaction, READY_INDEX):
        if _can_claim(capabilities, QueuePartition.from_route(queue, route)):
            cursors.setdefault(queue, _QueueCursor(routes=[])).routes.append(route)
    return cursors


def _read_worker_status(transaction: Transaction, worker_id: int) -> _WorkerStatus:
    sql = transaction.dialect
    no_id = sql.cast(t"NULL", int)
    no_time = sql.cast(t"NULL", float)
    cancelling_jobs = CANCELLING_INDEX.build_select(sql, t"id", _NO_LIMIT, t"worker_id = {worker_id}")
    lost_jobs = ONCE_LOST_INDEX.build_select(sql, t"queue, route", _NO_LIMIT)
    # Each branch fills its own columns, so that one round trip serves all four.
    rows = transaction.query(
        t"""SELECT stoker.now(), {no_id}, {sql.cast(t"NULL", str)}, {sql.cast(t"NULL", str)}
        UNION ALL SELECT {no_time}, id, NULL, NULL FROM ({cancelling_jobs}) AS cancelling_jobs
        UNION ALL SELECT {no_time}, {no_id}, name, NULL FROM stoker.paused_queues
        UNION ALL SELECT DISTINCT {no_time}, {no_id}, queue, route FROM ({lost_jobs}) AS lost_jobs"""
    )
    return _WorkerStatus(
        now=next(now for now, _, _, _ in rows if now is not None),
        cancelling_ids=[job_id for _, job_id, _, _ in rows if job_id is not None],
        paused_queues={queue for _, _, queue, route in rows if queue is not None and route is None},
        partitions_with_lost_jobs=[QueuePartition.from_route(queue, route) for _, _, queue, route in rows if route],
    )


def _mark_running(transaction: Transaction, jobs: list[ClaimedJob], worker_id: int) -> None:
    fencing_token = create_fencing_token()
    assignments = {
        "state": t"/* claim */ 'running'",
        "worker_id": worker_id,
        "fencing_token": fencing_token,
        "claim_number": t"claim_number + 1",
        "attempt": t"attempt + 1",
        "started_at": NOW,
    }
    transaction.update("jobs", assignments, ids=[job.id for job in jobs])
    for job in jobs:
        job.fencing_token = fencing_token


class _QueueClaimer:
    """Finds candidates in the index with no lock, and then locks them by id, skipping those that others hold."""

    def __init__(self, transaction: Transaction, cursors: dict[str, _QueueCursor], now: float) -> None:
        self._transaction = transaction
        self._cursors = cursors
        self._now = now

    def lock_next_jobs(self, queue: str, limit: int, byte_budget: int) -> tuple[list[ClaimedJob], int]:
        """Lock up to `limit` jobs in queue order. The batch ends with the job that takes it past `byte_budget`."""
        cursor = self._cursors[queue]
        jobs: list[ClaimedJob] = []
        size_bytes = 0
        read_limit = limit
        while len(jobs) < limit and size_bytes < byte_budget:
            positions = self._read_next_positions(queue, cursor, min(read_limit, limit - len(jobs)))
            if not positions:
                del self._cursors[queue]
                break
            max_job_size = (byte_budget - size_bytes) // len(positions) if len(positions) > 1 else None
            rows = self._lock_jobs([position.job_id for position in positions], max_job_size)
            largest_size = max((row[0] for row in rows), default=0)
            if max_job_size is not None and largest_size > max_job_size:  # That job was not read, so read fewer.
                read_limit = max((byte_budget - size_bytes) // largest_size, 1)
                continue
            jobs_by_id = {row[1]: ClaimedJob(*row[1:]) for row in rows}
            jobs += [jobs_by_id[position.job_id] for position in positions if position.job_id in jobs_by_id]
            size_bytes += sum(row[0] for row in rows)
            cursor.last_position = positions[-1]
        return jobs, size_bytes

    def _read_next_positions(self, queue: str, cursor: _QueueCursor, limit: int) -> list[_Position]:
        """Return up to `limit` of the next positions, reading about that many from all partitions together."""
        if not cursor.routes:
            return []
        sql = self._transaction.dialect
        partition_limit = min(limit, math.ceil(limit * _PARTITION_READ_FACTOR / len(cursor.routes)))
        is_after_cursor = _build_after_condition(cursor.last_position)
        positions_by_route: dict[int, list[_Position]] = {}
        for first_index in range(0, len(cursor.routes), _MAX_PARTITIONS_PER_QUERY):
            branches = [
                t"""SELECT * FROM (
                    SELECT {index:d} AS route_index, priority, position, id
                    FROM stoker.jobs {sql.use_index(READY_INDEX.name)}
                    WHERE state = 'ready' AND queue = {queue} AND route = {route} AND {is_after_cursor}
                    ORDER BY priority DESC, position, id LIMIT {partition_limit:d}
                ) AS partition_head"""
                for index, route in enumerate(cursor.routes[first_index:][:_MAX_PARTITIONS_PER_QUERY], first_index)
            ]
            for index, priority, position, job_id in self._transaction.query(join(" UNION ALL ", branches)):
                positions_by_route.setdefault(index, []).append(_Position(-priority, position, job_id))
        cursor.routes = [cursor.routes[index] for index in sorted(positions_by_route)]
        # A partition that filled its limit may have more jobs right after its last, so the order is known only so far.
        last_known = min(
            (max(positions) for positions in positions_by_route.values() if len(positions) == partition_limit),
            default=None,
        )
        merged = sorted(position for positions in positions_by_route.values() for position in positions)
        return [position for position in merged[:limit] if last_known is None or position <= last_known]

    def _lock_jobs(self, job_ids: list[int], max_job_size: int | None) -> list[Any]:
        """Return the size and then the `ClaimedJob` fields of each job that is still ready and not locked."""
        sql = self._transaction.dialect
        is_small = TRUE if max_job_size is None else t"{_JOB_SIZE} <= {max_job_size}"
        return self._transaction.query(
            t"""SELECT {_JOB_SIZE}, id, claim_number + 1, attempt + 1, name, CASE WHEN {is_small} THEN args END, run_at,
                lost_count, schedule_id, CASE WHEN {is_small} THEN checkpoint END, semaphores, expires_at - {self._now},
                trace, scheduled_for
            FROM stoker.jobs {sql.use_index("PRIMARY")} WHERE {sql.in_ids("id", job_ids)} AND state = 'ready'
            {sql.for_update(skip_locked=True)}"""
        )


def _build_after_condition(last: _Position | None) -> Template:
    if last is None:
        return TRUE
    priority = -last.negated_priority
    return t"""(priority < {priority} OR (priority = {priority} AND position > {last.position})
        OR (priority = {priority} AND position = {last.position} AND id > {last.job_id}))"""
