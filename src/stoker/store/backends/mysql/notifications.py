"""Detects new work by polling, as MySQL has no notifications."""

import time

from stoker.store.backend import NOTIFICATION_WAIT_SECONDS
from stoker.store.sql.connection import Connection
from stoker.store.sql.index_scans import CANCELLING_INDEX, READY_INDEX, SCHEDULED_INDEX
from stoker.system import clock

_MIN_INTERVAL_SECONDS = 0.02
_MAX_INTERVAL_SECONDS = 0.5
_INTERVAL_RATIO = 0.005  # Of the time since the last change.
_PAUSE_FACTOR = 25  # Deleted index entries can make the probe slow. This limits it to 4% of the time.


class MysqlChangeListener:
    """Reads the ends of a few indexes: often after a change, and less often as time passes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        dialect = connection.dialect
        self._probe = t"""SELECT (SELECT max(id) FROM stoker.jobs),
            ({READY_INDEX.build_select(dialect, t"id", 1)}),
            ({CANCELLING_INDEX.build_select(dialect, t"id", 1)}),
            ({SCHEDULED_INDEX.build_select(dialect, t"run_at", 1)}),
            (SELECT max(id) FROM stoker.resolver_queue),
            (SELECT max(id) FROM stoker.audit),
            (SELECT max(raised_at) FROM stoker.alerts)"""
        self._last_row: object = None
        self._changed_at = 0.0
        self._next_probe_at = 0.0

    def wait(self) -> bool:
        deadline = clock() + NOTIFICATION_WAIT_SECONDS
        while self._next_probe_at < deadline:
            time.sleep(max(self._next_probe_at - clock(), 0))
            started_at = clock()
            (row,) = self._connection.query(self._probe)
            now = clock()
            has_changed = bool(row != self._last_row)
            if has_changed:
                self._last_row = row
                self._changed_at = now
            idle_seconds = now - self._changed_at
            interval = min(max(idle_seconds * _INTERVAL_RATIO, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS)
            self._next_probe_at = now + max(interval, (now - started_at) * _PAUSE_FACTOR)
            if has_changed:
                return True
        time.sleep(max(deadline - clock(), 0))
        return False

    def close(self) -> None:
        self._connection.close()
