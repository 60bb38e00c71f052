"""The claim loop. Each iteration records the runs that have finished and claims more jobs, in one round trip.

There are no flush timers: whatever finishes during a round trip is the next batch. A claim that scans from the head of
the queue also makes the due `scheduled` jobs `ready`.
"""

import logging
import math
from collections.abc import Callable
from typing import Protocol

from msgspec.structs import replace

from stoker.core.events import EventBus
from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.jobs.outcome import RELEASED
from stoker.runtime.execution.run import SNOOZED_BY_WORKER, ExecutionContext, Run
from stoker.runtime.latch import Latch
from stoker.runtime.leases.shared_state import SharedWorkerState, WorkerPhase
from stoker.runtime.service_thread import ServiceThread
from stoker.runtime.worker.completer import JobCompleter
from stoker.runtime.worker.crash_isolation import CrashIsolation
from stoker.runtime.worker.permit_validation import release_unpermitted_runs
from stoker.runtime.worker.poll_scheduler import PollScheduler
from stoker.runtime.worker.prefetch import PrefetchController
from stoker.runtime.worker.reconciler import RunReconciler
from stoker.store.errors import RowLocked
from stoker.store.jobs import job_queue
from stoker.store.models import ClaimedJob, ClaimRequest, ClaimResponse, DueTimes, WorkerCapabilities
from stoker.store.store import Store
from stoker.system import clock


class Slots(Protocol):
    """Where claimed jobs run: a `SlotPool`, or the test harness. `SlotPool` describes each member."""

    size: int

    @property
    def assigned_count(self) -> int: ...
    @property
    def waiting_count(self) -> int: ...
    @property
    def is_event_loop_blocked(self) -> bool: ...
    def add_runs(self, runs: list[Run]) -> None: ...
    def take_finished_runs(self) -> list[Run]: ...
    def take_waiting_runs(self) -> list[Run]: ...
    def take_event_loop_runs(self) -> list[Run]: ...


class Dispatcher(ServiceThread):
    name = "dispatcher"
    logs_outages = True

    def __init__(
        self,
        events: EventBus,
        *,
        store: Store,
        capabilities: WorkerCapabilities,
        execution_context: ExecutionContext,
        worker_state: SharedWorkerState,
        slots: Slots,
        completer: JobCompleter,
        prefetch: PrefetchController,
        on_due_times: Callable[[DueTimes], None],
        on_rate_limited_runs: Callable[[list[Run]], None],
        max_jobs: int | None = None,
        burst: bool = False,
    ) -> None:
        super().__init__(events)
        self._store = store
        self._capabilities = capabilities
        self._execution_context = execution_context
        self._worker_state = worker_state
        self._slots = slots
        self._completer = completer
        self._prefetch = prefetch
        self._on_due_times = on_due_times
        self._on_rate_limited_runs = on_rate_limited_runs
        self._remaining_jobs = math.inf if max_jobs is None else max_jobs
        self._burst = burst

        self._poll_scheduler = PollScheduler()
        self._crash_isolation = CrashIsolation(capabilities.app)
        self.reconciler = RunReconciler(events, store, capabilities.app, completer)
        self._is_head_scan_requested = False
        definitions = execution_context.definitions
        self._has_semaphore_rules = any(definition.semaphore_rules for definition in definitions.values())
        off_loop_names = [name for name, job in definitions.items() if job.runs_in_child_process or not job.is_async]
        self._off_loop_capabilities = replace(capabilities, names=frozenset(off_loop_names))

        self.drained = Latch()  # The dispatcher claims no more jobs, and every outcome is recorded.
        self.ready_to_exit = Latch()  # It is drained or, in burst mode, has proved that no job is ready.

    def notify_new_work(self) -> None:
        """There may be new jobs. Any thread may call this."""
        self._poll_scheduler.reset_interval()
        self.wake()

    def request_head_scan(self, has_ready_jobs: bool) -> None:
        """The resolver has run, so due times have changed, and the jobs that it made ready may precede the cursor."""
        self._is_head_scan_requested = True
        if has_ready_jobs:
            self._poll_scheduler.reset_interval()
        self.wake()

    def on_error(self) -> None:
        self.reconciler.request_reconciliation()  # A claim may have committed although its response was lost.
        self._release_waiting_runs()

    def run_iteration(self) -> float:
        now = clock()
        lease = self._worker_state.lease
        scheduler = self._poll_scheduler
        is_claiming = self._worker_state.phase == WorkerPhase.ACTIVE

        self._collect_finished_runs(now)
        capabilities = self._select_capabilities()
        self.reconciler.reconcile_if_due(lease.worker_id, now)

        assigned_count = self._slots.assigned_count
        claim_limit = self._compute_claim_limit(assigned_count) if is_claiming and now < lease.lease_valid_until else 0
        if claim_limit == 0 or not scheduler.should_delay_flush(now):
            self._flush_outcomes()
        self._start_pending_isolated_run(is_claiming)
        if self._is_claiming_suspended(now):
            claim_limit = 0
        if self._is_head_scan_requested:
            self._is_head_scan_requested = False
            scheduler.force_head_scan()
        has_request = claim_limit > 0 or bool(self._completer.successes)
        delay_when_full = scheduler.get_delay_when_full(now)
        if not has_request and delay_when_full > 0:
            self._check_drained(is_claiming)
            return delay_when_full

        request = self._build_request(capabilities, claim_limit, assigned_count, now)
        response = self._complete_and_claim(request, now)
        if response is None:
            return 0
        self._check_drained(is_claiming)
        if response.server_id != self.reconciler.server_id:
            self.reconciler.handle_server_change(response.server_id, request.worker_id)
            scheduler.force_head_scan()
            return 0
        return self._schedule_next_poll(request, response)

    def _collect_finished_runs(self, now: float) -> None:
        if finished_runs := self._slots.take_finished_runs():
            self._completer.add_outcomes(finished_runs)
            elapsed_seconds = finished_runs[-1].ended_at - min([run.started_at for run in finished_runs])
            self._prefetch.record_throughput(len(finished_runs), elapsed_seconds)
        if self._slots.waiting_count and (self._worker_state.is_stopping or now > self._prefetch.release_at):
            self._release_waiting_runs()

    def _flush_outcomes(self) -> None:
        self._completer.flush()
        self._crash_isolation.unlock_if_run_recorded(self._completer.claimed_runs)
        self._poll_scheduler.reset_flush_delay()

    def _start_pending_isolated_run(self, is_claiming: bool) -> None:
        if run := self._crash_isolation.take_pending_run(self._completer.claimed_runs, is_stopping=not is_claiming):
            self._slots.add_runs([run])

    def _build_request(
        self, capabilities: WorkerCapabilities, claim_limit: int, assigned_count: int, now: float
    ) -> ClaimRequest:
        free_slot_count = max(self._slots.size - assigned_count, 0)
        return ClaimRequest(
            worker_id=self._worker_state.lease.worker_id,
            capabilities=capabilities,
            successes=self._completer.successes,
            claim_limit=claim_limit,
            free_slot_count=min(free_slot_count, claim_limit),
            cursor=self._poll_scheduler.get_cursor(now),
            last_queue=self._poll_scheduler.last_queue,
            server_id=self.reconciler.server_id,
        )

    def _release_waiting_runs(self) -> None:
        self._completer.add_outcomes(self._slots.take_waiting_runs(), RELEASED)
        self._prefetch.reset()

    def _select_capabilities(self) -> WorkerCapabilities:
        """While a job blocks the event loop, release the runs that need the loop, and claim only other jobs."""
        if not self._slots.is_event_loop_blocked:
            return self._capabilities
        self._completer.add_outcomes(self._slots.take_event_loop_runs() + self._slots.take_waiting_runs(), RELEASED)
        self._poll_scheduler.discard_cursor()
        return self._off_loop_capabilities

    def _compute_claim_limit(self, assigned_count: int) -> int:
        limit = self._prefetch.compute_claim_limit(slot_count=self._slots.size, assigned_count=assigned_count)
        effective_concurrency = self._worker_state.lease.effective_concurrency
        if effective_concurrency < self._slots.size:
            limit = min(limit, effective_concurrency - assigned_count)
        return int(max(min(limit, self._remaining_jobs), 0))

    def _is_claiming_suspended(self, now: float) -> bool:
        return (
            self.reconciler.blocks_claims(self._worker_state.lease.worker_id, now)
            or self._crash_isolation.blocks_claims
            or self._completer.blocks_claims
        )

    def _check_drained(self, is_claiming: bool) -> None:
        if not is_claiming and not self._completer.claimed_runs:
            self.drained.set()
            self.ready_to_exit.set()

    def _complete_and_claim(self, request: ClaimRequest, requested_at: float) -> ClaimResponse | None:
        """Make the round trip and apply its response. Returns None if it must be repeated without the successes."""
        try:
            response = job_queue.complete_and_claim(self._store, request)
        except DatabaseError as error:
            is_outage = isinstance(error, DatabaseUnavailable) and not isinstance(error, RowLocked)
            if is_outage or not request.successes:
                raise
            # One locked or rejected row fails the whole call, and its claims may have committed all the same.
            self._completer.move_successes_to_pending()
            self.reconciler.request_reconciliation()
            self._poll_scheduler.reset_flush_delay()
            return None
        self._completer.acknowledge_successes(response.completed_count)
        if response.jobs:
            self._start_runs(response.jobs, request.worker_id, requested_at)
        if response.cancelling_ids:
            self._completer.request_cancellation(response.cancelling_ids)
        self._completer.activity_recorder.count_response(response)
        return response

    def _start_runs(self, jobs: list[ClaimedJob], worker_id: int, claimed_at: float) -> None:
        context = self._execution_context
        definitions = context.definitions
        completer = self._completer
        runs = [Run(job, definitions[job.name], context, worker_id, claimed_at) for job in jobs]
        if self._has_semaphore_rules:
            runs = release_unpermitted_runs(runs, self._capabilities.app, completer)
        completer.claimed_runs.update(runs)
        try:
            runs = self._defer_conflicting_runs(runs)
        except BaseException:
            # A claimed run that is in no slot would never start, and the reconciler would not release it.
            self._release_all_but_pending_run([run for run in runs if run in completer.claimed_runs])
            raise
        if self._has_semaphore_rules and (rate_limited_runs := [run for run in runs if run.definition.rate]):
            self._on_rate_limited_runs(rate_limited_runs)
        if self._crash_isolation.pending_run:
            self._release_all_but_pending_run(runs)
            runs = []
            self.wake()

        self._prefetch.record_delivery(
            waiting_count=self._slots.waiting_count, previous_claim_at=self._poll_scheduler.last_poll_at, now=clock()
        )
        self._slots.add_runs(runs)
        self._poll_scheduler.reset_interval()
        self._remaining_jobs -= len(runs)
        if self._remaining_jobs <= 0:
            self._worker_state.status.advance_phase(WorkerPhase.RETIRING)
            self._events.emit("worker_retiring", logging.INFO, "this worker has claimed its last job")

    def _release_all_but_pending_run(self, runs: list[Run]) -> None:
        pending_run = self._crash_isolation.pending_run
        self._completer.add_outcomes([run for run in runs if run is not pending_run], RELEASED)

    def _defer_conflicting_runs(self, runs: list[Run]) -> list[Run]:
        """Reschedule the runs that may not start beside other runs on this machine, and return the rest."""
        deferred_runs = self.reconciler.find_conflicting_runs(runs)
        if deferred_runs:
            runs = [run for run in runs if run not in deferred_runs]
        deferred_runs += self._crash_isolation.find_runs_to_defer(runs)
        if not deferred_runs:
            return runs
        # Recorded before any job starts, or a job that crashes the machine would count against these too.
        self._completer.add_outcomes(deferred_runs, SNOOZED_BY_WORKER)
        self._completer.flush()
        return [run for run in runs if run not in deferred_runs]

    def _schedule_next_poll(self, request: ClaimRequest, response: ClaimResponse) -> float:
        now = clock()
        next_poll_at = self._poll_scheduler.record_poll(request, response, now)
        if due_times := response.due_times:
            self._on_due_times(due_times)
            if self._burst and self._is_queue_empty(request, due_times):
                self.ready_to_exit.set()
        if self._slots.waiting_count:
            next_poll_at = min(next_poll_at, self._prefetch.release_at)
        return next_poll_at - now

    def _is_queue_empty(self, request: ClaimRequest, due_times: DueTimes) -> bool:
        """Return whether this scan from the head proves that the worker has nothing to do."""
        delays = (due_times.next_job, due_times.next_tick, due_times.next_alert, due_times.next_resolver_item)
        has_due_work = any(delay is not None and delay <= 0 for delay in delays)
        asked_for_all_jobs = request.capabilities is self._capabilities and request.claim_limit > 0
        return asked_for_all_jobs and not self._completer.claimed_runs and not has_due_work
