"""Bounded concurrency. Each slot runs one job after another: on the event loop, on a thread or in a child process."""

import asyncio
import contextlib
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from stoker.core.events import EventBus
from stoker.hosting.thread_pool import ThreadPool
from stoker.jobs.outcome import RELEASED, Outcome
from stoker.jobs.states import ISOLATE_AFTER_LOST_RUNS
from stoker.runtime.execution.cleanup import clean_up_run, needs_cleanup
from stoker.runtime.execution.invocation import call_async, call_sync
from stoker.runtime.execution.process_pool import ProcessPool
from stoker.runtime.execution.run import SNOOZED_BY_WORKER, Run
from stoker.runtime.execution.tracking import enable_tracking, stop_tracking
from stoker.runtime.execution.working_directory import repair_working_directory
from stoker.runtime.leases.shared_state import SharedWorkerState, WorkerPhase
from stoker.runtime.worker.job_logger import JobLogger
from stoker.system import are_descriptors_exhausted, clock

_TIME_SLICE_SECONDS = 0.002  # How long async jobs that never suspend may keep the event loop from its other work.
_EVENT_LOOP_BLOCKED_SECONDS = 0.5
_MIN_CHECK_GAP_SECONDS = 50e-6
_CLEANUP_RETRY_SECONDS = 0.5
_STOPPING = int(WorkerPhase.STOPPING)  # Compared for every run, and a plain int is faster.


class SlotPool:
    def __init__(
        self,
        size: int,
        *,
        loop: asyncio.AbstractEventLoop,
        worker_state: SharedWorkerState,
        events: EventBus,
        process_pool: ProcessPool,
    ) -> None:
        self.size = size
        self.on_finish: Callable[[], None] = lambda: None  # Called after each run, on the thread that finished it.
        self._loop = loop
        self._worker_state = worker_state
        self._lease = worker_state.lease
        self._status = worker_state.status
        self._request = worker_state.request
        self._events = events
        self._job_logger = JobLogger(events)
        self._process_pool = process_pool
        self._thread_pool = ThreadPool("stoker-job")

        self._lock = threading.Lock()  # Guards `_free_count`.
        self._free_count = size
        self._waiting_runs: deque[Run] = deque()
        self._event_loop_runs: deque[Run] = deque()
        self._finished_runs: deque[Run] = deque()
        self._is_loop_callback_pending = False
        self._loop_callback_requested_at = 0.0
        self._logs_starts = False
        self._has_counted_exhaustion_failure = False
        self._last_run_ended_at = 0.0
        enable_tracking()
        traceback.format_stack(limit=1)  # Resolves its lazy imports, which fail once a job has used up all descriptors.

    @property
    def assigned_count(self) -> int:
        """The number of runs that have a slot or wait for one."""
        return self.size - self._free_count + len(self._waiting_runs)

    @property
    def waiting_count(self) -> int:
        """The number of runs that wait for a slot."""
        return len(self._waiting_runs)

    @property
    def is_event_loop_blocked(self) -> bool:
        return (
            self._is_loop_callback_pending and clock() - self._loop_callback_requested_at > _EVENT_LOOP_BLOCKED_SECONDS
        )

    def add_runs(self, runs: list[Run]) -> None:
        """Start as many of `runs` as there are free slots, and queue the others."""
        self._logs_starts = self._events.has_info_listeners
        with self._lock:
            self._waiting_runs.extend(runs)
            starting_runs = _take_runs(self._waiting_runs, self._free_count)
            self._free_count -= len(starting_runs)
        for run in starting_runs:
            self._submit_run(run)

    def take_finished_runs(self) -> list[Run]:
        finished_runs = self._finished_runs
        return [finished_runs.popleft() for _ in range(len(finished_runs))]

    def take_waiting_runs(self) -> list[Run]:
        """Remove and return the runs that wait for a slot."""
        return _take_runs(self._waiting_runs, len(self._waiting_runs))

    def take_event_loop_runs(self) -> list[Run]:
        """Remove and return the runs that have a slot, but wait for the event loop."""
        with self._lock:
            runs = _take_runs(self._event_loop_runs, len(self._event_loop_runs))
            self._free_count += len(runs)
        return runs

    def _needs_child_process(self, run: Run) -> bool:
        may_crash_worker = run.job.lost_count >= ISOLATE_AFTER_LOST_RUNS
        return run.definition.runs_in_child_process or (may_crash_worker and self._process_pool.can_run(run.definition))

    def _needs_event_loop(self, run: Run) -> bool:
        definition = run.definition
        # The inline test saves a call for the common run.
        return definition.is_async and not (
            (definition.runs_in_child_process or run.job.lost_count) and self._needs_child_process(run)
        )

    def _submit_run(self, run: Run) -> None:
        """Pass a run that has a slot to a thread or to the event loop."""
        if not self._needs_event_loop(run):
            self._thread_pool.submit(partial(self._run_on_thread, run))
            return
        self._event_loop_runs.append(run)
        if not self._is_loop_callback_pending:
            self._loop_callback_requested_at = clock()
            self._is_loop_callback_pending = True
            self._loop.call_soon_threadsafe(self._run_on_event_loop)

    def _begin_run(self, run: Run) -> bool:
        """Mark `run` as started, unless it must be released. Returns whether its code may be called."""
        lease = self._lease
        status = self._status
        now = clock()
        # Set before the checks, so that the job monitor cannot miss a run that passes them as the lease is lost.
        run.started_at = now
        expires_in = run.job.expires_in
        if (
            (expires_in is not None and now >= run.claimed_at + expires_in)
            or run.stop_reason
            or now >= lease.lease_valid_until
            or run.worker_id != lease.worker_id
            or status.phase >= _STOPPING
            or self._request.phase >= _STOPPING
            or status.are_descriptors_exhausted
        ):
            run.started_at = 0
            return False
        if self._logs_starts:
            self._job_logger.log_start(run)
            # The write may have blocked for so long that the job now runs elsewhere.
            return not run.stop_reason and clock() < lease.lease_valid_until and run.worker_id == lease.worker_id
        return True

    def _finish_run(self, run: Run, outcome: Outcome) -> Run | None:
        """Return the next run for this slot, or None if the slot is now free or is held for the run's cleanup."""
        now = clock()
        # The checks cost more than an empty job, so they are skipped within a rapid series of successes.
        if now - self._last_run_ended_at > _MIN_CHECK_GAP_SECONDS or outcome.kind != "succeeded" or run.resources:
            if run.started_at and run.pending_outcome is None and needs_cleanup(run, outcome):
                self._start_cleanup(run, outcome, now)
                return None
            outcome = self._check_process_state(run, outcome)
        run.ended_at = now
        self._last_run_ended_at = now
        if run.stop_reason:
            outcome = run.resolve_stopped_outcome(outcome)
        run.outcome = replace(outcome, output=run.output) if run.output else outcome
        run.interrupt = None

        next_run: Run | None
        try:
            next_run = self._waiting_runs.popleft()
        except IndexError:
            next_run = self._take_run_or_free_slot()
        self._finished_runs.append(run)
        self.on_finish()
        return next_run

    def _take_run_or_free_slot(self) -> Run | None:
        with self._lock:  # `add_runs` may be queueing a run because it has seen no free slot.
            if runs := _take_runs(self._waiting_runs, 1):
                return runs[0]
            self._free_count += 1
            return None

    def _start_cleanup(self, run: Run, outcome: Outcome, now: float) -> None:
        """End the run's resources on another thread, which then calls `_finish_run` again."""
        run.returned_at = now
        run.pending_outcome = outcome
        self._thread_pool.submit(partial(self._finish_after_cleanup, run, outcome))

    def _finish_and_submit_next(self, run: Run, outcome: Outcome) -> None:
        if (next_run := self._finish_run(run, outcome)) is not None:
            self._submit_run(next_run)

    def _finish_after_cleanup(self, run: Run, outcome: Outcome) -> None:
        while True:
            try:
                clean_up_run(run)
                break
            except OSError:  # Listing processes needs a file descriptor.
                time.sleep(_CLEANUP_RETRY_SECONDS)
        self._finish_and_submit_next(run, outcome)

    def _check_process_state(self, run: Run, outcome: Outcome) -> Outcome:
        """Keep what `run` did to the process from failing later runs, and return the outcome to record for it."""
        if not run.started_at:
            # Not released, or a worker that cannot run jobs would claim the same ones again in a busy loop.
            must_defer = self._status.are_descriptors_exhausted and not self._worker_state.is_stopping
            return SNOOZED_BY_WORKER if must_defer else outcome
        if run.resources:
            stop_tracking(run)
        repair_working_directory(self._process_pool.working_directory)
        if not are_descriptors_exhausted():
            return outcome
        self._status.are_descriptors_exhausted = True
        if outcome.kind != "failed" or run.has_called_complete_in or run.definition.runs_in_child_process:
            return outcome
        # A leak cannot be traced to its run. The first failure counts, so that a leaking job cannot repeat forever.
        if self._has_counted_exhaustion_failure:
            return SNOOZED_BY_WORKER
        self._has_counted_exhaustion_failure = True
        return outcome

    def _run_on_thread(self, run: Run) -> None:
        """Execute `run` and the runs that follow it in this slot, until one needs the event loop."""
        while True:
            definition = run.definition
            in_child = bool(definition.runs_in_child_process or run.job.lost_count) and self._needs_child_process(run)
            run.is_process_starting = in_child
            if not self._begin_run(run):
                outcome = RELEASED
            elif in_child:
                outcome = self._process_pool.execute(run)
            else:
                if definition.timeout_seconds:
                    run.start_timeout()
                outcome = run.context.context_variables.copy().run(call_sync, run)
            next_run = self._finish_run(run, outcome)
            if next_run is None:
                return
            if self._needs_event_loop(next_run):
                self._submit_run(next_run)
                return
            run = next_run

    def _run_on_event_loop(self) -> None:
        """Start the queued async runs, for one time slice."""
        self._loop_callback_requested_at = clock()
        slice_end = self._loop_callback_requested_at + _TIME_SLICE_SECONDS
        runs = self._event_loop_runs
        loop = self._loop
        while True:
            try:
                run = runs.popleft()
            except IndexError:
                break
            if self._begin_run(run):
                if run.definition.timeout_seconds:
                    run.start_timeout()
                # An eager task runs at once until it first suspends, so a quick job costs no iteration of the loop.
                context = run.context.context_variables.copy()
                task = asyncio.Task(call_async(run), loop=loop, context=context, eager_start=True)
                if not task.done():
                    self._track_suspended_task(run, task)
                    continue
                outcome = _get_task_outcome(run, task)
            else:
                outcome = RELEASED
            if (next_run := self._finish_run(run, outcome)) is not None:
                self._submit_run(next_run)
            if run.ended_at > slice_end:
                loop.call_soon(self._run_on_event_loop)
                return
        self._is_loop_callback_pending = False
        if runs:  # Another thread has just added one.
            self._is_loop_callback_pending = True
            loop.call_soon(self._run_on_event_loop)

    def _track_suspended_task(self, run: Run, task: asyncio.Task[Outcome]) -> None:
        task.add_done_callback(lambda _: self._finish_and_submit_next(run, _get_task_outcome(run, task)))
        run.interrupt = partial(self._loop.call_soon_threadsafe, task.cancel)
        if run.stop_reason:
            task.cancel()


def _take_runs(source: deque[Run], limit: int) -> list[Run]:
    runs: list[Run] = []
    with contextlib.suppress(IndexError):  # Other threads take from `source` too.
        while len(runs) < limit:
            runs.append(source.popleft())
    return runs


def _get_task_outcome(run: Run, task: asyncio.Task[Outcome]) -> Outcome:
    try:
        return task.result()
    except BaseException as error:  # The job cancelled its own task just before it returned.
        return run.build_error_outcome(error)
