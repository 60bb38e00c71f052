"""Checkpoints the write-ahead log, and keeps its file short.

SQLite resets the log only if no writer commits during a checkpoint, which several busy ones never allow. So every
writer that finds the file too long stops writing until one of them has truncated it.

In versions with the WAL-reset bug (sqlite.org/wal.html#walresetbug), a checkpoint loses committed transactions if
another connection resets the log just as it starts. Every checkpoint here therefore runs while a second connection
holds a read transaction. A reader that uses the log prevents the reset. A reader that does not, because the log was
fully checkpointed, prevents the checkpoint from copying anything or recording progress.
"""

import random
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from stoker.store.backend import OldReader
from stoker.store.sql.executor import Reader
from stoker.store.sql.templates import trusted
from stoker.system import clock

MAX_LOG_BYTES = 64 * 2**20
_RETAINED_BYTES = 16 * 2**20  # A reset cuts the file to this size, so a larger file means that a checkpoint is due.
_CHECK_INTERVAL_SECONDS = 0.01
_TRUNCATE_TIMEOUT_SECONDS = 2
_READER_TIMEOUT_SECONDS = 0.1
_MIN_RETRY_DELAY_SECONDS = 0.001
_MAX_RETRY_DELAY_SECONDS = 0.005
_DIAGNOSIS_ATTEMPT_COUNT = 10
_DIAGNOSIS_THRESHOLD_BYTES = 2 * MAX_LOG_BYTES

type _Query = Callable[[str], list[Any]]

# A fork waits for this lock, since no connection may be open then. The lock of a `ManagedConnection` covers the
# checkpoints that it runs itself.
diagnosis_lock = threading.RLock()


class _CheckpointResult(NamedTuple):
    """The counts are -1 if another connection was checkpointing."""

    is_busy: bool
    frame_count: int
    copied_frame_count: int


def has_wal_reset_bug(version: tuple[int, int, int]) -> bool:
    first_fixed_version = {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}.get(version[:2], (3, 51, 3))
    return version < first_fixed_version


class WalCheckpointer:
    def __init__(self, database_path: str) -> None:
        self._database_path = database_path
        self._log_path = Path(f"{database_path}-wal")
        # SQLite's automatic checkpoints run without the read transaction, so they can trigger the bug too.
        self._replaces_automatic_checkpoints = has_wal_reset_bug(sqlite3.sqlite_version_info)
        self._check_at = 0.0
        self._blocked_at_frame: int | None = None  # A long reader kept the last checkpoint from copying further.

    def configure_connection(self, driver: sqlite3.Connection) -> None:
        driver.execute(f"PRAGMA journal_size_limit = {_RETAINED_BYTES}")
        if self._replaces_automatic_checkpoints:
            driver.execute("PRAGMA wal_autocheckpoint = 0")

    def limit_log_size(self, driver: sqlite3.Connection, now: float) -> None:
        """Checkpoint if the log is too large. This follows a commit, so it suppresses errors: the commit succeeded."""
        if now < self._check_at:
            return
        self._check_at = now + _CHECK_INTERVAL_SECONDS

        def query(sql: str) -> list[Any]:
            return driver.execute(sql).fetchall()

        with suppress(OSError, sqlite3.Error):
            size = self._log_path.stat().st_size
            if size > MAX_LOG_BYTES:
                self._wait_until_truncated(query)
                return
            self._blocked_at_frame = None
            if self._replaces_automatic_checkpoints and size > _RETAINED_BYTES:
                _run_checkpoint(query, self._database_path, "PASSIVE")

    def _wait_until_truncated(self, query: _Query) -> None:
        """Return early if a long reader blocks the checkpoint: waiting for it would only delay the jobs."""
        started_at = clock()
        progressed_at = started_at
        copied_frame_count = None
        while self._log_path.stat().st_size > MAX_LOG_BYTES:
            result = _try_truncate(query, self._database_path)
            if result.frame_count == 0 and not result.is_busy:
                break
            if result.copied_frame_count == self._blocked_at_frame:
                return
            now = clock()
            if result.frame_count < 0:
                progressed_at = now
            elif result.copied_frame_count != copied_frame_count:
                progressed_at = now
                copied_frame_count = result.copied_frame_count
            elif now - progressed_at > _READER_TIMEOUT_SECONDS:
                self._blocked_at_frame = copied_frame_count
                return
            if now - started_at > _TRUNCATE_TIMEOUT_SECONDS:
                self._check_at = now + _TRUNCATE_TIMEOUT_SECONDS
                return
            time.sleep(random.uniform(_MIN_RETRY_DELAY_SECONDS, _MAX_RETRY_DELAY_SECONDS))
        self._blocked_at_frame = None


def _run_checkpoint(query: _Query, database_path: str, mode: Literal["PASSIVE", "TRUNCATE"]) -> _CheckpointResult:
    """Run a checkpoint while a second connection reads. Every checkpoint must go through this function.

    TRUNCATE needs the reader too, since it runs as PASSIVE if a writer is active.
    """
    uri = f"{Path(database_path).absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, uri=True, timeout=_READER_TIMEOUT_SECONDS, autocommit=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("PRAGMA schema_version").fetchall()  # BEGIN alone takes no lock.
        return _CheckpointResult(*query(f"PRAGMA wal_checkpoint({mode})")[0])


def _try_truncate(query: _Query, database_path: str) -> _CheckpointResult:
    # Only a reader that starts after a complete checkpoint permits truncation, so this takes two steps.
    result = _run_checkpoint(query, database_path, "PASSIVE")
    if result.is_busy or result.copied_frame_count < result.frame_count:
        return result
    return _run_checkpoint(query, database_path, "TRUNCATE")


def find_old_readers(reader: Reader, path: str) -> list[OldReader]:
    """Detect an old reader by a large log that cannot be truncated. SQLite does not identify its readers."""
    page_size = reader.query(t"PRAGMA page_size")[0][0]
    log_bytes = 0
    # One attempt can fail for a short reader or a writer, or report no counts because a worker is checkpointing.
    for _ in range(_DIAGNOSIS_ATTEMPT_COUNT):
        with diagnosis_lock, suppress(OSError, sqlite3.Error):
            if Path(f"{path}-wal").stat().st_size < _DIAGNOSIS_THRESHOLD_BYTES:
                return []
            if (frame_count := _try_truncate(lambda sql: reader.query(trusted(sql)), path).frame_count) >= 0:
                log_bytes = frame_count * page_size
                if log_bytes < _DIAGNOSIS_THRESHOLD_BYTES:
                    return []
        time.sleep(_CHECK_INTERVAL_SECONDS)
    if not log_bytes:
        return []
    message = f"an open transaction keeps {log_bytes // 2**20:,} MB of {path}-wal from being reused"
    remedy = "Close the program that has the file open in a transaction, such as a database browser."
    return [OldReader(message, remedy)]
