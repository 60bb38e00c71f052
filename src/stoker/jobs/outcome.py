"""The outcome of a run, and the rules that derive it from an exception."""

from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from stoker.durations import to_seconds
from stoker.errors import ConfigurationError
from stoker.jobs.compatibility import SignatureMismatch
from stoker.jobs.definition import JobDefinition
from stoker.jobs.failure import Failure, describe_error
from stoker.jobs.redaction import Secrets
from stoker.jobs.retry import Abort, Retry, Snooze
from stoker.jobs.states import State

type OutcomeKind = Literal["succeeded", "failed", "snoozed", "released", "cancelled", "lost"]

_OUTCOME_OVERHEAD_BYTES = 1000
# The stored error type of a `SignatureMismatch`, which is private. Users know its base class.
_SIGNATURE_MISMATCH_ERROR_TYPE = "ArgumentError"


class Outcome(Struct):
    """How a run ended, and what happens to its job next.

    Attributes:
        kind: How the run ended.
        next_state: The job's next state.
        delay: The seconds until the job is due again, if `next_state` is `scheduled`.
        result: The return value as JSON.
        failure: The error that ended the run.
        output: The standard output and standard error of a command.
        semaphores: As JSON, the semaphores from which the job must acquire permits before it runs.
        rejected_by: The hash of a signature that the job's arguments do not match. `failure` then applies only if no
            other version of the code accepts the job.
        result_error: Why the return value of a successful run is not stored.
    """

    kind: OutcomeKind
    next_state: State
    delay: float = 0
    result: str | None = None
    failure: Failure | None = None
    output: str | None = None
    semaphores: str | None = None
    rejected_by: str | None = None
    result_error: str | None = None

    @property
    def counts_as_attempt(self) -> bool:
        return self.kind in ("succeeded", "failed", "cancelled")

    @property
    def estimated_bytes(self) -> int:
        """The approximate amount of data that recording this outcome sends to the database."""
        byte_count = _OUTCOME_OVERHEAD_BYTES + len(self.result or "") + len(self.output or "")
        if self.failure:
            byte_count += len(self.failure.message) + len(self.failure.traceback)
        return byte_count


SUCCEEDED = Outcome(kind="succeeded", next_state="succeeded")
RELEASED = Outcome(kind="released", next_state="ready")
CANCELLED = Outcome(kind="cancelled", next_state="cancelled")


class NonRetryableError(Exception):
    """Wraps an error that a retry would repeat: the arguments or the result do not match the job's signature.

    The wrapped error is the only argument.
    """


def resolve_error_outcome(definition: JobDefinition, attempt: int, secrets: Secrets, error: BaseException) -> Outcome:
    """Return the outcome of attempt number `attempt`, which raised `error`.

    `secrets` are scrubbed from the failure, because an error often quotes an argument, and is written to logs, alerts
    and the database.
    """
    if isinstance(error, Snooze):
        with suppress(ConfigurationError):  # A subclass may set an invalid `delay`. That is an ordinary failure.
            return Outcome(kind="snoozed", next_state="scheduled", delay=to_seconds(error.delay, "delay"))

    if isinstance(error, NonRetryableError):
        wrapped_error = error.args[0]
        failure = describe_error(wrapped_error, secrets)
        if isinstance(wrapped_error, SignatureMismatch):
            failure = replace(failure, type=_SIGNATURE_MISMATCH_ERROR_TYPE)
            return Outcome(kind="released", next_state="ready", failure=failure, rejected_by=definition.signature_hash)
        return Outcome(kind="failed", next_state="failed", failure=failure)

    failure = describe_error(error, secrets)
    if isinstance(error, Abort) or attempt > definition.retry_policy.count:
        return Outcome(kind="failed", next_state="failed", failure=failure)
    try:
        delay = definition.retry_policy.compute_delay(attempt, error)
    except BaseException as policy_error:
        policy_failure = describe_error(policy_error, secrets)
        suffix = f"\nThe retry policy failed too, so the default delay applies: {policy_failure}\n"
        failure = replace(failure, traceback=failure.traceback + suffix)
        delay = Retry().compute_delay(attempt, error)
    return Outcome(kind="failed", next_state="scheduled", delay=delay, failure=failure)
