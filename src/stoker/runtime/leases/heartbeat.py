"""Renews a worker's lease. The thread runs in the supervisor if there is one, and otherwise in the worker."""

import logging
import secrets
import threading

from stoker.core.events import EventBus
from stoker.core.liveness import Liveness
from stoker.errors import DatabaseError
from stoker.runtime.leases.expiry_tracker import LeaseExpiryTracker
from stoker.runtime.leases.shared_state import SharedWorkerState
from stoker.runtime.service_thread import ServiceThread
from stoker.store.cluster import leases
from stoker.store.cluster.leases import WorkerInfo
from stoker.store.jobs import recovery
from stoker.store.store import Store
from stoker.system import clock

_WORKER_ID_BITS = 52


class Heartbeat(ServiceThread):
    name = "heartbeat"

    def __init__(
        self,
        events: EventBus,
        *,
        store: Store,
        worker_info: WorkerInfo,
        worker_state: SharedWorkerState,
        liveness: Liveness,
        is_supervised: bool,
        expiry_tracker: LeaseExpiryTracker,
    ) -> None:
        super().__init__(events)
        self._store = store
        self._worker_info = worker_info
        self._worker_state = worker_state
        self._liveness = liveness
        self._is_supervised = is_supervised
        self._expiry_tracker = expiry_tracker
        self._heartbeat_count = 0
        self._last_counted_fenced_at = 0.0
        self._renewal_error: DatabaseError | None = None
        self._renewal_lock = threading.Lock()
        self._file_replacement_count = leases.get_file_replacement_count(store)

    def stop(self) -> None:
        """Return once no renewal is in flight, as one could create a lease that is never released."""
        super().stop()
        with self._renewal_lock:
            self._count_new_expiry()

    def release_lease(self) -> None:
        """Release the lease after a graceful shutdown. Call `stop` first."""
        lease = self._worker_state.lease
        release_lease(self._store, self._worker_info.capabilities.app, lease.worker_id, graceful=True)
        lease.worker_id = 0

    def run_iteration(self) -> float:
        with self._renewal_lock:
            if self._stop_requested.is_set():
                return 0
            try:
                return self._renew_lease()
            except DatabaseError as error:
                self._renewal_error = error
                self._count_new_expiry()
                raise

    def _count_new_expiry(self) -> None:
        fenced_at = self._worker_state.status.fenced_at
        if fenced_at > self._last_counted_fenced_at:
            self._last_counted_fenced_at = fenced_at
            self._expiry_tracker.record_expiry(
                self._events,
                self._store,
                self._worker_info,
                cause=str(self._renewal_error or "the database did not answer in time."),
                min_interval=self._liveness.lease / 2,
            )

    def _renew_lease(self) -> float:
        lease = self._worker_state.lease
        # The new lease counts from the request. Until the response arrives, the shorter of the two leases applies.
        requested_at = clock()
        duration = self._choose_duration(requested_at)
        valid_until = requested_at + duration - self._liveness.safety_margin
        lease.lease_valid_until = min(lease.lease_valid_until, valid_until)
        self._heartbeat_count += 1

        if lease.worker_id and not self._extend_lease(duration):
            lease.lease_valid_until = 0
            lease.revoked_worker_id = lease.worker_id
            lease.worker_id = 0
            lease.revoked_at = clock()
            message = f"{self._worker_info} was presumed dead, and other workers have recovered its jobs; it rejoins"
            self._events.emit("lease_revoked", logging.WARNING, message)
        if not lease.worker_id:
            worker_id = secrets.randbits(_WORKER_ID_BITS) + 1
            leases.create_lease(self._store, worker_id, self._worker_info, duration)
            lease.worker_id = worker_id

        self._count_new_expiry()
        self._renewal_error = None
        lease.effective_concurrency = self._expiry_tracker.get_effective_concurrency(self._worker_info.concurrency)
        lease.lease_valid_until = valid_until
        self._file_replacement_count = leases.get_file_replacement_count(self._store)
        return requested_at + self._liveness.renew_every - clock()

    def _choose_duration(self, now: float) -> float:
        """Return the age of the oldest running job, within the bounds that `Liveness` sets."""
        liveness = self._liveness
        if self._is_supervised or self._worker_state.is_stopping:
            min_duration = liveness.lease
        else:
            min_duration = liveness.unsupervised_lease
        oldest_run_age = now - (self._worker_state.status.oldest_run_started_at or now)
        return max(min(oldest_run_age, liveness.longest_lease), min_duration)

    def _extend_lease(self, duration: float) -> bool:
        """Return False if the lease has been revoked."""
        state = self._worker_state
        worker_id = state.lease.worker_id
        if leases.renew_lease(self._store, worker_id, self._heartbeat_count, duration, state.is_stopping):
            return True
        # A lease that has not expired cannot have been revoked, so it was deleted with the file that held it.
        was_file_replaced = leases.get_file_replacement_count(self._store) != self._file_replacement_count
        if was_file_replaced and clock() < state.lease.lease_valid_until:
            return leases.restore_lease(self._store, worker_id, self._worker_info, duration, state.is_stopping)
        return False


def release_lease(store: Store, app: str, worker_id: int, *, graceful: bool) -> list[recovery.RecoveredJobs]:
    """End the lease of a worker whose jobs no longer run, and recover them. If `graceful`, no run counts as lost."""
    leases.revoke_lease(store, worker_id, graceful=graceful)
    recovered = recovery.recover_jobs(store, app, exited_worker_id=worker_id)
    if graceful:
        recovery.revert_lost_runs(store, worker_id)
    return recovered
