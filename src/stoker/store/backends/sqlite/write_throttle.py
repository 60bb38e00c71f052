"""Leaves the write lock free at intervals while Stoker saturates it, so that the application can write.

SQLite does not queue writers. Its default busy handler soon retries only every 100 ms, so it rarely finds a lock
that Stoker takes again at once. A waiting application cannot be detected. Instead, each process that measures
saturation pauses at the same multiples of the machine-wide clock.
"""

import math
import sqlite3

_PAUSE_SECONDS = 0.11  # Long enough to include a retry, whenever the application began to wait.
_PAUSE_INTERVAL_SECONDS = 0.5

# With no other writer detected, pause only often enough that the handler's default timeout of 5 s cannot expire.
_SOLE_WRITER_PAUSE_INTERVAL_SECONDS = 4.0
_OTHER_WRITER_TIMEOUT_SECONDS = 10.0

_WINDOW_SECONDS = 0.15
_IDLE_TIMEOUT_SECONDS = 1.0
_START_UTILIZATION = 0.7
_STOP_UTILIZATION = 0.5
_MIN_DEMAND = 0.25  # A process that spends less of its time writing is never paused.


class _Window:
    """One connection's use of the write lock since `started_at`."""

    def __init__(self, started_at: float, data_version: int | None) -> None:
        self.started_at = started_at
        self.data_version = data_version
        self.writing_seconds = 0.0  # Waiting for the lock or holding it.
        self.write_count = 0
        self.contended_write_count = 0

    def estimate_utilization(self, now: float) -> float:
        """Return the fraction of time for which any connection held the lock, or 0 if this one rarely wrote."""
        demand = self.writing_seconds / (now - self.started_at)
        if demand < _MIN_DEMAND:
            return 0
        # Each write's first attempt samples the state of the lock during the rest of the time.
        return demand + (1 - demand) * self.contended_write_count / self.write_count


class WriteThrottle:
    """The state of one connection. Call its methods under that connection's lock, with `now` from `system.clock`."""

    def __init__(self) -> None:
        self._window = _Window(0, None)
        self._is_contended = False
        self._is_saturated = False
        self._released_at = -math.inf
        self._locked_at = -math.inf  # When any connection was last known to hold the lock.
        self._other_writer_seen_at = -math.inf
        self._pause_due_at = math.inf
        self._paused_until = -math.inf

    def get_delay(self, driver: sqlite3.Connection, now: float) -> float:
        """Return the seconds to wait before an attempt to write. Raises SQLITE_BUSY if the pause cannot start yet."""
        if self._paused_until <= now < self._pause_due_at:
            return 0
        if driver.in_transaction:  # A nested write: waiting would only hold the lock for longer.
            return 0
        is_idle = now - self._locked_at > _IDLE_TIMEOUT_SECONDS
        if now >= self._pause_due_at and not is_idle:
            # A pause counts only from the end of the transaction that is in progress, however long that takes.
            driver.execute("BEGIN IMMEDIATE")
            driver.execute("ROLLBACK")
            self._start_pause(now)
        return max(self._paused_until - now, 0)

    def record_contention(self, now: float) -> None:
        self._is_contended = True
        self._locked_at = now

    def record_write(self, driver: sqlite3.Connection, requested_at: float, now: float) -> None:
        if requested_at - self._released_at > _IDLE_TIMEOUT_SECONDS:
            self._window = _Window(requested_at, None)
            self._set_saturated(now, is_saturated=False)
        window = self._window
        if requested_at < self._released_at:  # This wait overlapped another thread's write.
            requested_at = self._released_at
        window.writing_seconds += now - requested_at
        window.write_count += 1
        if self._is_contended:
            window.contended_write_count += 1
            self._is_contended = False
        self._released_at = now
        self._locked_at = now
        if now - window.started_at >= _WINDOW_SECONDS:
            self._end_window(_read_data_version(driver), now)

    def _end_window(self, data_version: int | None, now: float) -> None:
        window = self._window
        self._window = _Window(now, data_version)
        threshold = _STOP_UTILIZATION if self._is_saturated else _START_UTILIZATION
        is_saturated = window.estimate_utilization(now) >= threshold
        has_other_commits = None not in (window.data_version, data_version) and window.data_version != data_version
        if is_saturated and (has_other_commits or window.contended_write_count):
            self._other_writer_seen_at = now
        self._set_saturated(now, is_saturated=is_saturated)

    def _set_saturated(self, now: float, *, is_saturated: bool) -> None:
        self._is_saturated = is_saturated
        if is_saturated:
            self._pause_due_at = min(self._pause_due_at, self._get_next_pause_time(now))
        else:
            self._pause_due_at = math.inf

    def _start_pause(self, now: float) -> None:
        started_at = self._locked_at
        if self._has_other_writer(now):
            started_at = max(started_at, now - now % _PAUSE_INTERVAL_SECONDS)
        self._paused_until = started_at + _PAUSE_SECONDS
        self._pause_due_at = self._get_next_pause_time(max(self._paused_until, now))

    def _get_next_pause_time(self, now: float) -> float:
        if self._has_other_writer(now):
            return now - now % _PAUSE_INTERVAL_SECONDS + _PAUSE_INTERVAL_SECONDS
        return now + _SOLE_WRITER_PAUSE_INTERVAL_SECONDS

    def _has_other_writer(self, now: float) -> bool:
        return now - self._other_writer_seen_at < _OTHER_WRITER_TIMEOUT_SECONDS


def _read_data_version(driver: sqlite3.Connection) -> int | None:
    """Return a number that only other connections' commits change. This follows a commit, so it must not raise."""
    try:
        data_version: int = driver.execute("PRAGMA data_version").fetchall()[0][0]
    except sqlite3.Error:
        return None
    return data_version
