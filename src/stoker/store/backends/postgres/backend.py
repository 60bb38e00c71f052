"""The `Backend` for PostgreSQL."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from string.templatelib import Template
from typing import Any

import msgspec

from stoker.errors import RunSuperseded
from stoker.formatting import format_duration
from stoker.store.backend import Backend, NotificationListener, OldReader
from stoker.store.backends.postgres import schema
from stoker.store.backends.postgres.connection import PostgresConnection, PostgresTransaction
from stoker.store.backends.postgres.managed_connection import DriverConnection, ManagedConnection
from stoker.store.backends.postgres.notifications import PostgresNotificationListener
from stoker.store.models import ClaimedJob, InsertResult, JobInsertParams, decode_insert_results, has_flow_options
from stoker.store.sql.connection import Connection
from stoker.store.sql.dialect import to_json
from stoker.store.sql.executor import Reader
from stoker.store.transaction_adapters import TransactionAdapter, create_wrong_database_error
from stoker.store.url import DatabaseUrl

_IDENTITY_TIMEOUT_SECONDS = 30

_INVALID_SCHEMA_NAME_SQLSTATE = "3F000"
_UNDEFINED_FUNCTION_SQLSTATE = "42883"
_RAISE_EXCEPTION_SQLSTATE = "P0001"

# Each payload is a JSON array that starts with the database's identity. In another database, these return NULL.
_INSERT_IN_TRANSACTION = "SELECT stoker.insert_in_transaction(:payload)"
_COMPLETE_IN_TRANSACTION = "SELECT stoker.complete_in_transaction(:payload)"


def _build_old_readers_query(min_age_seconds: float) -> Template:
    """The columns are a description, the age in seconds and a remedy."""
    return t"""
        SELECT 'a transaction of ' || usename || ' in server process ' || pid, date_part('epoch', now() - xact_start),
            'Find out whose it is. To end it, run SELECT pg_terminate_backend(' || pid || ').'
        FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
            AND coalesce(backend_xmin, backend_xid) IS NOT NULL
            AND date_part('epoch', now() - xact_start) > {min_age_seconds}
        UNION ALL
        SELECT 'the prepared transaction ' || gid, date_part('epoch', now() - prepared), 'Commit it or roll it back.'
        FROM pg_prepared_xacts WHERE database = current_database()
            AND date_part('epoch', now() - prepared) > {min_age_seconds}
        UNION ALL
        SELECT 'the replication slot ' || slot_name, NULL, 'Have its replica catch up, or drop the slot.'
        FROM pg_replication_slots WHERE age(xmin) > 1000000
    """


class PostgresBackend(Backend):
    has_single_writer = False
    has_server_notifications = True

    # Identifies Stoker's database, so that a `tx` on another one is rejected. Each new connection reads it.
    _database_identity: str | None = None

    def connect(self, timeout: float) -> Connection:
        return PostgresConnection(ManagedConnection(self.url, timeout, self._initialize_connection))

    def connect_leases(self, timeout: float, direct_url: DatabaseUrl | None = None) -> Connection:
        """Prefer `direct_url`, since the very jobs that a lease protects can exhaust a pooler's server connections."""
        return PostgresConnection(ManagedConnection(direct_url or self.url, timeout, self._initialize_connection))

    def connect_lease_reader(self, jobs_connection: Connection, timeout: float) -> Connection:
        return jobs_connection

    def create_listener(self, direct_url: DatabaseUrl | None) -> NotificationListener:
        return PostgresNotificationListener(direct_url or self.url, is_direct=direct_url is not None)

    def migrate(self) -> range:
        managed_connection = ManagedConnection(self.url, schema.MIGRATION_TIMEOUT_SECONDS)
        with closing(managed_connection), managed_connection as driver:
            return schema.ensure_schema(driver, self.url, can_migrate=True)

    def wrap_caller_connection(self, driver: Any) -> Reader:
        return PostgresTransaction(driver)

    def find_old_readers(self, reader: Reader, min_age_seconds: float) -> list[OldReader]:
        old_readers = []
        for description, age_seconds, remedy in reader.query(_build_old_readers_query(min_age_seconds)):
            duration = format_duration(age_seconds) if age_seconds else "a long time"
            message = f"{description} has held back vacuum for {duration}, so dead rows accumulate"
            old_readers.append(OldReader(message, remedy))
        return old_readers

    def insert_in_transaction(
        self, adapter: TransactionAdapter, params: Sequence[JobInsertParams]
    ) -> list[InsertResult]:
        signed_ids = self._call_function(adapter, _INSERT_IN_TRANSACTION, params, has_flow_options(params))
        return decode_insert_results(signed_ids)

    async def ainsert_in_transaction(
        self, adapter: TransactionAdapter, params: Sequence[JobInsertParams]
    ) -> list[InsertResult]:
        signed_ids = await self._acall_function(adapter, _INSERT_IN_TRANSACTION, params, has_flow_options(params))
        return decode_insert_results(signed_ids)

    def complete_in_transaction(
        self, adapter: TransactionAdapter, job: ClaimedJob, keep: bool, result: str | None
    ) -> None:
        self._call_function(adapter, _COMPLETE_IN_TRANSACTION, job.id, job.fencing_token, keep, result)

    async def acomplete_in_transaction(
        self, adapter: TransactionAdapter, job: ClaimedJob, keep: bool, result: str | None
    ) -> None:
        await self._acall_function(adapter, _COMPLETE_IN_TRANSACTION, job.id, job.fencing_token, keep, result)

    def _initialize_connection(self, driver: DriverConnection) -> None:
        schema.ensure_schema(driver, self.url, can_migrate=self.auto_migrate)
        self._database_identity = schema.query_value(driver, "SELECT stoker.get_database_identity()")

    def _fetch_database_identity(self) -> str | None:
        managed_connection = ManagedConnection(self.url, _IDENTITY_TIMEOUT_SECONDS, self._initialize_connection)
        with closing(managed_connection), managed_connection:
            return self._database_identity

    def _call_function(self, adapter: TransactionAdapter, sql: str, *arguments: object) -> Any:
        identity = self._database_identity or self._fetch_database_identity()
        payload = to_json([identity, *arguments])
        with self._translate_caller_errors():
            return self._decode_function_result(adapter.execute(sql, payload))

    async def _acall_function(self, adapter: TransactionAdapter, sql: str, *arguments: object) -> Any:
        identity = self._database_identity or await asyncio.to_thread(self._fetch_database_identity)
        payload = to_json([identity, *arguments])
        with self._translate_caller_errors():
            return self._decode_function_result(await adapter.aexecute(sql, payload))

    def _decode_function_result(self, column: list[Any]) -> Any:
        result_json = column[0]
        if result_json is None:
            self._database_identity = None  # The identity is stale if Stoker's database has been recreated.
            raise create_wrong_database_error(self.url)
        return msgspec.json.decode(result_json)

    @contextmanager
    def _translate_caller_errors(self) -> Iterator[None]:
        """Translate the two errors that concern Stoker. Any other stays an error of the caller's own driver."""
        try:
            yield
        except Exception as error:
            driver_error = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's error.
            sqlstate = getattr(driver_error, "sqlstate", None) or getattr(driver_error, "pgcode", None)
            if sqlstate in (_INVALID_SCHEMA_NAME_SQLSTATE, _UNDEFINED_FUNCTION_SQLSTATE):
                self._database_identity = None
                raise create_wrong_database_error(self.url) from None
            if sqlstate == _RAISE_EXCEPTION_SQLSTATE and "stoker: run superseded" in str(driver_error):
                raise RunSuperseded from None
            raise


BACKEND_CLASS = PostgresBackend
