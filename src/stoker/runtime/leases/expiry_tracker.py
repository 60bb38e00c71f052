"""Detects a lease that keeps expiring while jobs run, which would otherwise restart those jobs indefinitely."""

import logging
import threading
import time
from contextlib import closing, suppress

from stoker.core.events import EventBus
from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.store.cluster import leases
from stoker.store.cluster.alerts import AlertEvent, record_alerts
from stoker.store.cluster.leases import WorkerInfo
from stoker.store.store import Store
from stoker.system import clock

_WINDOW_SECONDS = 3600
_ALERT_RETRY_SECONDS = 1
_ALERT_TIMEOUT_SECONDS = 10


class LeaseExpiryTracker:
    """Counts this process's recent lease expiries. A supervisor's tracker outlives the workers that it replaces."""

    def __init__(self) -> None:
        self._expiry_times: list[float] = []
        self._is_behind_pooler = False

    def get_effective_concurrency(self, concurrency: int) -> int:
        """Behind a pooler, the jobs themselves may be using up its connections, so each repeat halves their number."""
        repeat_count = max(self._count_recent_expiries() - 1, 0) if self._is_behind_pooler else 0
        return max(concurrency >> repeat_count, 1)

    def record_expiry(
        self, events: EventBus, store: Store, worker_info: WorkerInfo, *, cause: str, min_interval: float
    ) -> None:
        """Count an expiry, unless another worker's was counted in the last `min_interval` seconds."""
        if self._expiry_times and clock() - self._expiry_times[-1] < min_interval:
            return
        self._expiry_times.append(clock())
        self._is_behind_pooler = leases.is_connection_pooled(store)
        expiry_count = self._count_recent_expiries()
        if expiry_count < 2:
            return
        host = worker_info.host
        message = f"workers on {host} have stopped their jobs {expiry_count} times, as a lease was not renewed: {cause}"
        if self._is_behind_pooler:
            limit = self.get_effective_concurrency(worker_info.concurrency)
            message += (
                " The connection pooler may have no server connection left while jobs hold transactions. Set "
                f"direct_url, or enlarge the pool. Concurrency is {limit} for now."
            )
        events.emit("worker_fenced", logging.ERROR, message)
        arguments = (store, worker_info.capabilities.app, AlertEvent("worker_fenced", host, message))
        threading.Thread(target=_store_alert, args=arguments, name="stoker-alert", daemon=True).start()

    def _count_recent_expiries(self) -> int:
        window_start = clock() - _WINDOW_SECONDS
        self._expiry_times = [expired_at for expired_at in self._expiry_times if expired_at > window_start]
        return len(self._expiry_times)


def _store_alert(store: Store, app: str, event: AlertEvent) -> None:
    """Retry until the database, whose outage caused the alert, answers again."""
    deadline = clock() + _WINDOW_SECONDS
    with closing(store.open_dedicated(_ALERT_TIMEOUT_SECONDS)) as dedicated_store, suppress(DatabaseError):
        while clock() < deadline:
            try:
                record_alerts(dedicated_store, app, [event])
            except DatabaseUnavailable:
                time.sleep(_ALERT_RETRY_SECONDS)
            else:
                return
