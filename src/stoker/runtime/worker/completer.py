"""Records the outcomes of a worker's runs. A run is kept until the database acknowledges it, so a retry is safe."""

import logging

from msgspec.structs import replace

from stoker.core.events import EventBus
from stoker.errors import DatabaseError, DatabaseUnavailable, TransactionError
from stoker.jobs.outcome import SUCCEEDED, Outcome
from stoker.runtime.execution.run import Run
from stoker.runtime.maintenance.activity_recorder import ActivityRecorder
from stoker.runtime.worker.job_logger import JobLogger
from stoker.store.jobs import job_queue, outcomes
from stoker.store.jobs.outcomes import RunResult
from stoker.store.models import MAX_BATCH_BYTES, JobSuccess
from stoker.store.store import Store
from stoker.system import clock

_MAX_PLAIN_RESULT_LENGTH = 4096  # Larger results are recorded by `flush`, whose batches are bounded in bytes.
_LOCKED_RETRY_SECONDS = 0.1
_STORAGE_ERROR_RETRY_SECONDS = 2
_MAX_UNSTORABLE_COUNT = 100
_NOT_COMMITTED = "complete_in was called, but its transaction was not committed. Commit it before the job returns."


def build_run_result(run: Run, outcome: Outcome) -> RunResult:
    if outcome.kind == "succeeded" and run.has_called_complete_in:
        # This error is recorded only if the job is still running, which means that the transaction did not commit.
        outcome = run.build_error_outcome(TransactionError(_NOT_COMMITTED))
    elif outcome.rejected_by:  # A child process may have read newer source files than this worker.
        outcome = replace(outcome, rejected_by=run.definition.signature_hash)
    return RunResult(
        job_id=run.job.id,
        fencing_token=run.job.fencing_token,
        schedule_id=run.job.schedule_id,
        outcome=outcome,
        duration_seconds=run.ended_at - run.started_at if run.started_at else None,
        keep=run.definition.keep,
        never_started=not run.started_at,
    )


def remove_text_fields(result: RunResult, error: DatabaseError) -> RunResult:
    """Return `result` without its texts, in case one of them is what the database rejects."""
    reason = f"the database refused the outcome of this run: {str(error)!a}"
    outcome = result.outcome
    failure = None
    if outcome.failure:
        failure = replace(outcome.failure, type="DatabaseError", message=reason, traceback="")
    result_error = reason if outcome.result else None
    return result._replace(
        outcome=replace(outcome, result=None, output=None, failure=failure, result_error=result_error)
    )


class JobCompleter:
    """Only the dispatcher's thread changes this. Other threads may read `claimed_runs`.

    A plain success, which concerns no other row, is sent with the next claim. `flush` records every other outcome.
    """

    def __init__(self, events: EventBus, store: Store, app_name: str) -> None:
        self._events = events
        self._store = store
        self._app_name = app_name
        self._job_logger = JobLogger(events)
        self.activity_recorder = ActivityRecorder()
        self.claimed_runs: set[Run] = set()
        self.successes: list[JobSuccess] = []
        self._succeeded_runs: list[Run] = []  # The runs of `successes`.
        self._pending_results: dict[Run, RunResult] = {}
        self._retry_times: dict[Run, float] = {}
        self._storage_errors: dict[Run, str] = {}  # For the runs whose outcomes the database rejects.

    @property
    def health_error(self) -> str | None:
        for run, error in list(self._storage_errors.items()):
            return f"the outcome of {run} cannot be stored: {error}"
        return None

    @property
    def blocks_claims(self) -> bool:
        """So many outcomes cannot be stored that running more jobs would only repeat their work later."""
        return len(self._storage_errors) >= _MAX_UNSTORABLE_COUNT

    def awaits_outcome(self, run: Run) -> bool:
        return run.outcome is None and run in self.claimed_runs and run not in self._pending_results

    def list_active_runs(self) -> list[Run]:
        """Return the runs that have started and not ended. Any thread may call this."""
        return [run for run in list(self.claimed_runs) if run.is_active]

    def request_cancellation(self, job_ids: list[int]) -> None:
        cancelled_ids = set(job_ids)
        for run in self.claimed_runs:
            if run.job.id in cancelled_ids:
                run.request_stop("cancel")

    def add_outcomes(self, runs: list[Run], unstarted_outcome: Outcome | None = None) -> None:
        """Add runs that have ended or, with `unstarted_outcome`, runs that will not start."""
        logs_successes = self._events.has_info_listeners
        for run in runs:
            job = run.job
            keep = run.definition.keep
            outcome = unstarted_outcome or run.outcome
            assert outcome is not None
            succeeded = outcome.kind == "succeeded" and not outcome.result_error
            if (
                succeeded
                and not (job.schedule_id or run.has_called_complete_in or outcome.output)
                and len(outcome.result or "") <= _MAX_PLAIN_RESULT_LENGTH
                and (keep or job.claim_number == 1)  # Otherwise the rows of its earlier runs must be deleted.
            ):
                duration = run.ended_at - run.started_at
                self.successes.append(JobSuccess(job.id, job.fencing_token, duration, keep, outcome.result))
                self._succeeded_runs.append(run)
            else:
                self._pending_results[run] = build_run_result(run, outcome)
            if (
                (logs_successes or not succeeded)
                and run.started_at
                and not (run.has_called_complete_in or outcome.rejected_by)
            ):
                self._job_logger.log_outcome(run, outcome)

    def acknowledge_successes(self, recorded_count: int) -> None:
        """The database has answered the request that carried `successes`."""
        if stale_count := len(self.successes) - recorded_count:
            message = f"{stale_count} successes were not recorded, as their fencing tokens are stale"
            self._events.emit("outcome_refused", logging.WARNING, message)
        self.claimed_runs.difference_update(self._succeeded_runs)
        self._clear_successes()

    def move_successes_to_pending(self) -> None:
        """Have `flush` record the plain successes, as it can skip a row on which the claim fails."""
        for run in self._succeeded_runs:
            self._pending_results[run] = build_run_result(run, run.outcome or SUCCEEDED)
        self._clear_successes()

    def _clear_successes(self) -> None:
        # New lists, as the last request still refers to the old ones.
        self.successes = []
        self._succeeded_runs = []

    def flush(self) -> None:
        """Record all outcomes other than plain successes."""
        if not self._pending_results:
            return
        for batch in self._split_due_results():
            try:
                self._record_batch(batch)
            except DatabaseUnavailable:
                raise
            except DatabaseError:
                for run, result in batch.items():
                    if not self._record_separately(run, result) and self.blocks_claims:
                        return

    def _split_due_results(self) -> list[dict[Run, RunResult]]:
        batches: list[dict[Run, RunResult]] = []
        batch_bytes = 0
        now = clock()
        for run, result in self._pending_results.items():
            if self._retry_times.get(run, 0) > now:
                continue
            if not batches or batch_bytes >= MAX_BATCH_BYTES:
                batches.append({})
                batch_bytes = 0
            batches[-1][run] = result
            batch_bytes += result.outcome.estimated_bytes
        return batches

    def _record_separately(self, run: Run, result: RunResult) -> bool:
        """Record one result, so that one that the database rejects delays no other. Returns whether it was stored."""
        try:
            try:
                job_queue.repair_ids(self._store, [result.job_id])
                self._record_batch({run: result})
            except DatabaseUnavailable:
                raise
            except DatabaseError as error:
                self._record_batch({run: remove_text_fields(result, error)})
        except DatabaseUnavailable:
            raise
        except DatabaseError as error:
            if not self._storage_errors:
                self._events.emit("broken", logging.ERROR, f"the outcome of {run} cannot be stored yet: {error}")
            self._storage_errors[run] = str(error)
            self._retry_times[run] = clock() + _STORAGE_ERROR_RETRY_SECONDS
            return False
        return True

    def _record_batch(self, results: dict[Run, RunResult]) -> None:
        response = outcomes.record_outcomes(self._store, self._app_name, list(results.values()))
        for run, result in results.items():
            if result.run_id in response.locked:
                self._retry_times[run] = clock() + _LOCKED_RETRY_SECONDS
                continue
            del self._pending_results[run]
            self._retry_times.pop(run, None)
            self._storage_errors.pop(run, None)
            self.claimed_runs.discard(run)
            if result.run_id in response.completed_in_transaction:
                self.activity_recorder.count_outcome(SUCCEEDED)
                self._job_logger.log_outcome(run, SUCCEEDED)
            elif outcome := response.recorded.get(result.run_id):
                self.activity_recorder.count_outcome(outcome)
                if (
                    run.has_called_complete_in or result.outcome.rejected_by
                ):  # The database decides the outcome of these.
                    self._job_logger.log_outcome(run, outcome)
            elif result.outcome.counts_as_attempt:
                message = f"{run} now belongs to another worker, so this outcome was not recorded"
                self._events.emit("outcome_refused", logging.WARNING, message, job_id=result.job_id)
