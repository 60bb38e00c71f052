"""Counts jobs in bounded time: exactly up to a limit, and beyond the limit from a random sample of ids."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from string.templatelib import Template
from typing import Any, NamedTuple

from stoker.jobs.states import FINAL_STATES, LIVE_STATES, STATES, State
from stoker.store.jobs import partitions
from stoker.store.models import QueuePartition
from stoker.store.sql.dialect import qualify
from stoker.store.sql.executor import Reader
from stoker.store.sql.index_scans import (
    AWAITING_PERMIT_INDEX,
    DUE_INDEX,
    INDEXES_BY_STATE,
    LIVE_STATE,
    READY_INDEX,
    IdOrderedIndex,
    PartialIndex,
)
from stoker.store.sql.templates import Rows, join, trusted
from stoker.store.store import Store

EXACT_COUNT_LIMIT = 10_000
_EXACT_HISTORY_COUNT_LIMIT = 1_000_000
_MIN_PARTITION_COUNT_LIMIT = 20
_MAX_RESOLVER_ITEMS = 1000
_SAMPLE_SIZE = 1_500
_MIN_RELIABLE_SAMPLE_HITS = 8
_MIN_ID_GAP = 1_000_000  # The id sequence jumps by more than this after a failover.
_MAX_ID_GAPS = 20
_MICROSECONDS_PER_SECOND = 1_000_000


class StateCounts(NamedTuple):
    counts: dict[State, int]
    estimated_states: list[State]


class PartitionCounts(NamedTuple):
    """The due jobs of one queue partition."""

    partition: QueuePartition
    ready_count: int
    blocked_count: int  # Jobs that are due, and wait for a key, a limit or a rate.
    is_estimate: bool
    max_wait_seconds: float

    def merge(self, other: PartitionCounts) -> PartitionCounts:
        """Return the combined counts of two disjoint sets of jobs in the same partition."""
        return PartitionCounts(
            partition=self.partition,
            ready_count=self.ready_count + other.ready_count,
            blocked_count=self.blocked_count + other.blocked_count,
            is_estimate=self.is_estimate or other.is_estimate,
            max_wait_seconds=max(self.max_wait_seconds, other.max_wait_seconds),
        )


class _JobGroup(NamedTuple):
    """The jobs that one query found in one partition."""

    partition: QueuePartition
    job_count: int
    is_truncated: bool  # The query reached its row limit, so `job_count` is a lower bound.
    max_wait_seconds: float


def count_states(store: Store, states: tuple[State, ...] = STATES, limit: int = EXACT_COUNT_LIMIT) -> StateCounts:
    """Count the jobs in each of `states`. A count that reaches `limit` is estimated."""
    with store.connection.read_snapshot() as reader:
        return _count_states(reader, states, limit)


def count_jobs_by_state(store: Store) -> dict[State, int]:
    """Count the jobs in each state by reading every row. A final state with over a million jobs is estimated."""
    statement = t"SELECT {LIVE_STATE}, count(*) FROM stoker.jobs GROUP BY 1"
    counts = dict.fromkeys(STATES, 0)
    ((history_id_span,),) = store.connection.query(
        t"SELECT (SELECT max(id) FROM stoker.history) - (SELECT min(id) FROM stoker.history)"
    )
    if (history_id_span or 0) > _EXACT_HISTORY_COUNT_LIMIT:
        counts |= _count_states(store.connection, FINAL_STATES, _EXACT_HISTORY_COUNT_LIMIT).counts
    else:
        # One statement, so that a job that is moving to history is counted exactly once.
        statement = t"{statement} UNION ALL SELECT state, count(*) FROM stoker.history GROUP BY 1"
    return counts | dict(store.connection.query(statement))


def count_running(store: Store) -> dict[int, int]:
    """Return the number of running jobs for each worker id."""
    with store.connection.read_snapshot() as reader:
        return dict(reader.query(t"SELECT worker_id, count(*) FROM stoker.jobs WHERE state = 'running' GROUP BY 1"))


def count_partitions(store: Store) -> list[PartitionCounts]:
    """Count the jobs that wait for a worker or a permit in each partition, ordered by queue and route."""
    counts_by_partition: dict[QueuePartition, PartitionCounts] = {}

    def add_groups(groups: Iterator[_JobGroup], *, is_blocked: bool) -> None:
        for group in groups:
            counts = PartitionCounts(
                partition=group.partition,
                ready_count=0 if is_blocked else group.job_count,
                blocked_count=group.job_count if is_blocked else 0,
                is_estimate=group.is_truncated,
                max_wait_seconds=max(0, group.max_wait_seconds),
            )
            previous = counts_by_partition.get(group.partition)
            counts_by_partition[group.partition] = counts if previous is None else previous.merge(counts)

    with store.connection.read_snapshot() as reader:
        add_groups(_count_indexed_jobs(reader, READY_INDEX), is_blocked=False)
        add_groups(_count_indexed_jobs(reader, AWAITING_PERMIT_INDEX), is_blocked=True)
        add_groups(_count_unpromoted_jobs(reader), is_blocked=False)
        add_groups(_count_unresolved_jobs(reader), is_blocked=True)
        if truncated_counts := [counts for counts in counts_by_partition.values() if counts.is_estimate]:
            counts_by_partition |= _estimate_partition_counts(reader, truncated_counts)
    return sorted(counts_by_partition.values(), key=lambda counts: (counts.partition.queue, counts.partition.route))


def _count_states(reader: Reader, states: tuple[State, ...], limit: int) -> StateCounts:
    counts: dict[State, int] = {}
    estimated_states: list[State] = []
    for table, table_states in (("jobs", LIVE_STATES), ("history", FINAL_STATES)):
        requested_states = [state for state in states if state in table_states]
        if not requested_states:
            continue
        id_index = IdOrderedIndex(table)
        estimates = _estimate_row_counts(reader, id_index, [id_index.state])
        # Counting up to `limit` may read as many pages, so a state that is reliably far beyond it is not counted.
        skip_threshold = max(2 * limit, estimates.total() * _MIN_RELIABLE_SAMPLE_HITS // _SAMPLE_SIZE)
        for state in requested_states:
            estimate = estimates[(state,)]
            job_count = limit if estimate > skip_threshold else _count_state_up_to(reader, state, limit)
            if job_count >= limit:
                job_count = max(estimate, job_count)
                estimated_states.append(state)
            counts[state] = job_count
    return StateCounts(counts, estimated_states)


def _count_state_up_to(reader: Reader, state: State, limit: int) -> int:
    """Count the jobs in `state`, reading at most `limit` rows of each index that holds them."""
    subqueries = []
    for index in INDEXES_BY_STATE[state]:
        select_jobs = index.build_select(reader.dialect, t"1", limit)
        subqueries.append(t"(SELECT count(*) FROM ({select_jobs}) AS limited_rows)")
    ((job_count,),) = reader.query(t"SELECT {join(' + ', subqueries)}")
    return int(job_count)


def _count_indexed_jobs(reader: Reader, index: PartialIndex) -> Iterator[_JobGroup]:
    """Count each partition's jobs from the head of `index`.

    A ready job of low priority may be the oldest, so the job at the tail also counts for the wait time.
    """
    sql = reader.dialect
    queue_partitions = [partition for partition, _ in partitions.list_partitions(reader, index)]
    limit = max(EXACT_COUNT_LIMIT // max(len(queue_partitions), 1), _MIN_PARTITION_COUNT_LIMIT)

    def build_wait_microseconds(run_at: Template) -> Template:
        # `query_per_key` returns no floats.
        return sql.cast(t"round((stoker.now() - {run_at}) * {_MICROSECONDS_PER_SECOND:d})", int)

    def select_summary(key: Mapping[str, Template]) -> Template:
        in_partition = t"queue = {key['queue']} AND route = {key['route']}"
        select_head = index.build_select(sql, t"run_at", limit, in_partition)
        select_tail = index.build_select(sql, t"run_at", 1, in_partition, descending=True)
        return t"""SELECT count(*) AS job_count, {build_wait_microseconds(t"min(run_at)")} AS head_wait,
            {build_wait_microseconds(t"({select_tail})")} AS tail_wait FROM ({select_head}) AS limited_rows"""

    keys = Rows(
        "queue_partition",
        {"queue": str, "route": str},
        [(partition.queue, partition.route) for partition in queue_partitions],
    )
    summaries = reader.query_per_key(keys, ["job_count", "head_wait", "tail_wait"], select_summary)
    for partition, summary_rows in zip(queue_partitions, summaries, strict=True):
        ((job_count, head_wait_microseconds, tail_wait_microseconds),) = summary_rows
        if job_count:
            yield _JobGroup(
                partition=partition,
                job_count=job_count,
                is_truncated=job_count >= limit,
                max_wait_seconds=max(head_wait_microseconds, tail_wait_microseconds) / _MICROSECONDS_PER_SECOND,
            )


def _count_unpromoted_jobs(reader: Reader) -> Iterator[_JobGroup]:
    """Count the scheduled jobs that are due, but that no worker has promoted to ready."""
    select_due = DUE_INDEX.build_select(reader.dialect, t"queue, route, run_at", EXACT_COUNT_LIMIT)
    rows = reader.query(
        t"SELECT queue, route, count(*), stoker.now() - min(run_at) FROM ({select_due}) AS due GROUP BY 1, 2"
    )
    is_truncated = sum(job_count for _, _, job_count, _ in rows) == EXACT_COUNT_LIMIT
    for queue, route, job_count, wait_seconds in rows:
        yield _JobGroup(QueuePartition.from_route(queue, route), job_count, is_truncated, wait_seconds)


def _count_unresolved_jobs(reader: Reader) -> Iterator[_JobGroup]:
    """Count the blocked jobs with no unfinished prerequisite that no resolver has processed, as no worker runs."""
    item_rows = reader.query(
        t"""SELECT job_id FROM stoker.resolver_queue WHERE due_at <= stoker.now()
        ORDER BY due_at LIMIT {_MAX_RESOLVER_ITEMS:d}"""
    )
    job_ids = [job_id for (job_id,) in item_rows if job_id]
    if not job_ids:
        return
    sql = reader.dialect
    rows = reader.query(
        t"""SELECT queue, route, count(*), stoker.now() - min(run_at) FROM stoker.jobs j
        WHERE {sql.in_ids("id", job_ids)} AND state || '' = 'blocked' AND waiting_semaphore || '' IS NULL
            AND semaphores IS NOT NULL AND (
                SELECT 1 FROM stoker.job_dependencies WHERE child_id = j.id AND is_satisfied = false
                    AND (SELECT 1 FROM stoker.jobs WHERE id = parent_id) IS NOT NULL LIMIT 1
            ) IS NULL
        GROUP BY 1, 2"""
    )
    is_truncated = len(job_ids) == _MAX_RESOLVER_ITEMS
    for queue, route, job_count, wait_seconds in rows:
        yield _JobGroup(QueuePartition.from_route(queue, route), job_count, is_truncated, wait_seconds)


def _estimate_partition_counts(
    reader: Reader, truncated_counts: list[PartitionCounts]
) -> dict[QueuePartition, PartitionCounts]:
    """Raise each truncated count to its estimate from a sample of the `jobs` table."""
    state_expression = t"CASE WHEN {trusted(AWAITING_PERMIT_INDEX.predicate)} THEN 'awaiting' ELSE {LIVE_STATE} END"
    estimates = _estimate_row_counts(reader, IdOrderedIndex("jobs"), [state_expression, t"queue", t"route"])
    counts_by_partition = {}
    for counts in truncated_counts:
        partition = counts.partition
        counts_by_partition[partition] = counts._replace(
            ready_count=max(counts.ready_count, estimates["ready", partition.queue, partition.route]),
            blocked_count=max(counts.blocked_count, estimates["awaiting", partition.queue, partition.route]),
        )
    return counts_by_partition


def _estimate_row_counts(
    reader: Reader, id_index: IdOrderedIndex, expressions: list[Template]
) -> Counter[tuple[Any, ...]]:
    """Estimate the row count of the table of `id_index` for each combination of values of the SQL `expressions`.

    The oldest rows are counted exactly, because their ids are the sparsest. The other rows are sampled by id.
    """
    sql = reader.dialect
    aliases = [trusted(f"group_{position}") for position in range(len(expressions))]
    group_by = join(", ", aliases)
    aliased_columns = join(
        ", ", (t"{expression} AS {alias}" for expression, alias in zip(expressions, aliases, strict=True))
    )
    select_oldest = id_index.build_select(sql, t"id, {aliased_columns}", descending=False)
    rows = reader.query(
        t"""SELECT count(*), max(id), {group_by}
        FROM ({select_oldest} LIMIT {_SAMPLE_SIZE}) AS oldest GROUP BY {group_by}"""
    )
    counts = Counter({tuple(values): row_count for row_count, _, *values in rows})
    if counts.total() < _SAMPLE_SIZE:
        return counts

    last_counted_id = max(max_id for _, max_id, *_ in rows)
    select_newest = id_index.build_select(sql, t"id")
    ((newest_id,),) = reader.query(t"{select_newest} LIMIT 1")
    id_ranges = _split_at_gaps(reader, id_index.table, range(last_counted_id + 1, newest_id + 1))
    id_count = sum(map(len, id_ranges))
    offsets = random.Random(0).sample(range(id_count), min(id_count, _SAMPLE_SIZE))
    sampled_ids = [_get_id_at(id_ranges, offset) for offset in offsets]
    sampled_rows = reader.query(
        t"SELECT {join(', ', expressions)} FROM {qualify(id_index.table)} WHERE {sql.in_ids('id', sampled_ids)}"
    )
    for group_values, hit_count in Counter(sampled_rows).items():
        counts[group_values] += round(hit_count * id_count / len(sampled_ids))
    return counts


def _split_at_gaps(reader: Reader, table: str, ids: range) -> list[range]:
    """Return `ids` without its large gaps, in which a sample would find no row."""
    unchecked_ranges = [ids]
    dense_ranges: list[range] = []
    while unchecked_ranges:
        id_range = unchecked_ranges.pop()
        if len(id_range) > _MIN_ID_GAP and len(dense_ranges) + len(unchecked_ranges) < _MAX_ID_GAPS:
            middle_id = id_range[len(id_range) // 2]
            ((id_below, id_above),) = reader.query(
                t"""SELECT coalesce((SELECT max(id) FROM {qualify(table)} WHERE id <= {middle_id}), 0),
                    coalesce((SELECT min(id) FROM {qualify(table)} WHERE id > {middle_id}), {id_range.stop})"""
            )
            if id_above - id_below > _MIN_ID_GAP:
                unchecked_ranges += [range(id_range.start, id_below + 1), range(id_above, id_range.stop)]
                continue
        dense_ranges.append(id_range)
    return dense_ranges


def _get_id_at(id_ranges: list[range], offset: int) -> int:
    """Return the id at `offset` in the concatenation of `id_ranges`."""
    for id_range in id_ranges[:-1]:
        if offset < len(id_range):
            return id_range[offset]
        offset -= len(id_range)
    return id_ranges[-1][offset]
