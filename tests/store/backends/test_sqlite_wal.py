"""Stoker's checkpoints cannot trigger SQLite's WAL-reset bug, and they keep the -wal file bounded."""

import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from stoker.store.backends.sqlite import wal
from stoker.store.backends.sqlite.connection import SqliteConnection
from stoker.store.backends.sqlite.managed_connection import ManagedConnection
from support.waiting import wait_until

AFFECTED_VERSION = (3, 40, 1)
FIXED_VERSION = (3, 51, 3)
INSERT_BLOB = "INSERT INTO blobs VALUES (zeroblob(?))"
TIMEOUT_SECONDS = 5


@pytest.fixture
def database_path(tmp_path):
    """A path with characters that must be escaped in a URI."""
    return str(tmp_path / "odd name?#%41.db")


@pytest.fixture
def application_connection(database_path):
    with closing(sqlite3.connect(database_path, timeout=0, autocommit=True)) as connection:
        connection.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0;
            CREATE TABLE blobs (data)
        """)
        yield connection


@pytest.fixture
def connect(database_path, monkeypatch):
    """A factory for Stoker connections that behave as they do on a given SQLite version."""
    with ExitStack() as exit_stack:

        def connect(version, on_statement=None):
            monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
            connection = ManagedConnection(
                database_path, time.time, on_connect=lambda driver: driver.set_trace_callback(on_statement)
            )
            return exit_stack.enter_context(closing(connection))

        yield connect


class ResetProbe:
    """At the start of each checkpoint, records whether `connection` can commit and then reset the WAL."""

    def __init__(self, connection):
        self._connection = connection
        self.reset_results = []

    def __call__(self, statement):
        if "wal_checkpoint" in statement:
            self._connection.execute(INSERT_BLOB, (1,))
            is_busy, _, _ = self._connection.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()
            self.reset_results.append(not is_busy)


def get_wal_size(database_path):
    return Path(f"{database_path}-wal").stat().st_size


def find_old_readers(connection, database_path):
    """Run the check that `stoker doctor` runs."""
    store_connection = SqliteConnection(reader=connection, writer=connection, timeout=TIMEOUT_SECONDS)
    return wal.find_old_readers(store_connection, database_path)


def test_versions_with_wal_reset_bug_are_recognized():
    affected = [(3, 38, 0), (3, 40, 1), (3, 44, 5), (3, 45, 0), (3, 49, 9), (3, 50, 6), (3, 51, 0), (3, 51, 2)]
    fixed = [(3, 44, 6), (3, 44, 7), (3, 50, 7), (3, 51, 3), (3, 52, 0), (3, 54, 1), (4, 0, 0)]

    assert [version for version in affected + fixed if wal.has_wal_reset_bug(version)] == affected


@pytest.mark.parametrize(("version", "expected_page_count"), [(AFFECTED_VERSION, 0), (FIXED_VERSION, 1000)])
def test_automatic_checkpoints_are_enabled_only_on_fixed_versions(connect, version, expected_page_count):
    assert connect(version).read(TIMEOUT_SECONDS, "PRAGMA wal_autocheckpoint") == [(expected_page_count,)]


@pytest.mark.parametrize("wal_bytes", [20_000_000, 70_000_000])
def test_wal_cannot_be_reset_during_writer_checkpoint(application_connection, connect, wal_bytes):
    application_connection.execute(INSERT_BLOB, (wal_bytes,))
    probe = ResetProbe(application_connection)

    connect(AFFECTED_VERSION, probe).write(TIMEOUT_SECONDS, INSERT_BLOB, (1,))

    assert set(probe.reset_results) == {False}


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_wal_cannot_be_reset_during_doctor_checkpoint(database_path, application_connection, connect, is_checkpointed):
    application_connection.execute(INSERT_BLOB, (140_000_000,))
    if is_checkpointed:
        application_connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
    probe = ResetProbe(application_connection)

    find_old_readers(connect(AFFECTED_VERSION, probe), database_path)

    assert set(probe.reset_results) == {False}


def test_doctor_truncates_large_wal_that_has_no_readers(database_path, application_connection, connect):
    application_connection.execute(INSERT_BLOB, (140_000_000,))

    findings = find_old_readers(connect(AFFECTED_VERSION), database_path)

    assert findings == []
    assert get_wal_size(database_path) == 0


def test_wal_size_is_bounded_without_automatic_checkpoints(database_path, application_connection, connect):
    connection = connect(AFFECTED_VERSION)

    for _ in range(100):
        connection.write(TIMEOUT_SECONDS, INSERT_BLOB, (1_000_000,))
        assert get_wal_size(database_path) < 60_000_000


@pytest.mark.parametrize("version", [AFFECTED_VERSION, FIXED_VERSION])
def test_wal_shrinks_after_long_read_transaction_ends(database_path, application_connection, connect, version):
    connection = connect(version)
    application_connection.execute("BEGIN")
    application_connection.execute("SELECT count(*) FROM blobs").fetchall()
    connection.write(TIMEOUT_SECONDS, INSERT_BLOB, (70_000_000,))
    assert get_wal_size(database_path) > wal.MAX_LOG_BYTES

    application_connection.execute("COMMIT")

    def write_and_check_size():
        connection.write(TIMEOUT_SECONDS, INSERT_BLOB, (1,))
        return get_wal_size(database_path) < 20_000_000

    wait_until(write_and_check_size)
    assert application_connection.execute("SELECT max(length(data)) FROM blobs").fetchone() == (70_000_000,)
