"""The supervisor's view of one worker process: renews its lease, and kills it if it is unsafe or unresponsive."""

import contextlib
import logging
import os
import threading
from typing import Any, NamedTuple

from stoker.core.events import EventBus
from stoker.core.liveness import Liveness
from stoker.errors import DatabaseError
from stoker.formatting import format_duration
from stoker.runtime.child_process import ChildProcess, allocate_shared
from stoker.runtime.entry_points import run_supervised
from stoker.runtime.leases import lock_file
from stoker.runtime.leases.expiry_tracker import LeaseExpiryTracker
from stoker.runtime.leases.heartbeat import Heartbeat
from stoker.runtime.leases.shared_state import (
    ExitCause,
    LeaseState,
    SharedWorkerState,
    SupervisorRequest,
    WorkerPhase,
    WorkerStatus,
)
from stoker.runtime.supervisor import exit_recovery
from stoker.runtime.supervisor.messages import AppLoaded, LeaseRequest, UnrecordedResults, WorkerConfig, WorkerMessage
from stoker.store.cluster.alerts import AlertEvent, record_alerts
from stoker.store.cluster.leases import WorkerInfo
from stoker.store.jobs.outcomes import RunResult
from stoker.store.store import Store
from stoker.system import clock, get_memory_bytes, request_process_stop

_MEMORY_CHECK_INTERVAL_SECONDS = 1
_MIN_UPTIME_TO_RETIRE_SECONDS = 2
_SUSPEND_THRESHOLD_SECONDS = 2  # A longer gap between two polls means that the supervisor itself was suspended.
_KILL_MARGIN_FRACTION = 0.5  # Of the lease's safety margin.
_MIN_CLEANUP_TIMEOUT_SECONDS = 0.1


class _LeaseRenewal(NamedTuple):
    store: Store
    worker_info: WorkerInfo
    heartbeat: Heartbeat


class WorkerProcess:
    def __init__(self, events: EventBus, config: WorkerConfig, expiry_tracker: LeaseExpiryTracker) -> None:
        self._events = events
        self._expiry_tracker = expiry_tracker
        self.index = config.worker_index
        self.state = SharedWorkerState(
            allocate_shared(LeaseState), allocate_shared(WorkerStatus), allocate_shared(SupervisorRequest)
        )
        self._lock_name = lock_file.generate_name()
        lock_file.create(self._lock_name)
        self._process = ChildProcess(
            "stoker-worker", self._lock_name, run_supervised, config, self.state, self._lock_name
        )
        self.pid = self._process.pid
        self.started_at = clock()
        self.wait_handles: list[Any] = [self._process.pipe, self._process.sentinel]

        self._liveness = Liveness()
        self._lease: _LeaseRenewal | None = None
        self._unrecorded_results: list[RunResult] = []
        self._lock_descriptor: int | None = None
        self._was_killed_gracefully = False
        self._has_recorded_stopping = False
        self._has_reported_unresponsive = False
        self._unleased_since = 0.0
        self._memory_checked_at = 0.0
        self._polled_at = 0.0
        self._resumed_at = 0.0
        self._cleanup_thread = threading.Thread(target=self._clean_up_after_exit, name="stoker-cleanup", daemon=True)

    def request_stop(self) -> None:
        if not self.state.is_stopping:
            self.state.request.advance_phase(WorkerPhase.STOPPING)
            if self.state.status.has_started:  # The worker polls the request too, but a signal arrives sooner.
                request_process_stop(self.pid)

    def request_force_stop(self) -> None:
        self.state.request.advance_phase(WorkerPhase.FORCE_STOPPING)

    def kill(self, reason: str, *, graceful: bool) -> None:
        """Kill the process. If `graceful`, its jobs are not at fault, and their runs do not count as lost."""
        if not self._process.was_killed:
            self._events.emit("worker_killed", logging.WARNING, f"worker {self.pid} {reason}, and is killed")
            self._was_killed_gracefully = graceful
            self._process.kill()

    def poll(self, max_memory_bytes: int | None) -> int | None:
        """Handle the worker's messages and enforce its limits. Returns its exit code once it has exited."""
        self._receive_messages()
        if self._process.get_exit_code() is not None:
            exit_code = self._process.kill_and_wait()
            self._cleanup_thread.start()
            return exit_code

        now = clock()
        if now - self._polled_at > _SUSPEND_THRESHOLD_SECONDS:
            self._resumed_at = now  # The worker's inactivity up to now proves nothing.
        self._polled_at = now
        if self._lease and self.state.is_stopping and not self._has_recorded_stopping:
            self._has_recorded_stopping = True
            self._lease.heartbeat.wake()
        if last_active_at := self.state.status.last_active_at:
            self._enforce_lease_expiry(now)
            self._check_responsiveness(now - max(last_active_at, self._resumed_at))
        if max_memory_bytes:
            self._enforce_memory_limit(max_memory_bytes, now)
        return None

    def get_health_error(self) -> str | None:
        status = self.state.status
        if status.has_started and status.event_loop_active_at:
            blocked_seconds = clock() - status.event_loop_active_at
            if blocked_seconds > self._liveness.wedged_after:
                return f"the event loop of worker {self.pid} has been blocked for {format_duration(blocked_seconds)}"
        if status.health_error:
            return status.health_error.decode()
        return self._lease.heartbeat.health_error if self._lease else None

    @property
    def is_cleaned_up(self) -> bool:
        return not self._cleanup_thread.is_alive()

    def wait_for_cleanup(self, deadline: float) -> None:
        self._cleanup_thread.join(max(deadline - clock(), _MIN_CLEANUP_TIMEOUT_SECONDS))

    def _receive_messages(self) -> None:
        pipe = self._process.pipe
        try:
            while pipe in self.wait_handles and pipe.poll():
                self._handle_message(pipe.recv())
        except EOFError, OSError:
            self.wait_handles.remove(pipe)

    def _handle_message(self, message: WorkerMessage) -> None:
        match message:
            case AppLoaded(liveness):
                self._liveness = liveness
            case LeaseRequest(settings, worker_info):
                self._start_heartbeat(Store(settings), worker_info)
            case UnrecordedResults(results):
                self._unrecorded_results += results
                # Sharing the lock keeps other workers from recovering these jobs before the results are recorded.
                self._lock_descriptor = self._lock_descriptor or lock_file.acquire_shared(self._lock_name)

    def _start_heartbeat(self, store: Store, worker_info: WorkerInfo) -> None:
        heartbeat = Heartbeat(
            self._events,
            store=store,
            worker_info=worker_info,
            worker_state=self.state,
            liveness=self._liveness,
            is_supervised=True,
            expiry_tracker=self._expiry_tracker,
        )
        self._lease = _LeaseRenewal(store, worker_info, heartbeat)
        heartbeat.start()

    def _enforce_lease_expiry(self, now: float) -> None:
        """Kill a worker that still runs jobs after losing its lease, before another worker can start them."""
        lease = self.state.lease
        valid_until = lease.lease_valid_until
        expired_at = valid_until if now >= valid_until else 0
        if self.state.status.lease_verified_at >= max(lease.revoked_at, expired_at):
            self._unleased_since = 0
        elif not self._unleased_since:
            self._unleased_since = now
        elif now - self._unleased_since > self._liveness.safety_margin * _KILL_MARGIN_FRACTION:
            self.kill("has no lease but still runs jobs", graceful=True)

    def _enforce_memory_limit(self, max_bytes: int, now: float) -> None:
        is_check_due = now - self._memory_checked_at > _MEMORY_CHECK_INTERVAL_SECONDS
        if not is_check_due or not self.state.status.has_started or self.state.phase != WorkerPhase.ACTIVE:
            return
        self._memory_checked_at = now
        used_bytes = get_memory_bytes(self.pid)
        if used_bytes > max_bytes and now - self.started_at > _MIN_UPTIME_TO_RETIRE_SECONDS:
            self.state.request.advance_phase(WorkerPhase.RETIRING)
            message = f"worker {self.pid} uses {used_bytes // 2**20} MB, and retires once its jobs have ended"
            self._events.emit("worker_retiring", logging.INFO, message)

    def _check_responsiveness(self, unresponsive_seconds: float) -> None:
        if unresponsive_seconds > self._liveness.replace_after:
            self.kill(f"has been silent for {format_duration(unresponsive_seconds)}", graceful=False)
        is_unresponsive = unresponsive_seconds > self._liveness.alert_after
        if is_unresponsive and not self._has_reported_unresponsive:
            threading.Thread(target=self._report_unresponsive, args=(unresponsive_seconds,), daemon=True).start()
        self._has_reported_unresponsive = is_unresponsive

    def _report_unresponsive(self, unresponsive_seconds: float) -> None:
        assert self._lease is not None
        worker_info = self._lease.worker_info
        message = (
            f"{worker_info} has been silent for {format_duration(unresponsive_seconds)}: it is frozen, or a job "
            f"holds the GIL. It is replaced after {format_duration(self._liveness.replace_after)}."
        )
        self._events.emit("worker_silent", logging.WARNING, message)
        event = AlertEvent("worker_silent", worker_info.host, message)
        with contextlib.suppress(DatabaseError):
            record_alerts(self._lease.store, worker_info.capabilities.app, [event])

    def _clean_up_after_exit(self) -> None:
        if self._lease:
            store, worker_info, heartbeat = self._lease
            app = worker_info.capabilities.app
            # A result can make its job ready again, so nothing that the job started may be left by then.
            self._process.kill_descendants(self._liveness.lease)
            exit_recovery.record_results(self._events, store, app, self._unrecorded_results)
            if self._lock_descriptor is not None:
                os.close(self._lock_descriptor)
            # The worker's children outlive it briefly, and may still be running its jobs.
            lock_file.wait_until_released(self._lock_name, self._liveness.lease)
            heartbeat.stop()
            self._release_leases(store, app)
            store.close()
        lock_file.remove(self._lock_name)

    def _release_leases(self, store: Store, app: str) -> None:
        state = self.state
        worker_ids = [worker_id for worker_id in (state.lease.worker_id, state.unreverted_worker_id) if worker_id]
        was_self_terminated = state.status.exit_cause == ExitCause.SELF_TERMINATED
        graceful = self._was_killed_gracefully or state.is_stopping or was_self_terminated
        if error := exit_recovery.release_leases(self._events, store, app, worker_ids, graceful=graceful):
            self._events.emit("broken", logging.ERROR, f"the jobs of worker {self.pid} cannot be recovered: {error}")
