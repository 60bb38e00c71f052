"""The process behind `stoker run`. It runs no job and imports no application, so that nothing can block it."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import wait

from stoker.core.app_loader import AppLoader
from stoker.core.events import EventBus, log_writer
from stoker.formatting import format_duration
from stoker.hosting.probes import Health, serve_probes
from stoker.hosting.shutdown_budget import ShutdownBudget
from stoker.hosting.signals import StopSignals
from stoker.runtime.execution.working_directory import get_working_directory, repair_working_directory
from stoker.runtime.leases.expiry_tracker import LeaseExpiryTracker
from stoker.runtime.leases.shared_state import ExitCause
from stoker.runtime.supervisor.messages import WorkerConfig, WorkerInitializer
from stoker.runtime.supervisor.sidecar import Sidecar, SidecarTask
from stoker.runtime.supervisor.worker_process import WorkerProcess
from stoker.runtime.worker.options import WorkerOptions
from stoker.system import clock, describe_exit, exit_now

_POLL_INTERVAL_SECONDS = 0.1
_STARTUP_POLL_INTERVAL_SECONDS = 0.02
_BASE_RESTART_DELAY_SECONDS = 0.1
_MAX_RESTART_DELAY_SECONDS = 30.0
_MAX_BACKOFF_EXPONENT = 20
_STABLE_UPTIME_SECONDS = 10  # A worker that crashes later than this resets the backoff.
_CRASH_LOOP_COUNT = 3
_FORCED_STOP_GRACE_SECONDS = 5
_MIN_LOG_FLUSH_SECONDS = 0.1
_MAX_LOG_FLUSH_SECONDS = 5


@dataclass(frozen=True)
class SupervisorOptions:
    processes: int = 1
    grace: float = 25
    max_memory: int | None = None  # In bytes.
    probes: str | None = None  # The address on which to serve /readyz and /livez.
    sidecars: Mapping[str, SidecarTask] = field(default_factory=dict)
    initialize_worker: WorkerInitializer | None = None


class Supervisor:
    def __init__(self, load_app: AppLoader, worker_options: WorkerOptions, options: SupervisorOptions) -> None:
        self._load_app = load_app
        self._worker_options = worker_options
        self._options = options
        self._events = EventBus()
        self._expiry_tracker = LeaseExpiryTracker()
        self._working_directory = get_working_directory()

        self._workers: list[WorkerProcess] = []
        self._exited_workers: list[WorkerProcess] = []  # Kept until their jobs have been recovered.
        self._replaced_workers: set[WorkerProcess] = set()
        self._pending_start_times = [0.0]
        self._has_started = False  # The first worker has started successfully.
        self._consecutive_crash_count = 0
        self._last_crash_at = 0.0

        self._is_stopping = False
        self._shutdown_deadline = math.inf
        self._exit_code = 0

    def run(self) -> int:
        """Supervise the workers until a shutdown has completed, and return the exit code."""
        if self._options.probes:
            address = serve_probes(self._options.probes, self._get_health)
            self._events.emit("probes", logging.INFO, f"serving /readyz and /livez on http://{address}")
        StopSignals(self._begin_shutdown, self._force_shutdown).install()
        sidecars = [Sidecar(self._events, name, self._load_app, task) for name, task in self._options.sidecars.items()]
        try:
            self._supervise_workers(sidecars)
        finally:
            for sidecar in sidecars:
                sidecar.stop()
        flush_timeout = min(max(self._shutdown_deadline - clock(), _MIN_LOG_FLUSH_SECONDS), _MAX_LOG_FLUSH_SECONDS)
        if not log_writer.flush(flush_timeout):
            exit_now(self._exit_code)  # A normal exit would wait for the blocked handler's lock.
        return self._exit_code

    def _supervise_workers(self, sidecars: list[Sidecar]) -> None:
        has_logged_shutdown = False
        while self._workers or (self._pending_start_times and not self._is_stopping):
            if self._is_stopping and not has_logged_shutdown:
                has_logged_shutdown = True
                message = f"stopping within {format_duration(self._options.grace)}; a second signal skips the wait"
                self._events.emit("stopping", logging.INFO if self._has_started else logging.DEBUG, message)
            self._start_due_workers()
            for worker in list(self._workers):
                self._poll_worker(worker)
            if self._has_started and not self._is_stopping:
                for sidecar in sidecars:
                    sidecar.ensure_running()
            self._exited_workers = [worker for worker in self._exited_workers if not worker.is_cleaned_up]
            timeout = _POLL_INTERVAL_SECONDS if self._has_started else _STARTUP_POLL_INTERVAL_SECONDS
            wait([handle for worker in self._workers for handle in worker.wait_handles], timeout)
        for worker in self._exited_workers:
            worker.wait_for_cleanup(min(self._shutdown_deadline, clock() + self._options.grace))

    def _begin_shutdown(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._shutdown_deadline = clock() + self._options.grace
            for worker in list(self._workers):
                worker.request_stop()

    def _force_shutdown(self) -> None:
        for worker in list(self._workers):
            worker.request_force_stop()
        self._shutdown_deadline = min(self._shutdown_deadline, clock() + _FORCED_STOP_GRACE_SECONDS)

    def _start_due_workers(self) -> None:
        repair_working_directory(self._working_directory)  # No process can be spawned without one.
        # The first worker starts alone, so that an error in the application is reported once.
        if not self._has_started and any(worker.state.status.has_started for worker in self._workers):
            self._has_started = True
            self._pending_start_times += [0.0] * (self._options.processes - 1)
        while not self._is_stopping and self._pending_start_times and min(self._pending_start_times) <= clock():
            self._pending_start_times.remove(min(self._pending_start_times))
            used_indexes = {worker.index for worker in self._workers}
            config = WorkerConfig(
                load_app=self._load_app,
                options=self._worker_options,
                grace=self._options.grace,
                is_replacement=self._has_started,
                worker_index=next(index for index in count() if index not in used_indexes),
                initialize=self._options.initialize_worker,
            )
            self._workers.append(WorkerProcess(self._events, config, self._expiry_tracker))

    def _poll_worker(self, worker: WorkerProcess) -> None:
        if self._is_stopping:
            worker.request_stop()
            if clock() > self._shutdown_deadline - ShutdownBudget(self._options.grace).kill_margin_seconds:
                worker.kill("did not stop in time", graceful=True)
        exit_code = worker.poll(self._options.max_memory)
        if worker.state.is_retiring and worker not in self._replaced_workers:
            self._replaced_workers.add(worker)  # Replaced at once, as its last jobs may take hours.
            self._pending_start_times.append(0)
        if exit_code is not None:
            self._start_due_workers()
            self._handle_worker_exit(worker, exit_code)

    def _handle_worker_exit(self, worker: WorkerProcess, exit_code: int) -> None:
        self._workers.remove(worker)
        self._exited_workers.append(worker)
        status = worker.state.status
        had_fatal_error = status.exit_cause == ExitCause.FATAL_ERROR
        failed_to_start = exit_code != 0 and not self._has_started and not self._is_stopping
        finished_burst = self._worker_options.burst and worker.state.is_stopping and exit_code == 0
        if (had_fatal_error and status.has_started) or failed_to_start:
            if not had_fatal_error:
                self._events.emit("worker_died", logging.ERROR, f"the worker {describe_exit(exit_code)} while starting")
            self._exit_code = 1
            self._begin_shutdown()
        elif worker in self._replaced_workers:
            self._replaced_workers.remove(worker)
        elif not self._is_stopping and not finished_burst:
            self._schedule_restart(worker, exit_code)

    def _schedule_restart(self, worker: WorkerProcess, exit_code: int) -> None:
        now = clock()
        if now - worker.started_at > _STABLE_UPTIME_SECONDS:
            self._consecutive_crash_count = 0
        self._consecutive_crash_count += 1
        self._last_crash_at = now
        message = f"worker {worker.pid} {describe_exit(exit_code)}; starting another"
        delay = 0.0
        if self._consecutive_crash_count > 1:
            exponent = min(self._consecutive_crash_count, _MAX_BACKOFF_EXPONENT)
            delay = min(_BASE_RESTART_DELAY_SECONDS * 2**exponent, _MAX_RESTART_DELAY_SECONDS)
            message += f" in {format_duration(delay)}"
        self._pending_start_times.append(now + delay)
        self._events.emit("worker_died", logging.ERROR if exit_code else logging.INFO, message)

    def _get_health(self) -> Health:
        workers = list(self._workers)
        active_count = sum(worker.state.status.has_started and not worker.state.is_retiring for worker in workers)
        error = next(filter(None, (worker.get_health_error() for worker in workers)), None)
        has_crashed_recently = clock() - self._last_crash_at < _MAX_RESTART_DELAY_SECONDS
        if self._consecutive_crash_count >= _CRASH_LOOP_COUNT and has_crashed_recently and not active_count:
            error = f"crash loop: the worker has crashed {self._consecutive_crash_count} times in a row"
        return Health(is_started=active_count >= self._options.processes, is_stopping=self._is_stopping, error=error)
