"""Watches the running jobs: their timeouts, their lease and their progress. It never waits for the database."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from stoker.core.events import EventBus
from stoker.core.liveness import Liveness
from stoker.formatting import format_duration
from stoker.runtime.execution.process_pool import ProcessPool
from stoker.runtime.execution.run import Run
from stoker.runtime.execution.working_directory import repair_working_directory
from stoker.runtime.leases.shared_state import ExitCause, SharedWorkerState, WorkerPhase
from stoker.runtime.maintenance.status_reporter import StatusReporter
from stoker.runtime.service_thread import ServiceThread
from stoker.runtime.supervisor.messages import SupervisorLink, UnrecordedResults
from stoker.runtime.worker.completer import JobCompleter, build_run_result
from stoker.store.cluster.alerts import AlertEvent
from stoker.store.jobs.outcomes import RunResult
from stoker.store.models import Progress
from stoker.system import are_descriptors_exhausted, clock, kill_own_process_tree

_BUSY_INTERVAL_SECONDS = 0.05
_IDLE_INTERVAL_SECONDS = 0.2
_REPORT_INTERVAL_SECONDS = 0.5
# Of the lease's safety margin. The supervisor kills the worker sooner, unless it is suspended itself, as by Ctrl-Z.
_SELF_TERMINATION_MARGIN_FRACTION = 0.7

DESCRIPTORS_EXHAUSTED = "the process is close to its limit of open files (ulimit -n); a job may be leaking them"


class JobMonitor(ServiceThread):
    name = "job monitor"

    def __init__(
        self,
        events: EventBus,
        *,
        completer: JobCompleter,
        process_pool: ProcessPool,
        status_reporter: StatusReporter,
        worker_state: SharedWorkerState,
        liveness: Liveness,
        supervisor: SupervisorLink | None,
        on_change: Callable[[], None],
    ) -> None:
        """`on_change` is called when the dispatcher or the status reporter has something new to act on."""
        super().__init__(events)
        self._completer = completer
        self._process_pool = process_pool
        self._status_reporter = status_reporter
        self._worker_state = worker_state
        self._liveness = liveness
        self._supervisor = supervisor
        self._on_change = on_change
        self._had_lease = True
        self._unleased_since = 0.0
        self._runs_sent_to_supervisor: set[Run] = set()
        self._next_report_at = 0.0
        self._reported_progress: dict[Run, Progress] = {}
        self._lingering_runs: set[Run] = set()
        self._were_descriptors_exhausted = False

    def run_iteration(self) -> float:
        now = clock()
        lease = self._worker_state.lease
        status = self._worker_state.status
        has_lease = now < lease.lease_valid_until
        worker_id = lease.worker_id
        active_runs = self._completer.list_active_runs()
        unleased_runs = [run for run in active_runs if not has_lease or run.worker_id != worker_id]

        self._fence_runs(active_runs, unleased_runs, now)
        for run in active_runs:
            if run.deadline and now >= run.deadline:
                run.request_stop("timeout")
        if has_lease and not self._had_lease:
            self._on_change()
        self._had_lease = has_lease

        # A job may start right after this and then hold the GIL, so an idle worker counts as busy from now.
        status.oldest_run_started_at = min(
            (run.started_at for run in active_runs if run.stop_reason != "release"), default=now
        )
        status.last_active_at = now
        if not unleased_runs:
            status.lease_verified_at = now
            self._unleased_since = 0
            self._runs_sent_to_supervisor.clear()
        elif self._supervisor:
            self._prepare_for_kill(self._supervisor, now)

        self._handle_cleanup_timeouts(active_runs, now)
        self._check_process_state()
        self._process_pool.poll(is_stopping=self._worker_state.is_stopping)
        if now >= self._next_report_at:
            self._next_report_at = now + _REPORT_INTERVAL_SECONDS
            self._report_lingering_runs(active_runs, now)
            self._report_progress(active_runs)
            if self._status_reporter.has_pending_updates:
                self._on_change()
        return _BUSY_INTERVAL_SECONDS if active_runs else _IDLE_INTERVAL_SECONDS

    def _fence_runs(self, active_runs: list[Run], unleased_runs: list[Run], now: float) -> None:
        """Stop the runs that the lease no longer covers, before another worker starts their jobs."""
        if new_count := sum(run.stop_reason is None for run in unleased_runs):
            self._worker_state.status.fenced_at = now
            message = f"the lease could not be renewed; stopping {new_count} jobs before another worker starts them"
            self._events.emit("worker_fenced", logging.WARNING, message)
        if self._supervisor:
            unleased = set(unleased_runs)
            for run in active_runs:
                has_own_process = run.definition.runs_in_child_process or run.definition.is_command
                run.is_fenced = run in unleased and not has_own_process
        for run in unleased_runs:
            run.request_stop("release")

    def _prepare_for_kill(self, supervisor: SupervisorLink, now: float) -> None:
        """The supervisor kills a worker whose unleased jobs do not stop, so send it the unrecorded outcomes."""
        self._unleased_since = self._unleased_since or now
        if now - self._unleased_since > self._liveness.safety_margin * _SELF_TERMINATION_MARGIN_FRACTION:
            self._worker_state.status.exit_cause = ExitCause.SELF_TERMINATED
            kill_own_process_tree()
        returned_runs = [
            run
            for run in list(self._completer.claimed_runs)
            if (run.outcome or run.pending_outcome) and run not in self._runs_sent_to_supervisor
        ]
        if returned_runs:
            self._runs_sent_to_supervisor.update(returned_runs)
            supervisor.send(UnrecordedResults([_build_final_result(run) for run in returned_runs]))

    def _handle_cleanup_timeouts(self, active_runs: list[Run], now: float) -> None:
        """A thread that a stopped job started may never end, as when a library keeps it for later calls."""
        timeout = self._liveness.lease if self._supervisor else self._liveness.alert_after
        overdue_runs = [
            run for run in active_runs if run.pending_outcome and run.was_stopped and now - run.returned_at > timeout
        ]
        if not overdue_runs:
            return
        phase = self._worker_state.phase
        if self._supervisor is None:
            for run in overdue_runs:
                if run.resources and run.resources.has_threads:
                    run.resources.abandon_threads()
                    message = f"{run} no longer waits for a thread that it started, which still runs"
                    self._events.emit("job_lingering", logging.WARNING, message, job_id=run.job.id)
        elif phase == WorkerPhase.ACTIVE:
            self._retire_worker(f"{overdue_runs[0]} was stopped, but a thread or process that it started still runs")
        elif len(overdue_runs) == len(self._completer.claimed_runs) and phase < WorkerPhase.FORCE_STOPPING:
            # Only these runs are left. The supervisor records their outcomes once this process has exited.
            self._supervisor.send(UnrecordedResults([_build_final_result(run) for run in overdue_runs]))
            self._worker_state.status.advance_phase(WorkerPhase.FORCE_STOPPING)

    def _check_process_state(self) -> None:
        repair_working_directory(self._process_pool.working_directory)
        is_exhausted = are_descriptors_exhausted()
        self._worker_state.status.are_descriptors_exhausted = is_exhausted
        if self._supervisor:
            if is_exhausted and not self._worker_state.is_retiring:
                self._retire_worker(DESCRIPTORS_EXHAUSTED)
        elif is_exhausted != self._were_descriptors_exhausted:
            self._were_descriptors_exhausted = is_exhausted
            self.health_error = DESCRIPTORS_EXHAUSTED if is_exhausted else None
            if is_exhausted:
                self._events.emit("broken", logging.ERROR, f"{DESCRIPTORS_EXHAUSTED}. No job starts until some close")

    def _retire_worker(self, reason: str) -> None:
        self._worker_state.status.advance_phase(WorkerPhase.RETIRING)
        self._on_change()
        self._events.emit("worker_retiring", logging.WARNING, f"{reason}. This worker is replaced")

    def _report_lingering_runs(self, active_runs: list[Run], now: float) -> None:
        self._lingering_runs.intersection_update(active_runs)
        for run in active_runs:
            if not run.stop_reason or run in self._lingering_runs:
                continue
            elapsed_seconds = now - run.stop_requested_at
            if elapsed_seconds > self._liveness.alert_after:
                self._lingering_runs.add(run)
                message = (
                    f"{run} still runs {format_duration(elapsed_seconds)} after it was asked to stop "
                    f'({run.stop_reason}). Have it read current().stopping, or give it run_in="process".'
                )
                self._status_reporter.pending_alerts.append(AlertEvent("job_lingering", run.job.name, message))

    def _report_progress(self, active_runs: list[Run]) -> None:
        pending_progress = self._status_reporter.pending_progress
        if pending_progress:  # The database is unavailable, and the previous updates have not been stored yet.
            return
        progress_by_run = {
            run: replace(run.progress or Progress(), stopping=run.stop_reason)
            for run in active_runs
            if run.progress or run.stop_reason
        }
        for run, progress in progress_by_run.items():
            if self._reported_progress.get(run) != progress:
                pending_progress.append((run.job, progress))
        self._reported_progress = progress_by_run


def _build_final_result(run: Run) -> RunResult:
    """Return the result of a run whose code has returned, even if its cleanup has not."""
    if run.outcome is not None:
        return build_run_result(run, run.outcome)
    assert run.pending_outcome is not None
    return build_run_result(replace(run, ended_at=run.returned_at), run.resolve_stopped_outcome(run.pending_outcome))
