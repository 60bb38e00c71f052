"""One sqlite3 connection that opens on demand, retries while the file is locked, and is closed before a fork."""

import random
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.store import managed_connection
from stoker.store.backends.sqlite import wal
from stoker.store.backends.sqlite.write_throttle import WriteThrottle
from stoker.system import clock, register_at_fork

LEASE_FILE_SUFFIX = "-leases"

_MIN_SQLITE_VERSION = (3, 38)
_PRIMARY_CODE_MASK = 0xFF
_LOCK_ERROR_CODES = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_DISK_ERROR_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

_BASE_RETRY_DELAY_SECONDS = 0.001
_MAX_RETRY_DELAY_SECONDS = 0.02
_RETRY_DELAY_RATIO = 0.005  # Of the time waited so far.
_MIN_JITTER_FACTOR = 0.2

_all_connections: weakref.WeakSet[ManagedConnection] = weakref.WeakSet()
_connections_locked_for_fork: list[ManagedConnection] = []


class ManagedConnection(managed_connection.ManagedConnection[sqlite3.Connection]):
    """A thread-safe connection. Each `timeout` is the number of seconds to wait for a lock on the file."""

    def __init__(
        self, path: str, read_clock: Callable[[], float], on_connect: Callable[[sqlite3.Connection], object]
    ) -> None:
        super().__init__(on_connect)
        self.path = path
        self.read_clock = read_clock
        self._checkpointer = wal.WalCheckpointer(path)
        self._throttle = WriteThrottle()
        _all_connections.add(self)

    def read(self, timeout: float, sql: str, parameters: Any = ()) -> list[Any]:
        try:
            rows = self._lock_and_execute(timeout, sql, parameters, is_write=False)
        except sqlite3.Error as error:
            raise self._translate_error(error) from None
        self._lock.release()
        return rows

    def write(self, timeout: float, sql: str, parameters: Any) -> list[Any]:
        requested_at = clock()
        try:
            rows = self._lock_and_execute(timeout, sql, parameters, is_write=True)
        except sqlite3.Error as error:
            raise self._translate_error(error) from None
        try:
            self._finish_write(requested_at)
        finally:
            self._lock.release()
        return rows

    @contextmanager
    def transaction(self, timeout: float, *, is_write: bool = True) -> Iterator[sqlite3.Connection]:
        requested_at = clock()
        try:
            self._lock_and_execute(timeout, "BEGIN IMMEDIATE" if is_write else "BEGIN", (), is_write=is_write)
            driver = self._driver
            assert driver is not None
            try:
                yield driver
                driver.execute("COMMIT")
            except BaseException:
                self.close()  # Closing rolls back, even after a disk error.
                raise
            else:
                if is_write:
                    self._finish_write(requested_at)
            finally:
                self._lock.release()
        except sqlite3.Error as error:
            raise self._translate_error(error) from None

    def _lock_and_execute(self, timeout: float, sql: str, parameters: Any, *, is_write: bool) -> list[Any]:
        """Run a statement, retrying while the file is locked. On success, the caller must release `self._lock`.

        SQLite's own busy handler sleeps for up to 100 ms at a time, and so would starve next to a busy worker.
        """
        first_failed_at = None
        while True:
            self._lock.acquire()
            try:
                driver = self._driver or self._open()
                delay = self._throttle.get_delay(driver, clock()) if is_write else 0
                if not delay:
                    return driver.execute(sql, parameters).fetchall()
            except BaseException as error:
                is_locked = _get_primary_code(error) in _LOCK_ERROR_CODES
                if is_write and is_locked:
                    self._throttle.record_contention(clock())
                self._lock.release()
                if first_failed_at is None:
                    first_failed_at = clock()
                waited_seconds = clock() - first_failed_at
                if not is_locked or waited_seconds > timeout:
                    raise
                delay = _compute_retry_delay(waited_seconds)
            else:
                self._lock.release()
            time.sleep(delay)

    def _connect_driver(self) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
            raise DatabaseError(f"this Python has SQLite {sqlite3.sqlite_version}, and Stoker needs 3.38 or later.")
        return sqlite3.connect(self.path, timeout=0, autocommit=True, check_same_thread=False)

    def _configure_driver(self, driver: sqlite3.Connection) -> None:
        driver.execute("PRAGMA journal_mode = WAL")
        driver.execute("PRAGMA synchronous = FULL")
        self._checkpointer.configure_connection(driver)
        driver.execute("PRAGMA temp_store = MEMORY")
        driver.create_function("stoker_now", 0, self.read_clock, deterministic=True)

    def _close_driver(self, driver: sqlite3.Connection) -> None:
        with suppress(sqlite3.Error):
            driver.rollback()
        driver.close()

    def _finish_write(self, requested_at: float) -> None:
        if self._driver:
            now = clock()
            self._throttle.record_write(self._driver, requested_at, now)
            self._checkpointer.limit_log_size(self._driver, now)

    def _translate_error(self, error: sqlite3.Error) -> DatabaseError:
        code = _get_primary_code(error)
        if code in _LOCK_ERROR_CODES:
            return DatabaseUnavailable(
                f"{self.path} is locked by a long transaction. If that is the caller's own, pass it as tx."
            )
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            return DatabaseError(f"{self.path}: {error}. Check that its directory exists and is writable.")
        if code == sqlite3.SQLITE_NOTADB:
            return DatabaseError(f"{self.path} is not an SQLite database. Use the path of a database or of a new file.")
        if code in _DISK_ERROR_CODES:
            return DatabaseUnavailable(f"{self.path}: {error}. Check that the disk has free space.")
        return DatabaseError(f"{self.path}: {error}.")


def _get_primary_code(error: BaseException) -> int:
    """Return SQLite's primary result code, or 0 if `error` does not come from SQLite."""
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK


def _compute_retry_delay(waited_seconds: float) -> float:
    delay = min(_BASE_RETRY_DELAY_SECONDS + waited_seconds * _RETRY_DELAY_RATIO, _MAX_RETRY_DELAY_SECONDS)
    return delay * random.uniform(_MIN_JITTER_FACTOR, 1)


def _close_connections_before_fork() -> None:
    # SQLite tracks its file locks per process. A child would inherit that record without the locks themselves, and
    # its parent could then delete the log while the child uses it.
    wal.diagnosis_lock.acquire()  # First, because its holder goes on to take a connection's lock.
    # Lease connections come last, so that renewals continue while this waits for the others.
    for connection in sorted(_all_connections, key=lambda connection: connection.path.endswith(LEASE_FILE_SUFFIX)):
        connection._lock.acquire()
        _connections_locked_for_fork.append(connection)
        connection.close()


def _release_locks_after_fork() -> None:
    while _connections_locked_for_fork:
        _connections_locked_for_fork.pop()._lock.release()
    wal.diagnosis_lock.release()


register_at_fork(
    before=_close_connections_before_fork,
    after_in_parent=_release_locks_after_fork,
    after_in_child=_release_locks_after_fork,
)
