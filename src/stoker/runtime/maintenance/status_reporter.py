"""Stores a worker's health, its alerts, the progress of its runs and its activity, so that the claim loop need not."""

import contextlib
from collections import deque
from collections.abc import Callable

from stoker.core.events import EventBus
from stoker.errors import DatabaseError
from stoker.runtime.leases.shared_state import LeaseState
from stoker.runtime.maintenance.activity_recorder import ActivityRecorder
from stoker.runtime.service_thread import ServiceThread
from stoker.store.cluster import leases
from stoker.store.cluster.alerts import AlertEvent, record_alerts
from stoker.store.cluster.leases import WorkerInfo
from stoker.store.jobs import running_jobs
from stoker.store.models import ClaimedJob, Progress
from stoker.store.store import Store

_INTERVAL_SECONDS = 1


class StatusReporter(ServiceThread):
    name = "status reporter"

    def __init__(
        self,
        events: EventBus,
        *,
        store: Store,
        worker_info: WorkerInfo,
        lease_state: LeaseState,
        activity_recorder: ActivityRecorder,
        get_health_error: Callable[[], str | None],
        on_alert: Callable[[], None],
    ) -> None:
        super().__init__(events)
        self._store = store
        self._worker_info = worker_info
        self._lease_state = lease_state
        self._activity_recorder = activity_recorder
        self._get_health_error = get_health_error
        self._on_alert = on_alert
        self._stored_health: tuple[int, str] | None = None  # The worker id, and the error stored for it.
        # The job monitor appends to these. An item is removed only once it has been stored.
        self.pending_alerts: deque[AlertEvent] = deque()
        self.pending_progress: deque[tuple[ClaimedJob, Progress]] = deque()

    @property
    def has_pending_updates(self) -> bool:
        return bool(self.pending_alerts or self.pending_progress)

    def run_iteration(self) -> float:
        self._store_health()
        self._store_alerts()
        self._store_progress()
        self._activity_recorder.save_totals(self._store)
        return _INTERVAL_SECONDS

    def on_exit(self) -> None:
        with contextlib.suppress(DatabaseError):
            self._store_alerts()
            self._activity_recorder.save_totals(self._store, force=True)

    def _store_health(self) -> None:
        error = self._get_health_error()
        worker_id = self._lease_state.worker_id
        health = (worker_id, error) if error else None
        if health != self._stored_health:
            leases.set_health_error(self._store, worker_id, error)
            if error and not self._stored_health:
                message = f"{self._worker_info} is unhealthy: {error}"
                self.pending_alerts.append(AlertEvent("worker_unhealthy", self._worker_info.host, message))
            self._stored_health = health

    def _store_alerts(self) -> None:
        if alert_events := list(self.pending_alerts):
            record_alerts(self._store, self._worker_info.capabilities.app, alert_events)
            for _ in alert_events:
                self.pending_alerts.popleft()
            self._on_alert()

    def _store_progress(self) -> None:
        if updates := list(self.pending_progress):
            locked_updates = running_jobs.save_progress(self._store, updates)
            for _ in updates:
                self.pending_progress.popleft()
            self.pending_progress.extendleft(reversed(locked_updates))
