"""The public interface through which a job reads and controls its own run."""

import asyncio
import time
from datetime import datetime
from typing import Any, NamedTuple

from stoker.core.events import log
from stoker.durations import to_datetime
from stoker.errors import ArgumentError, ConfigurationError, DatabaseUnavailable, RunSuperseded, WrongState
from stoker.jobs import redaction
from stoker.jobs.serialization import get_untyped_codec
from stoker.runtime.execution.run import Run, current_run
from stoker.store.jobs import job_queue
from stoker.store.models import Progress

_CHECKPOINT_RETRY_SECONDS = 0.25
_CHECKPOINT_WARNING_INTERVAL_SECONDS = 60
_MAX_PROGRESS = 2**63


def current() -> Current:
    """Return the run that the calling code is part of.

    Raises:
        ConfigurationError: The code is not running inside a job.
    """
    run = current_run.get(None)
    if run is None:
        raise ConfigurationError("current() works only inside a job that a worker is running.")
    return Current(run)


class Prerequisite(NamedTuple):
    """A job that was passed as `after`. Only `id` is set if the job is not in history.

    Attributes:
        id: The job's id.
        name: The job's name.
        state: "succeeded", "failed" or "cancelled".
        result: What the job returned, or None.
    """

    id: int
    name: str | None
    state: str | None
    result: Any


class Current:
    """The current run of a job, as returned by `current()`."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def id(self) -> int:
        """The job's id, which is the same in all of its runs."""
        return self._run.job.id

    @property
    def name(self) -> str:
        """The name under which the job is declared."""
        return self._run.definition.name

    @property
    def args(self) -> Any:
        """The arguments by name, as JSON types and with the job's `redact` applied, so that they are safe to log."""
        redacted_args, _ = redaction.redact_arguments(self._run.job.args, self._run.definition.secret_paths)
        return redacted_args

    @property
    def attempt(self) -> int:
        """The attempt number, from 1. A run that was lost, snoozed or released does not count."""
        return self._run.job.attempt

    @property
    def scheduled_for(self) -> datetime:
        """The tick that this run stands for or, for a job with no schedule, when it was first due."""
        return to_datetime(self._run.job.scheduled_for)

    @property
    def stopping(self) -> bool:
        """Whether the job should stop soon. A job that reads True and then returns is treated as unfinished."""
        run = self._run
        run.has_observed_stop = run.stop_reason is not None or run.context.stop_flag.is_stopping
        return run.has_observed_stop

    def progress(self, done: float, total: float | None = None) -> None:
        """Report the job's progress. This does no I/O: the worker stores the latest value about once a second.

        Args:
            done: The amount of work that is complete.
            total: The total amount of work, if known.

        Raises:
            ArgumentError: A value is not a finite number that fits in 64 bits.
        """
        if not all(isinstance(number, int | float) and abs(number) < _MAX_PROGRESS for number in (done, total or 0)):
            raise ArgumentError(f"{self._run}: progress takes finite numbers that fit in 64 bits.")
        self._run.progress = Progress(float(done), None if total is None else float(total))

    async def aprogress(self, done: float, total: float | None = None) -> None:
        """The async variant of `progress`."""
        self.progress(done, total)

    @property
    def last_checkpoint(self) -> Any:
        """The value that this or an earlier run last passed to `checkpoint`, or None."""
        text = self._run.job.checkpoint
        return get_untyped_codec("the checkpoint").load(text) if text else None

    def checkpoint(self, value: object) -> None:
        """Store a value for later runs of this job. It is durable when this returns.

        Args:
            value: Any value of JSON's types.

        Raises:
            ArgumentError: `value` cannot be stored as JSON.
            WrongState: The job has already called `complete_in`.
            RunSuperseded: The job now belongs to another run.
            DatabaseUnavailable: SQLite stays locked, or the run is asked to stop during an outage.
        """
        run = self._run
        text = get_untyped_codec("the checkpoint").dump(value)
        if run.has_called_complete_in:
            raise WrongState(f"{run}: a checkpoint after complete_in would never be read. Leave it out.")
        if not _save_checkpoint(run, text):
            raise RunSuperseded
        run.job.checkpoint = text

    async def acheckpoint(self, value: object) -> None:
        """The async variant of `checkpoint`."""
        await asyncio.to_thread(self.checkpoint, value)

    def prerequisites(self) -> list[Prerequisite]:
        """Return the jobs that were passed as `after`, in that order.

        The result of a job of this app is restored to its annotated type. Any other result has JSON's types.
        """
        from stoker.store.flow import dependencies
        from stoker.store.reporting import inherited_secrets

        context = self._run.context
        store = context.get_store()
        self._run.inherited_secrets = inherited_secrets.read_prerequisite_secrets(store, self.id)
        prerequisites = []
        for job_id, name, state, result, is_same_app in dependencies.read_prerequisite_results(store, self.id):
            definition = context.definitions.get(name or "") if is_same_app else None
            codec = definition.result_codec if definition else get_untyped_codec("the result")
            prerequisites.append(Prerequisite(job_id, name, state, codec.load(result) if result else None))
        return prerequisites

    async def aprerequisites(self) -> list[Prerequisite]:
        """The async variant of `prerequisites`."""
        return await asyncio.to_thread(self.prerequisites)

    def complete_in(self, tx: object, result: object = None) -> None:
        """Make the job's success part of a transaction, so that it commits with the job's own writes, exactly once.

        Args:
            tx: The application's session or connection, on Stoker's database. The caller commits it.
            result: The job's result. What the function then returns is ignored.

        Raises:
            TransactionError: `tx` is of an unsupported type, is on another database, or has no open transaction.
            ArgumentError: `result` cannot be stored.
            RunSuperseded: The job now belongs to another run, and the transaction must be rolled back.
        """
        run = self._run
        job_queue.complete_in_transaction(
            run.context.get_store(), tx, run.job, keep=run.definition.keep, result=self._encode_result(result)
        )
        run.mark_complete_in_called()

    async def acomplete_in(self, tx: object, result: object = None) -> None:
        """The async variant of `complete_in`, which also accepts an async session or connection."""
        run = self._run
        await job_queue.acomplete_in_transaction(
            run.context.get_store(), tx, run.job, keep=run.definition.keep, result=self._encode_result(result)
        )
        run.mark_complete_in_called()

    def _encode_result(self, result: object) -> str | None:
        return None if result is None else self._run.definition.result_codec.dump(result)


def _save_checkpoint(run: Run, text: str) -> bool:
    """Wait out an outage, so that it costs no attempt. Returns False if the run no longer holds its job."""
    from stoker.store.jobs import running_jobs

    store = run.context.get_store()
    next_warning_at = 0.0
    while True:
        try:
            return running_jobs.save_checkpoint(store, run.job, text)
        except DatabaseUnavailable as error:
            # With a single writer the call has already waited, perhaps for a lock that this job holds.
            if run.stop_reason or store.has_single_writer:
                raise
            if time.monotonic() >= next_warning_at:
                next_warning_at = time.monotonic() + _CHECKPOINT_WARNING_INTERVAL_SECONDS
                log.warning("%s is waiting to store its checkpoint: %s", run, error)
            time.sleep(_CHECKPOINT_RETRY_SECONDS)
