"""`app.jobs`: querying, retrying, cancelling and deleting stored jobs."""

import builtins
import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Literal, NamedTuple, TypedDict, Unpack

from msgspec import Struct

from stoker.client.async_variants import make_async
from stoker.errors import ConfigurationError, WrongState
from stoker.jobs.definition import check_name, check_options
from stoker.jobs.states import LIVE_STATES, STATES, State
from stoker.store.jobs import bulk_actions
from stoker.store.reporting import failure_groups, job_counts, job_records, job_search
from stoker.store.reporting.failure_groups import FailureGroup
from stoker.store.reporting.job_records import JobRecord
from stoker.store.store import Store

type BulkAction = Literal["retry", "cancel", "delete"]

_MAX_LIMIT = 1_000_000
_PAGE_TIMEOUT_SECONDS = 0.06


class _ActionSpec(NamedTuple):
    operation: bulk_actions.Operation
    default_states: tuple[State, ...]
    explicit_states: tuple[State, ...] = ()  # The action applies to these only if the `state` filter names one.


_ACTION_SPECS: dict[BulkAction, _ActionSpec] = {
    "retry": _ActionSpec(
        bulk_actions.retry_jobs, default_states=("failed", "cancelled"), explicit_states=("scheduled",)
    ),
    "cancel": _ActionSpec(bulk_actions.cancel_jobs, default_states=LIVE_STATES),
    "delete": _ActionSpec(
        bulk_actions.delete_jobs, default_states=tuple(state for state in STATES if state != "running")
    ),
}


class JobFilters(TypedDict, total=False):
    """Conditions that select jobs. A job must match all of them, and a filter that is None is ignored.

    Attributes:
        state: The job's state.
        name: The job's name. For a name that this app declares, other apps' jobs are excluded unless `app` is given.
        app: The app that owns the job. Jobs with no owner yet match too.
        queue: The job's queue.
        batch: The job's batch label.
        cause: The cause of a failed job, from `JobRecord.cause` or `FailureGroup.cause`.
        search: Text to find, ignoring case, in the job's name, key or the first 10,000 characters of its arguments.
            A job with redacted arguments matches by name only.
    """

    state: State | None
    name: str | None
    app: str | None
    queue: str | None
    batch: str | None
    cause: str | None
    search: str | None


class JobPage(Struct, frozen=True):
    """One page of a job listing.

    Attributes:
        jobs: The jobs, newest first.
        before: The `before` argument for the next page, or None on the last page. While it is set, more jobs may
            match, even if `jobs` is short or empty.
    """

    jobs: list[JobRecord]
    before: int | None


class Jobs:
    """Queries and changes stored jobs. Available as `app.jobs`.

    The query and change methods have async variants with the prefix `a`, such as `aget` and `aretry_many`.
    """

    def __init__(self, store: Callable[[], Store], app: str | None = None, job_names: Container[str] = ()) -> None:
        """A `name` filter with one of `job_names` selects only the jobs of `app`, unless an `app` filter is given."""
        self._get_store = store
        self._app = app
        self._job_names = job_names

    def get(self, id: int, *, reveal: bool = False) -> JobRecord:
        """Return one job.

        Args:
            id: The job's id.
            reveal: Whether to include the values that the job redacts.

        Returns:
            The job, with all its recorded runs.

        Raises:
            NotFound: The job was never committed, has been pruned, or succeeded with `keep=False`.
            ConfigurationError: `id` is not an int.
        """
        jobs = job_records.read_jobs(self._get_store(), [_check_job_id(id)], reveal=reveal)
        if not jobs:
            raise job_records.create_not_found_error(id)
        return jobs[0]

    def list(
        self, *, limit: int = 50, before: int | None = None, **filters: Unpack[JobFilters]
    ) -> builtins.list[JobRecord]:
        """List the jobs that match `filters`.

        Args:
            limit: The maximum number of jobs, from 1 to 1,000,000.
            before: List only jobs with a lower id. For the next page, pass the id of the last job.
            **filters: See `JobFilters`.

        Returns:
            The jobs, newest first.

        Raises:
            ConfigurationError: `limit`, `before` or a filter is invalid.
        """
        return self._search_jobs(filters, limit=limit, before=before, brief=False, timeout=math.inf).jobs

    def page(self, *, limit: int = 50, before: int | None = None, **filters: Unpack[JobFilters]) -> JobPage:
        """List the jobs that match `filters`, in bounded time however few of them match.

        Each record has only its last run, and no traceback, output, large arguments or large result.

        Args:
            limit: The maximum number of jobs, from 1 to 1,000,000.
            before: List only jobs with a lower id. For the next page, pass `JobPage.before`.
            **filters: See `JobFilters`.

        Returns:
            The jobs that were found in time, and the cursor for the next page.

        Raises:
            ConfigurationError: `limit`, `before` or a filter is invalid.
        """
        return self._search_jobs(filters, limit=limit, before=before, brief=True, timeout=_PAGE_TIMEOUT_SECONDS)

    def counts(self) -> dict[State, int]:
        """Count the jobs of all apps.

        Returns:
            The number of jobs in each state. A final state with more than a million jobs is estimated.
        """
        return job_counts.count_jobs_by_state(self._get_store())

    def failures(self, limit: int = 50) -> builtins.list[FailureGroup]:
        """Group the failed jobs by cause.

        Args:
            limit: The maximum number of groups, from 1 to 1,000,000.

        Returns:
            The groups, most recent failure first.

        Raises:
            ConfigurationError: `limit` is out of range.
        """
        return failure_groups.read_groups(self._get_store(), check_limit(limit))

    def retry(self, id: int) -> None:
        """Run a failed or cancelled job again from attempt 1, or make a scheduled job due now.

        Args:
            id: The job's id.

        Raises:
            NotFound: There is no such job.
            WrongState: The job is not failed, cancelled or scheduled.
            DatabaseUnavailable: Another transaction kept the job locked.
        """
        if not self.apply_to_ids("retry", [id]):
            state = self.get(id).state
            raise WrongState(f"job {id} is {state}. Only a failed, cancelled or scheduled job can be retried.")

    def cancel(self, id: int) -> bool:
        """Cancel a waiting job, or ask the worker of a running job to stop it.

        Args:
            id: The job's id.

        Returns:
            False if the job had already finished, and True otherwise.

        Raises:
            NotFound: There is no such job.
            DatabaseUnavailable: Another transaction kept the job locked.
        """
        if self.apply_to_ids("cancel", [id]):
            return True
        self.get(id)  # Raises `NotFound` if the job is missing rather than finished.
        return False

    def retry_many(self, **filters: Unpack[JobFilters]) -> int:
        """Retry the failed and cancelled jobs that match `filters`. With `state="scheduled"`, make jobs due now.

        The jobs are changed in batches, newest first, so the call is not atomic.

        Args:
            **filters: See `JobFilters`. At least one is required.

        Returns:
            The number of jobs retried.

        Raises:
            ConfigurationError: No filter is given, a filter is invalid, or jobs in `state` cannot be retried.
            DatabaseUnavailable: Another transaction kept a matching job locked.
        """
        return sum(self.apply_in_batches("retry", filters))

    def cancel_many(self, **filters: Unpack[JobFilters]) -> int:
        """Cancel the waiting and running jobs that match `filters`.

        The jobs are changed in batches, newest first, so the call is not atomic.

        Args:
            **filters: See `JobFilters`. At least one is required.

        Returns:
            The number of jobs cancelled or asked to stop.

        Raises:
            ConfigurationError: No filter is given, a filter is invalid, or `state` is a final state.
            DatabaseUnavailable: Another transaction kept a matching job locked.
        """
        return sum(self.apply_in_batches("cancel", filters))

    def delete_many(self, **filters: Unpack[JobFilters]) -> int:
        """Delete the jobs that match `filters`, except running jobs and those that another job waits for.

        The jobs are deleted in batches, newest first, so the call is not atomic.

        Args:
            **filters: See `JobFilters`. At least one is required.

        Returns:
            The number of jobs deleted.

        Raises:
            ConfigurationError: No filter is given, a filter is invalid, or `state` is "running".
            DatabaseUnavailable: Another transaction kept a matching job locked.
        """
        return sum(self.apply_in_batches("delete", filters))

    aget = make_async(get)
    alist = make_async(list)
    apage = make_async(page)
    acounts = make_async(counts)
    afailures = make_async(failures)
    aretry = make_async(retry)
    acancel = make_async(cancel)
    aretry_many = make_async(retry_many)
    acancel_many = make_async(cancel_many)
    adelete_many = make_async(delete_many)

    # The dashboard, the HTTP API and the command line use the next three methods.

    def apply_to_ids(self, action: BulkAction, ids: Sequence[int]) -> int:
        """Apply `action` to these jobs, in one transaction unless some are locked. Return how many were changed."""
        if len(ids) > bulk_actions.BATCH_SIZE:
            raise ConfigurationError(
                f"ids has {len(ids):,} jobs, but the maximum is {bulk_actions.BATCH_SIZE:,}. "
                "Pass fewer ids, or use a filter."
            )
        noun = "jobs" if len(ids) > 1 else "job"
        audit_subject = f"{noun} {', '.join(map(str, ids))}"
        operation = bulk_actions.add_auditing(_ACTION_SPECS[action].operation, action, audit_subject)
        job_ids = [_check_job_id(job_id) for job_id in ids]
        return bulk_actions.apply_to_ids(self._get_store(), operation, job_ids, STATES, {})

    def apply_in_batches(self, action: BulkAction, filters: JobFilters) -> Iterator[int]:
        """Apply `action` to the jobs that match `filters`. Yield how many jobs each batch changed."""
        states, column_filters = _resolve_targets(action, self._add_default_app(filters))
        audit_subject = f"jobs with {describe_filters(filters)}"
        operation = bulk_actions.add_auditing(_ACTION_SPECS[action].operation, action, audit_subject)
        return bulk_actions.apply_in_batches(self._get_store(), operation, states, column_filters)

    def count_targets(self, action: BulkAction, filters: JobFilters, timeout: float = 0.5) -> tuple[int, bool]:
        """Return how many jobs `apply_in_batches` would try, and whether counting finished in `timeout` seconds."""
        states, column_filters = _resolve_targets(action, self._add_default_app(filters))
        return bulk_actions.count_matching(self._get_store(), states, column_filters, timeout)

    def _add_default_app(self, filters: JobFilters) -> JobFilters:
        name = filters.get("name")
        if isinstance(name, str) and name in self._job_names and filters.get("app") is None:
            return filters | {"app": self._app}
        return filters

    def _search_jobs(
        self, filters: JobFilters, *, limit: int, before: int | None, brief: bool, timeout: float
    ) -> JobPage:
        state, column_filters = _parse_filters(self._add_default_app(filters))
        before_id = job_search.MAX_JOB_ID if before is None else _check_job_id(before)
        jobs, next_before = job_search.search_jobs(
            self._get_store(),
            (state,) if state else STATES,
            column_filters,
            limit=check_limit(limit),
            before=before_id,
            timeout=timeout,
            brief=brief,
        )
        return JobPage(jobs=jobs, before=next_before)


def describe_filters(filters: JobFilters) -> str:
    return ", ".join(f'{name} "{value}"' for name, value in filters.items() if value is not None)


def check_limit(limit: int) -> int:
    if type(limit) is not int or not 0 < limit <= _MAX_LIMIT:
        raise ConfigurationError(f"limit={limit!r} is out of range. Pass an integer from 1 to {_MAX_LIMIT:,}.")
    return limit


def _resolve_targets(action: BulkAction, filters: JobFilters) -> tuple[tuple[State, ...], dict[str, object]]:
    """Validate `filters` for `action`. Return the states to change, and the other filters."""
    action_spec = _ACTION_SPECS[action]
    state, column_filters = _parse_filters(filters)
    if state is None:
        if not column_filters:  # For example, because a variable is None by mistake.
            raise ConfigurationError(
                f"with no filter, this would {action} every job. Pass state, name, app, queue, batch, cause or search."
            )
        return action_spec.default_states, column_filters
    allowed_states = action_spec.default_states + action_spec.explicit_states
    if state not in allowed_states:
        raise ConfigurationError(f"{action} does not apply to {state} jobs, only to: {', '.join(allowed_states)}.")
    return (state,), column_filters


def _parse_filters(filters: JobFilters) -> tuple[State | None, dict[str, object]]:
    """Validate `filters`. Return the `state` filter, and the other filters that are not None."""
    check_options(filters, JobFilters.__optional_keys__)
    state = filters.get("state")
    if state is not None and state not in STATES:
        raise ConfigurationError(f"there is no state {state!r:.80}. The states are: {', '.join(STATES)}.")
    return state, {
        name: check_name(value, name) for name, value in filters.items() if name != "state" and value is not None
    }


def _check_job_id(job_id: int) -> int:
    if type(job_id) is not int:
        raise ConfigurationError(f"a job's id is an int, but got a {type(job_id).__name__}. A handle has it as `.id`.")
    if not 0 <= job_id <= job_search.MAX_JOB_ID:
        raise job_records.create_not_found_error(job_id)
    return job_id
