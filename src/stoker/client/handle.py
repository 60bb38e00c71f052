"""The handle that `enqueue` returns, which polls for the job's result."""

import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, cast

from msgspec import Struct

from stoker.durations import Duration, to_seconds
from stoker.errors import ArgumentError, ConfigurationError, JobFailed
from stoker.formatting import format_duration
from stoker.jobs.definition import JobDefinition
from stoker.jobs.states import LIVE_STATES

if TYPE_CHECKING:
    from stoker.store.reporting.job_records import JobRecord
    from stoker.store.store import Store

_MIN_POLL_INTERVAL_SECONDS = 0.002
_MAX_POLL_INTERVAL_SECONDS = 0.5
_POLL_BACKOFF_FRACTION = 0.1  # The poll interval grows by this fraction of the time already waited.

_PENDING = object()  # Stands for the result of an unfinished job, since None is a valid result.


class _Job(Protocol):
    """The part of `Job` that a handle uses. Importing `Job` would be circular."""

    definition: JobDefinition

    def get_store(self) -> Store: ...


class Handle[T](Struct, frozen=True):
    """A reference to an enqueued job.

    Attributes:
        id: The job's id.
        duplicate: Whether another job already had the `key`. If so, no job was added, and `id` is that job's.
    """

    id: int
    _job: _Job
    duplicate: bool = False

    def __repr__(self) -> str:
        return f"<Handle of {self._label}>"

    @property
    def _label(self) -> str:
        return f'job {self.id} "{self._job.definition.name}"'

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the job to finish.

        Args:
            timeout: The maximum wait, in seconds or as a `timedelta`. Defaults to no limit.

        Returns:
            The job's return value, restored from its annotation.

        Raises:
            JobFailed: The job failed or was cancelled.
            ArgumentError: The job succeeded, but its result could not be stored.
            NotFound: The job does not exist, for example because its transaction was rolled back.
            ConfigurationError: The job has `keep=False`.
            TimeoutError: The job did not finish within `timeout`. It stays enqueued.
        """
        poll_intervals = self._iterate_poll_intervals(timeout)
        while (result := self._poll_result()) is _PENDING:
            time.sleep(next(poll_intervals))
        return cast(T, result)

    async def aresult(self, timeout: Duration | None = None) -> T:
        """The async variant of `result`."""
        import asyncio

        poll_intervals = self._iterate_poll_intervals(timeout)
        while (result := await asyncio.to_thread(self._poll_result)) is _PENDING:
            await asyncio.sleep(next(poll_intervals))
        return cast(T, result)

    def _poll_result(self) -> Any:
        """Return the job's result, or `_PENDING` if it is unfinished. Raise if it finished without a result."""
        from stoker.store.reporting import job_records

        definition = self._job.definition
        store = self._job.get_store()
        if not definition.keep:
            raise ConfigurationError(f"{self._label} has keep=False, so its result is not stored. Remove that option.")
        state, result_json, reason = job_records.read_result(store, self.id)
        if state in LIVE_STATES:
            return _PENDING
        if state == "succeeded":
            if reason:
                raise ArgumentError(f"{self._label} succeeded, but {reason}")
            return definition.result_codec.load(result_json) if result_json else None
        record = job_records.read_jobs(store, [self.id])[0]
        if state == "cancelled":
            suffix = f": {record.reason}" if record.reason else ""
            raise JobFailed(f"{self._label} was cancelled{suffix}")
        raise self._build_failure_error(record)

    def _build_failure_error(self, record: JobRecord) -> JobFailed:
        if not record.errors:
            return JobFailed(f"{self._label} failed")
        last_error = record.errors[-1]
        error = JobFailed(f"{self._label} failed: {last_error}")
        if last_error.traceback:
            error.add_note(last_error.traceback.rstrip())
        return error

    def _iterate_poll_intervals(self, timeout: Duration | None) -> Iterator[float]:
        """Yield growing intervals in seconds, and raise `TimeoutError` once `timeout` has elapsed."""
        started_at = time.monotonic()
        timeout_seconds = math.inf if timeout is None else to_seconds(timeout, "timeout")
        while (elapsed_seconds := time.monotonic() - started_at) < timeout_seconds:
            interval_seconds = _MIN_POLL_INTERVAL_SECONDS + elapsed_seconds * _POLL_BACKOFF_FRACTION
            yield min(interval_seconds, _MAX_POLL_INTERVAL_SECONDS, timeout_seconds - elapsed_seconds)
        raise TimeoutError(f"{self._label} has not ended after {format_duration(timeout_seconds)}. It stays enqueued.")
