"""The `Backend` for MySQL and MariaDB."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from stoker.store.backend import Backend, NotificationListener, OldReader, UnsafeSetting
from stoker.store.backends.mysql import caller_transaction, diagnostics, job_ids, schema
from stoker.store.backends.mysql.connection import MysqlConnection
from stoker.store.backends.mysql.dialect import MysqlDialect
from stoker.store.backends.mysql.driver.managed_connection import DriverConnection, MysqlManagedConnection
from stoker.store.backends.mysql.executor import MysqlReader, MysqlTransaction
from stoker.store.backends.mysql.notifications import MysqlChangeListener
from stoker.store.backends.mysql.transaction_adapters import MysqlTransactionAdapter, wrap_driver_connection
from stoker.store.models import ClaimedJob, InsertResult, JobInsertParams
from stoker.store.sql.connection import Connection
from stoker.store.sql.executor import Reader
from stoker.store.transaction_adapters import TransactionAdapter
from stoker.store.url import DatabaseUrl

_OWN_CONNECTION_TIMEOUT_SECONDS = 30
_LISTENER_TIMEOUT_SECONDS = 5


class MysqlBackend(Backend):
    has_single_writer = False
    has_server_notifications = False

    def __init__(self, url: DatabaseUrl, auto_migrate: bool, read_clock: Callable[[], float] | None = None) -> None:
        """`read_clock` replaces the server's clock."""
        super().__init__(url, auto_migrate)
        self._dialect = MysqlDialect(read_clock)
        self._is_schema_checked = False
        # Runs diagnostics, and the parts of a `tx` call that cannot run in the caller's transaction.
        self._own_managed_connection = self._create_managed_connection(url, _OWN_CONNECTION_TIMEOUT_SECONDS)
        self._own_connection = MysqlConnection(self._own_managed_connection, self._dialect)

    def close(self) -> None:
        self._own_connection.close()

    def connect(self, timeout: float) -> Connection:
        return self._create_connection(self.url, timeout)

    def connect_leases(self, timeout: float, direct_url: DatabaseUrl | None = None) -> Connection:
        """Prefer `direct_url`, since the very jobs that a lease protects can exhaust a proxy's server connections."""
        return self._create_connection(direct_url or self.url, timeout)

    def connect_lease_reader(self, jobs_connection: Connection, timeout: float) -> Connection:
        return jobs_connection

    def create_listener(self, direct_url: DatabaseUrl | None) -> NotificationListener:
        return MysqlChangeListener(self._create_connection(direct_url or self.url, _LISTENER_TIMEOUT_SECONDS))

    def migrate(self) -> range:
        managed_connection = MysqlManagedConnection(self.url, schema.MIGRATION_TIMEOUT_SECONDS)
        with closing(managed_connection), managed_connection as driver:
            return schema.ensure_schema(driver, self.url, can_migrate=True)

    def wrap_caller_connection(self, driver: Any) -> Reader:
        self._ensure_schema()
        return MysqlReader(wrap_driver_connection(driver, self.url), self._dialect)

    def find_old_readers(self, reader: Reader, min_age_seconds: float) -> list[OldReader]:
        with self._own_managed_connection as driver:
            return diagnostics.find_old_readers(driver, min_age_seconds)

    def find_unsafe_settings(self) -> list[UnsafeSetting]:
        with self._own_managed_connection as driver:
            return diagnostics.find_unsafe_settings(driver)

    def insert_in_transaction(
        self, adapter: TransactionAdapter, params: Sequence[JobInsertParams]
    ) -> list[InsertResult]:
        assert isinstance(adapter, MysqlTransactionAdapter)
        self._ensure_schema()
        return caller_transaction.insert_jobs(adapter, self._dialect, self._own_connection, params)

    async def ainsert_in_transaction(
        self, adapter: TransactionAdapter, params: Sequence[JobInsertParams]
    ) -> list[InsertResult]:
        if not self._is_schema_checked:
            await asyncio.to_thread(self._ensure_schema)
        return await super().ainsert_in_transaction(adapter, params)

    def complete_in_transaction(
        self, adapter: TransactionAdapter, job: ClaimedJob, keep: bool, result: str | None
    ) -> None:
        assert isinstance(adapter, MysqlTransactionAdapter)
        self._ensure_schema()
        caller_transaction.complete_job(adapter, self._dialect, self._own_connection, job, keep, result)

    async def acomplete_in_transaction(
        self, adapter: TransactionAdapter, job: ClaimedJob, keep: bool, result: str | None
    ) -> None:
        if not self._is_schema_checked:
            await asyncio.to_thread(self._ensure_schema)
        await super().acomplete_in_transaction(adapter, job, keep, result)

    def _create_connection(self, url: DatabaseUrl, timeout: float) -> MysqlConnection:
        return MysqlConnection(self._create_managed_connection(url, timeout), self._dialect)

    def _create_managed_connection(self, url: DatabaseUrl, timeout: float) -> MysqlManagedConnection:
        return MysqlManagedConnection(url, timeout, self._initialize_connection)

    def _initialize_connection(self, driver: DriverConnection) -> None:
        schema.ensure_schema(driver, self.url, can_migrate=self.auto_migrate)
        driver.run_statement("BEGIN")
        job_ids.verify_counter(MysqlTransaction(driver.run_statement, self._dialect, driver.auto_increment_increment))
        driver.run_statement("COMMIT")
        self._is_schema_checked = True

    def _ensure_schema(self) -> None:
        """Migrate on Stoker's own connection, since DDL would commit the caller's transaction."""
        if not self._is_schema_checked:
            with self._own_managed_connection:
                pass


BACKEND_CLASS = MysqlBackend
