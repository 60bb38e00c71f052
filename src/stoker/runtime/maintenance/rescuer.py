"""Watches the other workers' leases, and recovers the jobs of the workers that have died.

A lease expires once this worker has observed no heartbeat for the lease's duration, on its own clock and while
connected. No stored timestamp is trusted, as an outage or a clock step would make every healthy worker look dead.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable

from stoker.core.events import EventBus
from stoker.core.liveness import Liveness
from stoker.errors import DatabaseError
from stoker.runtime.leases import lock_file
from stoker.runtime.leases.shared_state import SharedWorkerState
from stoker.runtime.service_thread import ServiceThread
from stoker.store.cluster import leases
from stoker.store.cluster.leases import Lease
from stoker.store.jobs import recovery
from stoker.store.store import Store

_LOCK_CHECK_INTERVAL_SECONDS = 0.4  # Lock files cost no transaction, so they are checked more often than leases.
_MAX_DELAY_SECONDS = 60
_RECOVERY_INTERVAL_SECONDS = 30
_LATE_HEARTBEAT_FACTOR = 2  # Of `renew_every`.
_OBSERVATION_GAP_SLACK_SECONDS = 1


class Rescuer(ServiceThread):
    name = "rescuer"

    def __init__(
        self,
        events: EventBus,
        *,
        store: Store,
        app_name: str,
        worker_state: SharedWorkerState,
        liveness: Liveness,
        on_leases: Callable[[list[Lease]], None],
        on_recovered: Callable[[], None],
    ) -> None:
        super().__init__(events)
        self._store = store
        self._app_name = app_name
        self._worker_state = worker_state
        self._liveness = liveness
        self._on_leases = on_leases
        self._on_recovered = on_recovered
        self._late_heartbeat_seconds = liveness.renew_every * _LATE_HEARTBEAT_FACTOR
        self._watched_leases: list[Lease] = []
        # When each (worker id, heartbeat count) was first observed.
        self._first_observed_times: dict[tuple[int, int], float] = {}
        self._last_check_at = 0.0
        self._next_check_at = 0.0
        self._next_recovery_at = 0.0

    def run_iteration(self) -> float:
        is_check_due = time.monotonic() >= self._next_check_at
        if is_check_due or any(lock_file.is_abandoned(lease.info.lock_name) for lease in self._watched_leases):
            self._check_leases()
        worker_id = self._worker_state.unreverted_worker_id
        if worker_id and recovery.revert_lost_runs(self._store, worker_id):
            self._worker_state.status.reverted_worker_id = worker_id
        max_delay = _LOCK_CHECK_INTERVAL_SECONDS if self._watched_leases else _MAX_DELAY_SECONDS
        return min(self._next_check_at - time.monotonic(), max_delay)

    def on_error(self) -> None:
        self._first_observed_times.clear()

    def on_exit(self) -> None:
        # Store how long a late lease has been observed, for the worker that watches it next.
        if any(lease.heartbeat_age_seconds > self._late_heartbeat_seconds for lease in self._watched_leases):
            with contextlib.suppress(DatabaseError):
                self._check_leases()

    def _check_leases(self) -> None:
        all_leases = leases.list_leases(self._store)
        now = time.monotonic()
        if now - self._last_check_at > self._late_heartbeat_seconds + _OBSERVATION_GAP_SLACK_SECONDS:
            self._first_observed_times.clear()  # This worker was suspended or disconnected, so it observed nothing.
        self._last_check_at = now
        self._next_check_at = now + self._liveness.renew_every

        own_id = self._worker_state.lease.worker_id
        other_leases = [lease for lease in all_leases if lease.id != own_id and not lease.is_revoked]
        has_revoked = self._revoke_expired_leases(other_leases, now)
        self._on_leases(all_leases)
        # The periodic recovery finds a claim that committed only after its worker's jobs had been recovered.
        if has_revoked or any(lease.is_revoked for lease in all_leases) or now >= self._next_recovery_at:
            self._next_recovery_at = 0
            self._recover_jobs()
            self._next_recovery_at = now + _RECOVERY_INTERVAL_SECONDS

    def _revoke_expired_leases(self, other_leases: list[Lease], now: float) -> bool:
        """Return whether any lease was revoked. The others are watched further."""
        previous_times = self._first_observed_times
        self._first_observed_times = {}
        self._watched_leases = []
        has_revoked = False
        for lease in other_leases:
            heartbeat = (lease.id, lease.heartbeat_count)
            first_observed_at = previous_times.get(heartbeat, now - lease.observed_stale_seconds)
            self._first_observed_times[heartbeat] = first_observed_at
            expires_at = first_observed_at + lease.duration_seconds
            if lock_file.is_abandoned(lease.info.lock_name):
                has_revoked |= leases.revoke_lease(self._store, lease.id)
                lock_file.remove(lease.info.lock_name)
            elif now >= expires_at:
                has_revoked |= leases.revoke_lease(self._store, lease.id, lease.heartbeat_count)
            else:
                self._watched_leases.append(lease)
                # The next observer continues from here, or short-lived workers would never recover anything.
                if lease.heartbeat_age_seconds > self._late_heartbeat_seconds:
                    leases.record_stale_time(self._store, lease, now - first_observed_at)
                self._next_check_at = min(self._next_check_at, expires_at)
        return has_revoked

    def _recover_jobs(self) -> None:
        max_renewal_gap = self._liveness.unsupervised_lease  # The longest that a live worker may go without renewing.
        if recovered := recovery.recover_jobs(self._store, self._app_name, lease_restore_timeout=max_renewal_gap):
            log_recovered_jobs(self._events, recovered)
            self._on_recovered()


def log_recovered_jobs(events: EventBus, recovered: Iterable[recovery.RecoveredJobs]) -> None:
    for worker_name, has_died, job_ids in recovered:
        level = logging.WARNING if has_died else logging.INFO
        for job_id in job_ids:
            message = (
                f"job {job_id} was {'lost with' if has_died else 'left behind by'} {worker_name}, and is recovered"
            )
            events.emit("job_recovered", level, message, job_id=job_id)
