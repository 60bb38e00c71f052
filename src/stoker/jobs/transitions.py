"""The job state machine: what a finished run does to its job.

Whether an error leads to a retry is decided earlier, by `stoker.jobs.outcome.resolve_error_outcome`.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from stoker.jobs.failure import Failure
from stoker.jobs.outcome import Outcome
from stoker.jobs.states import FAIL_AFTER_EXCLUSIVE_LOST_RUNS, FAIL_AFTER_LOST_RUNS, FINAL_STATES, State

# Why Stoker cancelled a job. Code tests this value, never the `reason` text that is stored for display.
type ReasonCode = Literal["expired", "prerequisite_failed"]

EXPIRED_REASON = "it expired before it could start"

# How many earlier lost runs `resolve_transition` examines. The run that has just been lost completes the sequence.
LOSS_HISTORY_LENGTH = FAIL_AFTER_EXCLUSIVE_LOST_RUNS - 1


class RunningJob(NamedTuple):
    """The stored state of a running job, as far as its next transition depends on it."""

    attempt: int  # Includes the current run, as each claim increments it.
    lost_count: int = 0
    semaphores: str | None = None  # The stored JSON, or None if the resolver does not manage the job.
    is_cancelling: bool = False
    is_expired: bool = False
    # An earlier run rejected the job's arguments, and no worker accepted them within the signature timeout.
    has_signature_timeout_expired: bool = False


class Transition(NamedTuple):
    """The state of a job after a run."""

    outcome: Outcome  # The outcome to record for the run, which may differ from the reported outcome.
    state: State
    attempt: int
    lost_count: int
    semaphores: str | None  # The semaphores to acquire before the next run.
    reason: str | None
    reason_code: ReasonCode | None

    @property
    def is_final(self) -> bool:
        return self.state in FINAL_STATES


def resolve_transition(
    job: RunningJob, outcome: Outcome, *, was_only_run: bool = False, loss_history: Sequence[bool] = ()
) -> Transition:
    """Return the state of `job` after a run that reported `outcome`.

    Before a run, the claim and the resolver move a job through these states:

        scheduled -> ready       it is due
        scheduled -> blocked     it is due, and is managed by the resolver
        blocked   -> ready       its prerequisites have ended, and it holds all of its permits
        ready     -> running     a worker claims it, which increments `attempt`

    A waiting job can also be cancelled, and a manual retry returns a failed or cancelled job to `scheduled`. This
    function decides the transitions out of `running`:

        The run                                  Next state   Counts as an attempt
        succeeded                                succeeded    yes
        was cancelled                            cancelled    yes
        failed, and will be retried              scheduled    yes
        failed, and will not be retried          failed       yes
        snoozed                                  scheduled    no
        was released                             ready        no
        rejected the arguments                   ready        no
        ... after the signature timeout          failed       yes
        was lost with its worker                 ready        no, but increments `lost_count`
        ... too often, as the worker's only job  failed       no, but increments `lost_count`

    Two rules then apply to a job that would run again. If its cancellation was requested or it has expired, it is
    `cancelled`. Otherwise, if it has semaphores, it is `blocked` instead of `ready`, as each run needs new permits.

    Args:
        job: The job's stored state.
        outcome: The outcome that was reported for the run.
        was_only_run: Whether the run was lost while its worker held no other job.
        loss_history: `was_only_run` for each of the job's last `LOSS_HISTORY_LENGTH` lost runs. Required only if
            `needs_loss_history` returns True.
    """
    if outcome.rejected_by:
        outcome = _resolve_signature_rejection(job, outcome)
    elif needs_loss_history(job, outcome, was_only_run=was_only_run) and all(loss_history):
        message = f"{job.lost_count + 1} of its runs ended with the death of their worker"
        outcome = Outcome("lost", next_state="failed", failure=Failure("WorkerLost", message))

    state = outcome.next_state
    semaphores = outcome.semaphores or job.semaphores
    reason = outcome.result_error
    reason_code: ReasonCode | None = None
    if state not in FINAL_STATES:
        if job.is_cancelling:
            state = "cancelled"
            reason = None
        elif job.is_expired:
            state = "cancelled"
            reason = EXPIRED_REASON
            reason_code = "expired"
        elif state == "ready" and semaphores:
            state = "blocked"
    return Transition(
        outcome=outcome,
        state=state,
        attempt=job.attempt if outcome.counts_as_attempt else job.attempt - 1,
        lost_count=job.lost_count + 1 if outcome.kind == "lost" else job.lost_count,
        semaphores=semaphores,
        reason=reason,
        reason_code=reason_code,
    )


def needs_loss_history(job: RunningJob, outcome: Outcome, *, was_only_run: bool) -> bool:
    """Return whether this run fails `job` as `WorkerLost` if its latest earlier lost runs also ran alone."""
    return outcome.kind == "lost" and was_only_run and job.lost_count + 1 >= FAIL_AFTER_LOST_RUNS


def _resolve_signature_rejection(job: RunningJob, outcome: Outcome) -> Outcome:
    """Release the job for a worker with another signature, or fail it if it has already waited for one."""
    if job.has_signature_timeout_expired:
        return Outcome("failed", next_state="failed", failure=outcome.failure)
    return Outcome("released", next_state="ready", rejected_by=outcome.rejected_by)
