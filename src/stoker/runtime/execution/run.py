"""One run of a job, from its claim until its outcome is recorded."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from msgspec import Struct

from stoker.formatting import format_duration
from stoker.hosting.injection.providers import Providers
from stoker.jobs.definition import JobDefinition
from stoker.jobs.failure import Failure
from stoker.jobs.outcome import CANCELLED, RELEASED, Outcome, resolve_error_outcome
from stoker.jobs.redaction import NO_SECRETS, Secrets, has_marker, redact_arguments
from stoker.store.models import ClaimedJob, Progress
from stoker.store.store import Store
from stoker.system import clock

if TYPE_CHECKING:
    from stoker.runtime.execution.resources import RunResources

# "release" returns the job to the queue without using an attempt: at a shutdown, or when the lease is lost.
type StopReason = Literal["timeout", "cancel", "release"]

# From SIGTERM to SIGKILL. A job that is released may be about to start elsewhere, and gets less.
_TERMINATION_TIMEOUT_SECONDS = 2.0
_RELEASE_TERMINATION_TIMEOUT_SECONDS = 0.2

SNOOZED_BY_WORKER = Outcome(
    "snoozed", next_state="scheduled", delay=1
)  # For a job that this worker cannot run at present.

current_run: ContextVar[Run] = ContextVar("stoker.current_run")


class StopFlag(Protocol):
    @property
    def is_stopping(self) -> bool:
        """Whether the worker is shutting down."""


class ExecutionContext(NamedTuple):
    """What the runs of one process have in common."""

    providers: Providers
    loop: asyncio.AbstractEventLoop
    context_variables: Context  # Each run starts from a copy, so that no value passes from one job to the next.
    get_store: Callable[[], Store]
    stop_flag: StopFlag
    definitions: Mapping[str, JobDefinition] = {}
    lock_name: str = ""  # Of the worker's lock file.


class Run(Struct, eq=False):
    """Times are on `system.clock`, and are 0 until the event has happened."""

    job: ClaimedJob
    definition: JobDefinition
    context: ExecutionContext
    worker_id: int  # Of the lease under which the job was claimed.
    claimed_at: float = 0  # When the request that claimed the job was sent.
    started_at: float = 0
    ended_at: float = 0
    deadline: float = 0
    outcome: Outcome | None = None
    stop_reason: StopReason | None = None
    stop_requested_at: float = 0
    interrupt: Callable[[], object] | None = None  # Set by an executor that can stop the code by force.
    is_process_starting: bool = False  # The child process is not ready, so the job's code has not started.
    has_observed_stop: bool = False  # The job may have returned early, so a normal return is not a success.
    has_called_complete_in: bool = False
    progress: Progress | None = None
    output: str | None = None  # Of a command.
    inherited_secrets: Secrets = NO_SECRETS  # Of the prerequisites whose results the job has read.
    resources: RunResources | None = None  # Created when the job first starts a subprocess, a thread or a call.
    pending_outcome: Outcome | None = None  # Set while the job's code has returned and its resources have not ended.
    returned_at: float = 0  # When `pending_outcome` was set.
    is_fenced: bool = False  # The lease is lost, so the outcome is withheld until it is valid or the process exits.

    def __str__(self) -> str:
        return f'job {self.job.id} "{self.job.name}"'

    @property
    def run_id(self) -> tuple[int, int]:
        return self.job.id, self.job.fencing_token

    @property
    def is_active(self) -> bool:
        return bool(self.started_at) and not self.ended_at

    @property
    def was_stopped(self) -> bool:
        """Whether the run was asked to stop, or has returned early because of a shutdown."""
        if self.stop_reason is not None:
            return True
        return self.pending_outcome is not None and self.pending_outcome.kind == "released"

    @property
    def termination_timeout(self) -> float:
        """The seconds that the run's subprocesses have between SIGTERM and SIGKILL."""
        return _RELEASE_TERMINATION_TIMEOUT_SECONDS if self.stop_reason == "release" else _TERMINATION_TIMEOUT_SECONDS

    def request_stop(self, reason: StopReason) -> None:
        if self.stop_reason is None:
            self.stop_requested_at = clock()
            self.stop_reason = reason
            if interrupt := self.interrupt:
                interrupt()
            self._terminate_subprocesses()

    def _terminate_subprocesses(self) -> None:
        """The job's code may be blocked on a subprocess, where no cancellation reaches it."""
        if self.resources is None or self.ended_at:
            return
        if processes := self.resources.get_running_processes():
            self.has_observed_stop = True
            threading.Thread(
                target=self.resources.terminate_processes,
                args=(self.termination_timeout, processes),
                name="stoker-terminate",
                daemon=True,
            ).start()

    def mark_complete_in_called(self) -> None:
        self.has_called_complete_in = True

    def start_timeout(self, extra_seconds: float = 0) -> None:
        if timeout := self.definition.timeout_seconds:
            self.deadline = clock() + timeout + extra_seconds

    def build_error_outcome(self, error: BaseException) -> Outcome:
        """Apply the job's retry policy to `error`."""
        return resolve_error_outcome(self.definition, self.job.attempt, self.find_secrets(), error)

    def find_secrets(self) -> Secrets:
        """Return the values that no text about this run may show."""
        if not self.definition.secret_paths and not has_marker(self.job.args):
            return self.inherited_secrets
        _, secrets = redact_arguments(self.job.args, self.definition.secret_paths)
        return secrets | self.inherited_secrets

    def resolve_stopped_outcome(self, outcome: Outcome) -> Outcome:
        """Return the outcome of a run that was asked to stop. An error raised while stopping is not its failure."""
        if outcome.kind == "succeeded" or self.stop_reason is None:
            return outcome
        if self.stop_reason == "timeout":
            error = TimeoutError(f"it did not finish within {format_duration(self.definition.timeout_seconds or 0)}")
            timeout_outcome = self.build_error_outcome(error)
            interrupted_traceback = outcome.failure.traceback if outcome.failure else ""
            timeout_outcome.failure = Failure("TimeoutError", str(error), interrupted_traceback)
            return timeout_outcome
        return CANCELLED if self.stop_reason == "cancel" else RELEASED
