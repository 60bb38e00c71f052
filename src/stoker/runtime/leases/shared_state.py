"""The state that a worker shares with its heartbeat and its supervisor.

Under a supervisor it is in shared memory, so that it stays readable while a job holds the worker's GIL. Each structure
has one writer. Times are on `system.clock`, which all processes of a machine share.
"""

import ctypes
from enum import IntEnum
from typing import NamedTuple

MAX_HEALTH_ERROR_BYTES = 199


class WorkerPhase(IntEnum):
    """A worker only moves forward through these, and may skip any."""

    ACTIVE = 0
    RETIRING = 1  # Claims no more jobs, and exits to be replaced once its current jobs have ended.
    STOPPING = 2  # Starts no more jobs, and gives the running ones the grace period.
    FORCE_STOPPING = 3  # Skips the rest of the grace period.


class ExitCause(IntEnum):
    UNKNOWN = 0  # The worker is running, has exited normally, or has crashed.
    FATAL_ERROR = 1  # The worker has logged the error.
    SELF_TERMINATED = 2  # The worker killed itself, as its jobs did not stop when its lease expired.


class LeaseState(ctypes.Structure):
    """Written by the heartbeat."""

    worker_id: int  # 0 while there is no lease.
    lease_valid_until: float  # Jobs may run until then.
    revoked_worker_id: int  # The id that this worker had when its lease was last revoked.
    revoked_at: float
    effective_concurrency: int  # Lower than the configured concurrency after the lease has expired repeatedly.

    _fields_ = (
        ("worker_id", ctypes.c_int64),
        ("lease_valid_until", ctypes.c_double),
        ("revoked_worker_id", ctypes.c_int64),
        ("revoked_at", ctypes.c_double),
        ("effective_concurrency", ctypes.c_int64),
    )


class WorkerStatus(ctypes.Structure):
    """Written by the worker."""

    phase: int  # A `WorkerPhase`.
    exit_cause: int  # An `ExitCause`.
    has_started: bool
    has_retired: bool  # Stays set in the later phases.
    are_descriptors_exhausted: bool  # The process is close to its limit of open files, and starts no job.
    last_active_at: float  # When the job monitor last ran. 0 if the app has no jobs.
    event_loop_active_at: float
    oldest_run_started_at: float  # When the oldest running job started.
    lease_verified_at: float  # When every running job was last seen to be covered by the lease.
    fenced_at: float  # When jobs were last stopped because the lease had expired.
    reverted_worker_id: int  # The last `revoked_worker_id` whose lost runs have been reverted.
    health_error: bytes

    _fields_ = (
        ("phase", ctypes.c_int),
        ("exit_cause", ctypes.c_int),
        ("has_started", ctypes.c_bool),
        ("has_retired", ctypes.c_bool),
        ("are_descriptors_exhausted", ctypes.c_bool),
        ("last_active_at", ctypes.c_double),
        ("event_loop_active_at", ctypes.c_double),
        ("oldest_run_started_at", ctypes.c_double),
        ("lease_verified_at", ctypes.c_double),
        ("fenced_at", ctypes.c_double),
        ("reverted_worker_id", ctypes.c_int64),
        ("health_error", ctypes.c_char * (MAX_HEALTH_ERROR_BYTES + 1)),
    )

    def advance_phase(self, phase: WorkerPhase) -> None:
        if phase == WorkerPhase.RETIRING:
            self.has_retired = True
        if self.phase < phase:
            self.phase = phase


class SupervisorRequest(ctypes.Structure):
    """Written by the supervisor."""

    phase: int  # The `WorkerPhase` that the worker is to enter.

    _fields_ = (("phase", ctypes.c_int),)

    def advance_phase(self, phase: WorkerPhase) -> None:
        if self.phase < phase:
            self.phase = phase


class SharedWorkerState(NamedTuple):
    lease: LeaseState
    status: WorkerStatus
    request: SupervisorRequest

    @classmethod
    def create_local(cls) -> SharedWorkerState:
        """Return the state for a worker with no supervisor."""
        return cls(LeaseState(), WorkerStatus(), SupervisorRequest())

    @property
    def phase(self) -> int:
        """A supervisor's request takes effect at once, before the worker has noticed it."""
        return max(self.status.phase, self.request.phase)

    @property
    def is_stopping(self) -> bool:
        return self.phase >= WorkerPhase.STOPPING

    @property
    def is_retiring(self) -> bool:
        return self.status.has_retired or self.request.phase == WorkerPhase.RETIRING

    @property
    def unreverted_worker_id(self) -> int:
        """The id of a revoked lease whose runs still count as lost although the worker had stopped them, or 0."""
        worker_id = self.lease.revoked_worker_id
        return 0 if worker_id == self.status.reverted_worker_id else worker_id
