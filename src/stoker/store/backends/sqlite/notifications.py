"""Wakes workers by polling SQLite for commits."""

import time

from stoker.store.backend import NOTIFICATION_WAIT_SECONDS
from stoker.store.backends.sqlite.managed_connection import ManagedConnection
from stoker.system import clock

_MIN_POLL_INTERVAL_SECONDS = 0.001
_MAX_POLL_INTERVAL_SECONDS = 0.05
_POLL_INTERVAL_RATIO = 0.05  # Of the time since the last commit.
_LOCK_TIMEOUT_SECONDS = 1


class SqliteNotificationListener:
    """Polls `data_version`, which reads only shared memory: often after a commit, and less often as time passes."""

    def __init__(self, managed_connection: ManagedConnection) -> None:
        self._managed_connection = managed_connection
        self._data_version: int | None = None
        self._changed_at = 0.0

    def wait(self) -> bool:
        deadline = clock() + NOTIFICATION_WAIT_SECONDS
        while (now := clock()) < deadline:
            interval = (now - self._changed_at) * _POLL_INTERVAL_RATIO
            time.sleep(min(max(interval, _MIN_POLL_INTERVAL_SECONDS), _MAX_POLL_INTERVAL_SECONDS))
            ((data_version,),) = self._managed_connection.read(_LOCK_TIMEOUT_SECONDS, "PRAGMA data_version")
            if data_version != self._data_version:
                self._data_version = data_version
                self._changed_at = clock()
                return True
        return False

    def close(self) -> None:
        self._managed_connection.close()
