"""Wakes workers through PostgreSQL's LISTEN and NOTIFY."""

import time

from stoker.store.backend import NOTIFICATION_WAIT_SECONDS
from stoker.store.backends.postgres.managed_connection import DriverConnection, ManagedConnection
from stoker.store.url import DatabaseUrl
from stoker.system import clock

_STATEMENT_TIMEOUT_SECONDS = 5
_HEALTH_CHECK_INTERVAL_SECONDS = 15


class PostgresNotificationListener:
    def __init__(self, url: DatabaseUrl, *, is_direct: bool) -> None:
        self._managed_connection = ManagedConnection(url, _STATEMENT_TIMEOUT_SECONDS, is_listener=True)
        self._is_direct = is_direct
        self._is_pooled = False
        self._checked_at = 0.0
        self._listening_driver: DriverConnection | None = None

    def wait(self) -> bool:
        """Wait for a notification. A new connection counts as one, since notifications may have been missed."""
        if self._is_pooled:
            time.sleep(NOTIFICATION_WAIT_SECONDS)
            return False
        with self._managed_connection as driver:
            is_new_connection = driver is not self._listening_driver
            # LISTEN would stay on a pooler's shared server connection, and Stoker's notifications would go to
            # whichever of the application's clients uses that connection next.
            self._is_pooled = not self._is_direct and driver.is_pooled
            if self._is_pooled:
                self._managed_connection.close()
            elif is_new_connection or clock() - self._checked_at > _HEALTH_CHECK_INTERVAL_SECONDS:
                driver.execute("LISTEN stoker")  # Repeating LISTEN detects a connection that has stopped responding.
                self._listening_driver = driver
                self._checked_at = clock()
                if list(driver.notifies(timeout=0)):  # Notifications that arrived with the response.
                    return True
            return is_new_connection or self._managed_connection.wait_for_notification(NOTIFICATION_WAIT_SECONDS)

    def close(self) -> None:
        self._managed_connection.close()
