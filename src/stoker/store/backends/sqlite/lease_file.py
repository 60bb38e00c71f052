"""The file `NAME-leases`, which holds the `workers` table apart from the database and its write lock.

Leases have no value once their workers have exited, so the file is simply created when it is missing. A format 1
file is upgraded on first use, after the database's own migration has committed: until then, 0.1.0 workers may need it.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from string.templatelib import Template
from typing import Any

from stoker.store.backends.sqlite.connection import SqliteConnection
from stoker.store.backends.sqlite.managed_connection import LEASE_FILE_SUFFIX, ManagedConnection
from stoker.store.sql.templates import trusted

_CREATE_TABLE = """
    CREATE TABLE IF NOT EXISTS stoker_workers (
        id INTEGER PRIMARY KEY,
        metadata TEXT NOT NULL,
        heartbeat_count INTEGER NOT NULL,
        duration_seconds REAL NOT NULL,
        started_at REAL NOT NULL,
        renewed_at REAL NOT NULL,
        observed_stale_seconds REAL NOT NULL DEFAULT 0,
        stopping INTEGER NOT NULL DEFAULT 0,
        revoked INTEGER NOT NULL DEFAULT 0,
        health_error TEXT
    )
"""
_UPGRADE_STATEMENTS = (
    "ALTER TABLE stoker_workers RENAME COLUMN about TO metadata",
    "ALTER TABLE stoker_workers RENAME COLUMN beat TO heartbeat_count",
    "ALTER TABLE stoker_workers RENAME COLUMN seconds TO duration_seconds",
    "ALTER TABLE stoker_workers RENAME COLUMN watched TO observed_stale_seconds",
    "ALTER TABLE stoker_workers ADD health_error TEXT",
    """UPDATE stoker_workers
    SET metadata = replace(replace(metadata, '"offer":', '"capabilities":'), '"lock":', '"lock_name":')""",
)
_HAS_FORMAT_1_TABLE = "SELECT 1 FROM pragma_table_info('stoker_workers') WHERE name = 'beat'"
_FORMAT_CHECK_TIMEOUT_SECONDS = 10


class LeaseConnection(SqliteConnection):
    """Reopens the file after it has been deleted or replaced, as SQLite would keep using the unlinked file."""

    replacement_count: int

    def __init__(
        self, database_path: str, read_clock: Callable[[], float], timeout: float, ensure_schema: Callable[[], None]
    ) -> None:
        """`ensure_schema` migrates the database, or raises if it must stay at format 1."""
        self._database_path = database_path
        self._read_clock = read_clock
        self._ensure_schema = ensure_schema
        self._is_format_checked = False
        path = f"{database_path}{LEASE_FILE_SUFFIX}"
        self._paths = [Path(path), Path(f"{path}-wal"), Path(f"{path}-shm")]
        self._opened_inodes: list[int | None] = []
        self.replacement_count = 0
        managed_connection = ManagedConnection(path, read_clock, self._initialize_connection)
        super().__init__(managed_connection, managed_connection, timeout)

    def query(self, sql: Template, /) -> list[Any]:
        self._check_format()
        self._close_if_replaced()
        return super().query(sql)

    def execute(self, sql: Template, /) -> int:
        self._check_format()
        self._close_if_replaced()
        return super().execute(sql)

    def _check_format(self) -> None:
        # This is not part of `_initialize_connection`, which holds the lease connection's lock. A fork takes that lock
        # after the locks of the database's connections.
        if self._is_format_checked:
            return
        with closing(_connect_without_upgrade(self._database_path, self._read_clock)) as connection:
            is_format_1 = bool(connection.query(trusted(_HAS_FORMAT_1_TABLE)))
        if is_format_1:
            self._ensure_schema()
        self._is_format_checked = True

    def _initialize_connection(self, driver: sqlite3.Connection) -> None:
        driver.execute(_CREATE_TABLE)
        if driver.execute(_HAS_FORMAT_1_TABLE).fetchall():
            driver.execute("BEGIN IMMEDIATE")
            if driver.execute(_HAS_FORMAT_1_TABLE).fetchall():  # Another process may have upgraded the file first.
                for statement in _UPGRADE_STATEMENTS:
                    driver.execute(statement)
            driver.execute("COMMIT")
        self._opened_inodes = self._read_inodes()

    def _close_if_replaced(self) -> None:
        if self._opened_inodes and self._read_inodes() != self._opened_inodes:
            self.replacement_count += 1
            self.close()

    def _read_inodes(self) -> list[int | None]:
        inodes: list[int | None] = []
        for path in self._paths:
            try:
                inodes.append(path.stat().st_ino)
            except OSError:
                inodes.append(None)
        return inodes


def try_fence_format_1_workers(database_path: str, read_clock: Callable[[], float]) -> bool:
    """Make the next renewal of every format 1 lease fail. Return False, having changed nothing, if a lease is live.

    A worker whose lease has expired may only be frozen, and stops its jobs when its renewal fails. Its lease is not
    revoked, so other workers still observe the lease for one lease duration.
    """
    with closing(_connect_without_upgrade(database_path, read_clock)) as connection:
        if not connection.query(trusted(_HAS_FORMAT_1_TABLE)):
            return True
        if connection.query(t"SELECT 1 FROM stoker.workers WHERE NOT revoked AND renewed_at + seconds > stoker.now()"):
            return False
        connection.execute(t"UPDATE stoker.workers SET beat = 1 << 62")  # A renewal must increase this counter.
    return True


def _connect_without_upgrade(database_path: str, read_clock: Callable[[], float]) -> SqliteConnection:
    managed_connection = ManagedConnection(f"{database_path}{LEASE_FILE_SUFFIX}", read_clock, lambda _: None)
    return SqliteConnection(managed_connection, managed_connection, _FORMAT_CHECK_TIMEOUT_SECONDS)
