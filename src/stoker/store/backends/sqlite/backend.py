"""The `Backend` for SQLite."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from stoker.errors import RunSuperseded
from stoker.store import migrations
from stoker.store.backend import Backend, NotificationListener, OldReader
from stoker.store.backends.sqlite import inserts, schema, wal
from stoker.store.backends.sqlite.connection import SqliteConnection, SqliteTransaction
from stoker.store.backends.sqlite.issued_ids import IssuedIds
from stoker.store.backends.sqlite.lease_file import LeaseConnection
from stoker.store.backends.sqlite.managed_connection import ManagedConnection
from stoker.store.backends.sqlite.notifications import SqliteNotificationListener
from stoker.store.models import ClaimedJob, InsertResult, JobInsertParams, decode_insert_results
from stoker.store.sql.connection import Connection
from stoker.store.sql.dialect import to_json
from stoker.store.sql.executor import Reader
from stoker.store.transaction_adapters import TransactionAdapter, create_wrong_database_error
from stoker.store.url import DatabaseUrl

_MIN_LOCK_TIMEOUT_SECONDS = 60  # An application can hold the write lock for a long time.
_BESIDE_CALLER_TIMEOUT_SECONDS = 0.5

_SELECT_FILE_PATH = "SELECT file FROM pragma_database_list WHERE name = 'main'"
# The payload of the statements below is [database path, this code's schema version, now, *arguments]. They check the
# path and the version themselves, since a read before them would make the caller's write fail when the file is busy.
_IS_STOKER_DATABASE = f"""({_SELECT_FILE_PATH}) = :payload->>0
    AND :payload->>1 BETWEEN ({schema.SELECT_OLDEST_COMPATIBLE_VERSION}) AND ({schema.SELECT_VERSION})"""
# Also begins the caller's transaction, if it has not begun.
_ACQUIRE_WRITE_LOCK = f"""UPDATE sqlite_sequence SET seq = seq
    WHERE name = 'stoker_jobs' AND {_IS_STOKER_DATABASE} RETURNING 1"""
_COMPLETE_IN_TRANSACTION = f"""INSERT INTO stoker_completions
    SELECT :payload->>3, :payload->>4, :payload->>5, :payload->>6, :payload->>2
    WHERE {_IS_STOKER_DATABASE} RETURNING id"""


class SqliteBackend(Backend):
    has_single_writer = True
    has_server_notifications = False

    def __init__(
        self, url: DatabaseUrl, auto_migrate: bool, read_clock: Callable[[], float] = time.time, durable: bool = True
    ) -> None:
        """`read_clock` is the database's clock. With `durable=False`, commits are not synced to disk."""
        super().__init__(url, auto_migrate)
        self._read_clock = read_clock
        self._is_durable = durable
        self._path = url.location
        self._caller_path = url.location  # The same file, as the callers' connections name it.
        self._issued_ids = IssuedIds(self._path)
        self._writer = self._create_managed_connection()  # Shared by every connection that `connect` returns.

    @classmethod
    def create_temporary(cls, url: DatabaseUrl, read_clock: Callable[[], float]) -> Self:
        return cls(url, auto_migrate=True, read_clock=read_clock, durable=False)

    def connect(self, timeout: float) -> Connection:
        reader = self._create_managed_connection()
        return SqliteConnection(reader, self._writer, max(timeout, _MIN_LOCK_TIMEOUT_SECONDS))

    def connect_leases(self, timeout: float, direct_url: DatabaseUrl | None = None) -> Connection:
        return LeaseConnection(self._path, self._read_clock, timeout, self._check_schema)

    def connect_beside_caller(self) -> Connection:
        managed_connection = self._create_managed_connection()
        return SqliteConnection(managed_connection, managed_connection, _BESIDE_CALLER_TIMEOUT_SECONDS)

    def create_listener(self, direct_url: DatabaseUrl | None) -> NotificationListener:
        return SqliteNotificationListener(self._create_managed_connection())

    def migrate(self) -> range:
        applied_versions = range(0)

        def migrate_on_connect(driver: sqlite3.Connection) -> None:
            nonlocal applied_versions
            applied_versions = applied_versions or self._ensure_schema(driver, can_migrate=True)

        # Migrating as part of a statement's connection setup makes the migration wait for the write lock.
        with closing(ManagedConnection(self._path, self._read_clock, migrate_on_connect)) as managed_connection:
            managed_connection.read(_MIN_LOCK_TIMEOUT_SECONDS, "SELECT 1")
        return applied_versions

    def wrap_caller_connection(self, driver: Any) -> Reader:
        driver.create_function("stoker_now", 0, self._read_clock)
        return SqliteTransaction(driver, self._read_clock)

    def find_old_readers(self, reader: Reader, min_age_seconds: float) -> list[OldReader]:
        return wal.find_old_readers(reader, self._path)

    def insert_in_transaction(
        self, adapter: TransactionAdapter, params: Sequence[JobInsertParams]
    ) -> list[InsertResult]:
        self._execute_checked(adapter, _ACQUIRE_WRITE_LOCK)
        highest_issued_id = self._issued_ids.read_highest()
        signed_ids = inserts.insert_jobs(adapter.execute, params, self._read_clock(), highest_issued_id)
        self._issued_ids.write_highest(max(highest_issued_id, max(signed_ids)))
        return decode_insert_results(signed_ids)

    def complete_in_transaction(
        self, adapter: TransactionAdapter, job: ClaimedJob, keep: bool, result: str | None
    ) -> None:
        self._execute_checked(adapter, _COMPLETE_IN_TRANSACTION, job.id, job.fencing_token, keep, result)

    def _create_managed_connection(self) -> ManagedConnection:
        return ManagedConnection(self._path, self._read_clock, self._initialize_connection)

    def _check_schema(self) -> None:
        """Open and close a connection, which migrates the database or raises `SchemaMismatch`."""
        with closing(self._create_managed_connection()) as managed_connection:
            managed_connection.read(_MIN_LOCK_TIMEOUT_SECONDS, "SELECT 1")

    def _initialize_connection(self, driver: sqlite3.Connection) -> None:
        if not self._is_durable:
            driver.execute("PRAGMA synchronous = OFF")
        driver.create_function("stoker_highest_issued_id", 0, self._issued_ids.read_highest)
        self._ensure_schema(driver, can_migrate=self.auto_migrate)

    def _ensure_schema(self, driver: sqlite3.Connection, *, can_migrate: bool) -> range:
        def execute(sql: str) -> list[Any]:
            return [row[0] for row in driver.execute(sql)]

        return schema.ensure_schema(execute, self.url, self._read_clock, can_migrate=can_migrate)

    def _execute_checked(self, adapter: TransactionAdapter, sql: str, *arguments: object) -> None:
        """Run a statement that contains `_IS_STOKER_DATABASE` in the caller's transaction, migrating if needed."""
        if self._try_execute(adapter, sql, arguments):
            return
        caller_path = os.fsdecode(adapter.execute(_SELECT_FILE_PATH)[0])
        database_path = Path(self._path)
        if not (caller_path and database_path.exists() and database_path.samefile(caller_path)):
            raise create_wrong_database_error(self.url)
        self._caller_path = caller_path
        # The caller may hold the write lock, so only its transaction can create the tables.
        schema.ensure_schema(adapter.execute, self.url, self._read_clock, can_migrate=self.auto_migrate)
        if not self._try_execute(adapter, sql, arguments):
            raise create_wrong_database_error(self.url)

    def _try_execute(self, adapter: TransactionAdapter, sql: str, arguments: Sequence[object]) -> bool:
        """Return False, having changed nothing, if the path or the schema is not the expected one."""
        payload = [self._caller_path, migrations.get_latest_version(self.url), self._read_clock(), *arguments]
        try:
            return bool(adapter.execute(sql, to_json(payload)))
        except Exception as error:
            # SQLite has no distinct error codes for these cases. SQLAlchemy keeps the driver's error in `orig`.
            message = str(getattr(error, "orig", error))
            if "stoker: run superseded" in message:
                raise RunSuperseded from None
            if message.startswith(("no such table", "no such column")):
                return False
            raise


BACKEND_CLASS = SqliteBackend
