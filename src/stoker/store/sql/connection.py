"""The connection interface that each backend implements."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress

from stoker.store.errors import Deadlock
from stoker.store.models import ClaimRequest, ClaimResponse, InsertResult, JobInsertParams
from stoker.store.sql.executor import Reader, Transaction, Writer

# How long an enqueue waits for another open transaction that has enqueued the same unique key.
KEY_LOCK_TIMEOUT_SECONDS = 25.0
_MAX_DEADLOCK_RETRIES = 20


class Connection(Writer):
    """A thread-safe connection that opens on first use and reopens after a failure. Every call has a timeout.

    Outside `transaction`, each write commits at once.
    """

    # For leases that are stored apart from the jobs: how many times their file has been found deleted or replaced.
    replacement_count: int | None = None

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Transaction]:
        """Open a write transaction that commits on exit, or rolls back on an exception."""

    def run_transaction[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` in a transaction, and run it again if the database rolls that back to end a deadlock.

        Use this for calls from applications. A worker's threads retry after any transient error by themselves.
        """
        for _ in range(_MAX_DEADLOCK_RETRIES):
            with suppress(Deadlock), self.transaction() as transaction:
                return operation(transaction)
        with self.transaction() as transaction:
            return operation(transaction)

    @abstractmethod
    def read_snapshot(self) -> AbstractContextManager[Reader]:
        """Open a snapshot for several reads that must be consistent. A snapshot blocks no writer."""

    @abstractmethod
    def insert_jobs(
        self, params: Sequence[JobInsertParams], lock_timeout: float = KEY_LOCK_TIMEOUT_SECONDS
    ) -> list[InsertResult]:
        """Insert the jobs atomically, and return one result for each job, in order.

        Raises:
            RowLocked: Another transaction held one of the unique keys for longer than `lock_timeout` seconds.
        """

    @abstractmethod
    def complete_and_claim(self, request: ClaimRequest) -> ClaimResponse:
        """Record successes and claim new jobs, in one transaction. Raises `RowLocked` rather than wait for a row."""

    @abstractmethod
    def close(self) -> None: ...

    def is_pooled(self) -> bool:
        """Return whether this connection went through a connection pooler when it last opened."""
        return False

    def is_id_sequence_behind(self) -> bool:
        """Return whether the next job would get an id that is in use."""
        return False

    def repair_ids(self, live_ids: list[int]) -> None:
        """Advance an id sequence that is behind, and renumber the finished jobs that have one of `live_ids`."""
