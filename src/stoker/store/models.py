"""The records that pass between the store and its callers on the hot path.

Times are seconds on the database's clock. SQL reads and writes the `array_like` records by position, and the others
by key, so field order and encoded field names are part of the schema.
"""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

NO_JOB_ID = 0  # In the row of a unique key for which no job has been committed.
PROMOTE_BATCH_SIZE = 1000  # Scheduled jobs that one claim makes ready, at most.
MAX_BATCH_BYTES = 8 * 2**20  # A batch of claimed jobs ends with the job that takes it past this size.

_FENCING_TOKEN_BYTES = 6
# Estimated encoded sizes, apart from the arguments.
_JOB_OVERHEAD_BYTES = 100
_DEPENDENCY_BYTES = 30


class FlowOptions(Struct, frozen=True, omit_defaults=True):
    """Options that few jobs have. Jobs without any are inserted by a faster statement."""

    batch: str | None = None
    expires_at: float | None = None
    expires_in: float | None = None
    key: str | None = None  # The unique key. A `JobInsertParams` that has one holds a single job.
    replace: bool = False  # Whether this job overwrites an unclaimed duplicate.
    key_window: float | None = None
    after: tuple[int, ...] = ()  # The ids of the prerequisites.
    ignore_failure: bool = False  # Run even if a prerequisite does not succeed.
    semaphores: str | None = None  # JSON.
    # The first semaphore, if the job has no prerequisites.
    waiting_semaphore: str | None = None
    trace: str | None = None


class JobInsertParams(Struct, array_like=True, gc=False):
    """A group of new jobs that differ only in their arguments."""

    name: str
    queue: str
    priority: int
    delay: float
    at: float | None
    args: list[str]  # One JSON document for each job.
    schedule_id: int | None = None
    scheduled_for: float | None = None
    is_blocked: bool = False
    flow: FlowOptions | None = None
    app: str = ""  # Empty if the owner is not known yet.


class InsertResult(Struct, array_like=True, gc=False):
    """The result of inserting one job. For a duplicate unique key, `job_id` is the id of the existing job."""

    job_id: int
    is_duplicate: bool = False


class ClaimedJob(Struct, array_like=True, gc=False):
    """A job that a worker holds. Every write about this run passes `fencing_token`, which never repeats for one id."""

    id: int
    claim_number: int  # Counts the claims of this job. A failover can repeat a number.
    attempt: int
    name: str
    args: str
    due_at: float
    lost_count: int = 0
    schedule_id: int | None = None
    checkpoint: str | None = None
    semaphores: str | None = None  # The semaphores whose permits the job has acquired, as JSON.
    expires_in: float | None = None
    trace: str | None = None
    first_due_at: float | None = None  # Set if it differs from `due_at`: for a tick, a past `at`, or a retry.
    fencing_token: int = 0

    @property
    def scheduled_for(self) -> float:
        return self.due_at if self.first_due_at is None else self.first_due_at


class Progress(Struct, frozen=True, omit_defaults=True):
    """The progress that a run has reported."""

    done: float | None = None
    total: float | None = None
    stopping: str | None = None  # The reason for a stop request that the run has not yet obeyed.


class JobSuccess(Struct, array_like=True, gc=False, frozen=True):
    """A successful run that affects no other row, and so can be recorded in bulk with the next claim."""

    job_id: int
    fencing_token: int
    duration_seconds: float
    keep: bool  # Whether the job is written to history.
    result: str | None


class QueuePartition(NamedTuple):
    """The jobs of one queue that the same workers can run."""

    queue: str
    name: str
    app: str
    rejected_by: str | None = None  # Space-separated hashes of the signatures that the jobs' arguments do not match.

    @classmethod
    def from_route(cls, queue: str, route: str) -> QueuePartition:
        return cls(queue, *route.split("\n"))

    @property
    def route(self) -> str:
        """The value of the generated column `route`."""
        return "\n".join(part for part in (self.name, self.app, self.rejected_by) if part is not None)


class WorkerCapabilities(Struct, frozen=True):
    """The jobs that a worker can run."""

    app: str
    names: frozenset[str]
    queues: frozenset[str] | None = None  # None means every queue.
    signatures: frozenset[str] = frozenset()

    def has_code(self, partition: QueuePartition) -> bool:
        """Return whether the worker's app declares the job. Jobs with no owner count, since the app adopts them."""
        return partition.app in (self.app, "") and partition.name in self.names

    def has_rejected(self, partition: QueuePartition) -> bool:
        return partition.rejected_by is not None and not self.signatures.isdisjoint(partition.rejected_by.split())

    def can_run(self, partition: QueuePartition) -> bool:
        has_queue = self.queues is None or partition.queue in self.queues
        return has_queue and self.has_code(partition) and not self.has_rejected(partition)


class ClaimRequest(NamedTuple):
    """The input of `complete_and_claim`."""

    worker_id: int
    capabilities: WorkerCapabilities
    successes: list[JobSuccess]
    claim_limit: int
    free_slot_count: int  # Jobs that could start at once. Caps the claim while a previously lost job is ready.
    cursor: str | None = None  # From the last response. None scans from the head, and promotes the jobs that are due.
    last_queue: str = ""  # Queues are served round-robin, starting after this one.
    server_id: int | None = None  # From the last response. If the server's id has changed, nothing is claimed.


class DueTimes(Struct, array_like=True):
    """Seconds until the next job, tick, alert and resolver item are due. None means that there is none."""

    next_job: float | None
    next_tick: float | None
    next_alert: float | None
    next_resolver_item: float | None
    next_adoption: float | None  # 0 if a job with one of this worker's names has no owner.


class ClaimResponse(NamedTuple):
    """The output of `complete_and_claim`."""

    jobs: list[ClaimedJob]
    completed_count: int
    cancelling_ids: list[int]  # This worker's jobs whose cancellation has been requested.
    cursor: str
    last_queue: str
    scan_seconds: float  # The time that a scan from the head took.
    now: float
    due_times: DueTimes | None  # Set only after a scan from the head.
    server_id: int = 0  # Changes when the database is restarted, promoted or restored.


def create_fencing_token() -> int:
    """Return a token for the jobs of one claim. It is random, so no copy of the database can issue it again."""
    return int.from_bytes(os.urandom(_FENCING_TOKEN_BYTES)) + 1


def decode_insert_results(signed_ids: Sequence[int]) -> list[InsertResult]:
    """Convert the backends' wire format, in which a duplicate is the negated id of the existing job."""
    if min(signed_ids, default=0) >= 0:  # The common case runs no bytecode for each job.
        return list(map(InsertResult, signed_ids))
    return [InsertResult(abs(signed_id), signed_id < 0) for signed_id in signed_ids]


def has_flow_options(params: Sequence[JobInsertParams]) -> bool:
    return any(group.flow for group in params)


def is_single_plain_job(params: Sequence[JobInsertParams]) -> bool:
    """Return whether `params` is one job that is due now and has no options. This common case has its own statement."""
    group = params[0]
    return len(params) == len(group.args) == 1 and not (group.delay or group.at or group.schedule_id or group.flow)


def estimate_size(params: Sequence[JobInsertParams]) -> int:
    """Return the approximate size of the jobs in bytes."""
    return sum(
        sum(map(len, group.args)) + _JOB_OVERHEAD_BYTES + _DEPENDENCY_BYTES * _count_dependencies(group)
        for group in params
    )


def _count_dependencies(group: JobInsertParams) -> int:
    return len(group.args) * len(group.flow.after) if group.flow else 0


def merge_insert_params(params: list[JobInsertParams]) -> list[JobInsertParams]:
    """Merge adjacent groups that have the same options and no unique key."""
    if len(params) == 1:
        return params
    merged: list[JobInsertParams] = []
    previous_options = None
    for group in params:
        options = (group.name, group.queue, group.priority, group.delay, group.at, group.flow, group.app)
        if options != previous_options or (group.flow and group.flow.key is not None):
            merged.append(replace(group, args=[]))
            previous_options = options
        merged[-1].args += group.args
    return merged


def split_by_size(params: Sequence[JobInsertParams], max_bytes: int) -> Iterator[list[JobInsertParams]]:
    """Yield the same jobs in order, in chunks that each end with the job that takes them past `max_bytes`."""
    chunk: list[JobInsertParams] = []
    chunk_bytes = 0
    for group in params:
        start = 0
        for end, args in enumerate(group.args, 1):
            chunk_bytes += len(args) + _JOB_OVERHEAD_BYTES
            if chunk_bytes > max_bytes:
                yield [*chunk, replace(group, args=group.args[start:end])]
                chunk = []
                chunk_bytes = 0
                start = end
        if start < len(group.args):
            chunk.append(replace(group, args=group.args[start:]) if start else group)
    if chunk:
        yield chunk
