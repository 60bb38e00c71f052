"""The interface that each database's package implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from stoker.store.models import ClaimedJob, InsertResult, JobInsertParams
from stoker.store.sql.connection import Connection
from stoker.store.sql.executor import Reader
from stoker.store.transaction_adapters import TransactionAdapter
from stoker.store.url import DatabaseUrl

_BESIDE_CALLER_TIMEOUT_SECONDS = 30

# The longest time for which `NotificationListener.wait` waits for a notification.
NOTIFICATION_WAIT_SECONDS = 1


class NotificationListener(Protocol):
    """Receives notifications that jobs may be ready. They only reduce latency, so losing one is safe."""

    def wait(self) -> bool:
        """Wait up to `NOTIFICATION_WAIT_SECONDS`, and return whether a notification arrived."""

    def close(self) -> None: ...


class OldReader(NamedTuple):
    """A transaction or replication slot that keeps the database from reclaiming space."""

    message: str
    remedy: str


class UnsafeSetting(NamedTuple):
    """A server setting with which a crash can lose committed jobs."""

    message: str
    remedy: str


class Backend(ABC):
    """Creates the connections to one database, and implements the operations that run in a caller's transaction."""

    # Capabilities.
    has_single_writer: bool  # One write lock covers the database, so a caller's own transaction can block Stoker.
    has_server_notifications: bool  # The server pushes notifications, which a connection pooler can drop.

    def __init__(self, url: DatabaseUrl, auto_migrate: bool) -> None:
        self.url = url
        self.auto_migrate = auto_migrate

    @classmethod
    def create_temporary(cls, url: DatabaseUrl, read_clock: Callable[[], float]) -> Self:
        """Return a backend for the test harness, whose clock is `read_clock` and whose commits need not be durable."""
        raise NotImplementedError(f"the test harness cannot run on {url}.")

    def close(self) -> None:  # noqa: B027
        """Close the connections that the backend keeps for itself. They reopen on demand."""

    @abstractmethod
    def connect(self, timeout: float) -> Connection: ...

    @abstractmethod
    def connect_leases(self, timeout: float, direct_url: DatabaseUrl | None = None) -> Connection:
        """Return a connection to the `workers` table that an application's long transactions cannot block."""

    def connect_beside_caller(self) -> Connection:
        """Return a connection for a short read that does not wait for a lock held by the caller's own transaction."""
        return self.connect(_BESIDE_CALLER_TIMEOUT_SECONDS)

    def connect_lease_reader(self, jobs_connection: Connection, timeout: float) -> Connection:
        """Return a connection for observing leases: `jobs_connection` itself if jobs and leases share a database."""
        return self.connect_leases(timeout)

    @abstractmethod
    def create_listener(self, direct_url: DatabaseUrl | None) -> NotificationListener: ...

    @abstractmethod
    def migrate(self) -> range:
        """Bring the schema up to date, and return the versions that were applied."""

    @abstractmethod
    def wrap_caller_connection(self, driver: Any) -> Reader:
        """Return a reader that uses the caller's driver connection, and so sees the caller's uncommitted writes."""

    @abstractmethod
    def find_old_readers(self, reader: Reader, min_age_seconds: float) -> list[OldReader]: ...

    def find_unsafe_settings(self) -> list[UnsafeSetting]:
        return []

    @abstractmethod
    def insert_in_transaction(
        self, adapter: TransactionAdapter, params: Sequence[JobInsertParams]
    ) -> list[InsertResult]:
        """Insert the jobs in the caller's transaction, and return one result for each job, in order."""

    @abstractmethod
    def complete_in_transaction(
        self, adapter: TransactionAdapter, job: ClaimedJob, keep: bool, result: str | None
    ) -> None:
        """Record a success in the caller's transaction, or abort that transaction and raise `RunSuperseded`."""

    async def ainsert_in_transaction(
        self, adapter: TransactionAdapter, params: Sequence[JobInsertParams]
    ) -> list[InsertResult]:
        return await adapter.run_sync(lambda: self.insert_in_transaction(adapter, params))

    async def acomplete_in_transaction(
        self, adapter: TransactionAdapter, job: ClaimedJob, keep: bool, result: str | None
    ) -> None:
        await adapter.run_sync(lambda: self.complete_in_transaction(adapter, job, keep, result))
