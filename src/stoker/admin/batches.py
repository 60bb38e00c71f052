"""`app.batches`: querying and changing all the jobs that share a `batch=` label."""

import builtins
from collections.abc import Callable

from msgspec import Struct

from stoker.admin.jobs import Jobs, check_limit
from stoker.client.async_variants import make_async
from stoker.errors import NotFound
from stoker.jobs.definition import check_name
from stoker.jobs.states import FINAL_STATES, State
from stoker.store.jobs import batch_counts
from stoker.store.store import Store


class BatchRecord(Struct, frozen=True):
    """The job counts of a batch. They include jobs that were pruned or not kept, but not jobs that a user deleted.

    Attributes:
        name: The batch's label.
        counts: The number of jobs in each state.
        total: The number of jobs in all states.
        done: The number of jobs that have succeeded, failed or been cancelled.
        estimated: Always false, as the counts are exact.
    """

    name: str
    counts: dict[State, int]
    total: int
    done: int
    estimated: bool = False

    @property
    def progress(self) -> float:
        """The fraction of the jobs that are done, from 0 to 1."""
        return self.done / self.total


class Batches:
    """Queries and changes the jobs that were enqueued with the same `batch=` label. Available as `app.batches`.

    Each method has an async variant with the prefix `a`, such as `aget`.
    """

    def __init__(self, store: Callable[[], Store]) -> None:
        self._get_store = store
        self._jobs = Jobs(store)

    def get(self, name: str) -> BatchRecord:
        """Return one batch.

        Args:
            name: The batch's label.

        Returns:
            The batch's job counts.

        Raises:
            NotFound: No job was enqueued with this label, or the batch has been pruned.
        """
        counts_by_batch = batch_counts.read_counts(self._get_store(), [check_name(name, "batch")])
        batch = _build_batch_record(name, counts_by_batch[name])
        if not batch.total:
            raise NotFound(f'there is no job in a batch "{name}". None was enqueued, or all have been pruned.')
        return batch

    def list(self, *, after: str | None = None, limit: int = 20) -> builtins.list[BatchRecord]:
        """List one page of batches.

        Args:
            after: The name of the last batch on the previous page.
            limit: The maximum number of batches, from 1 to 1,000,000.

        Returns:
            The batches, ordered by name.

        Raises:
            ConfigurationError: `after` or `limit` is invalid.
        """
        after_name = check_name(after, "after") if after else ""
        counts_by_batch = batch_counts.read_page(self._get_store(), after_name, check_limit(limit))
        return [_build_batch_record(name, counts) for name, counts in counts_by_batch.items()]

    def cancel(self, name: str) -> int:
        """Cancel a batch's waiting and running jobs.

        Args:
            name: The batch's label.

        Returns:
            The number of jobs cancelled or asked to stop.

        Raises:
            DatabaseUnavailable: Another transaction kept one of the jobs locked.
        """
        return self._jobs.cancel_many(batch=check_name(name, "batch"))

    def retry(self, name: str) -> int:
        """Run a batch's failed and cancelled jobs again.

        Args:
            name: The batch's label.

        Returns:
            The number of jobs retried.

        Raises:
            DatabaseUnavailable: Another transaction kept one of the jobs locked.
        """
        return self._jobs.retry_many(batch=check_name(name, "batch"))

    aget = make_async(get)
    alist = make_async(list)
    acancel = make_async(cancel)
    aretry = make_async(retry)


def _build_batch_record(name: str, counts: dict[State, int]) -> BatchRecord:
    done_count = sum(counts[state] for state in FINAL_STATES)
    return BatchRecord(name=name, counts=counts, total=sum(counts.values()), done=done_count)
