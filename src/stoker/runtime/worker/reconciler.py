"""Compares a worker's runs with the database's. They can differ after a failover or a lost response."""

import logging

from stoker.core.events import EventBus
from stoker.runtime.execution.run import Run
from stoker.runtime.worker.completer import JobCompleter
from stoker.store.cluster import leases
from stoker.store.jobs import outcomes, running_jobs
from stoker.store.jobs.running_jobs import StoredRun
from stoker.store.store import Store
from stoker.system import clock

_INTERVAL_SECONDS = 60
_RECHECK_DELAY_SECONDS = 1  # A claim whose response was lost may commit only after the first comparison.
_STALE_RUN_TIMEOUT_SECONDS = 3  # How long claims wait for the runs that the database no longer lists to stop.


class RunReconciler:
    def __init__(self, events: EventBus, store: Store, app_name: str, completer: JobCompleter) -> None:
        self._events = events
        self._store = store
        self._app_name = app_name
        self._completer = completer
        self.server_id = 0  # No PostgreSQL server has this id, so the first response counts as a change of server.
        self._due_at = clock() + _INTERVAL_SECONDS
        self._unleased_worker_id: int | None = None
        self._stale_runs: list[Run] = []
        self._stale_runs_deadline = 0.0

    def request_reconciliation(self) -> None:
        self._due_at = 0

    def handle_server_change(self, server_id: int, worker_id: int) -> None:
        """The database was restarted, promoted or restored. Behind a pooler, that breaks no connection."""
        # A failover can lose the lease too, and other workers would recover whatever is claimed under it.
        self._unleased_worker_id = None if leases.is_lease_valid(self._store, worker_id) else worker_id
        self.server_id = server_id
        self.request_reconciliation()

    def reconcile_if_due(self, worker_id: int, now: float) -> None:
        """Stop the runs that the database does not list, and release the jobs that only the database lists."""
        if now < self._due_at:
            return
        claimed_runs = self._completer.claimed_runs
        stored_runs = running_jobs.list_worker_runs(self._store, worker_id)
        stale_runs = self._stop_unlisted_runs(list(claimed_runs), stored_runs)
        known_run_ids = {run.run_id for run in claimed_runs}
        if releases := [run.build_result() for run in stored_runs if run.run_id not in known_run_ids]:
            outcomes.record_outcomes(self._store, self._app_name, releases)
        if stale_runs:
            self._stale_runs_deadline = now + _STALE_RUN_TIMEOUT_SECONDS
        self._stale_runs = stale_runs
        was_requested = not self._due_at
        self._due_at = now + (_RECHECK_DELAY_SECONDS if was_requested else _INTERVAL_SECONDS)

    def stop_stale_runs(self, store: Store, worker_id: int) -> None:
        """Do the half of a reconciliation that safety depends on. Any thread may call this, with its own `store`."""
        runs = list(self._completer.claimed_runs)  # Before the query, so that the claim of each has been committed.
        self._stop_unlisted_runs(runs, running_jobs.list_worker_runs(store, worker_id))

    def blocks_claims(self, worker_id: int, now: float) -> bool:
        if self._stale_runs:
            self._stale_runs = [run for run in self._stale_runs if run.is_active]
            if self._stale_runs and now < self._stale_runs_deadline:
                return True
        return worker_id == self._unleased_worker_id

    def find_conflicting_runs(self, runs: list[Run]) -> list[Run]:
        """Return those of `runs` whose job still has a stale run that could not be stopped."""
        if not self._stale_runs:
            return []
        stale_job_ids = {run.job.id for run in self._stale_runs}
        return [run for run in runs if run.job.id in stale_job_ids]

    def _stop_unlisted_runs(self, runs: list[Run], stored_runs: list[StoredRun]) -> list[Run]:
        stored_run_ids = {run.run_id for run in stored_runs}
        stale_runs = [run for run in runs if run.run_id not in stored_run_ids and self._completer.awaits_outcome(run)]
        if new_count := sum(run.worker_id != 0 for run in stale_runs):
            message = f"the database no longer lists {new_count} of this worker's runs, so they are stopped"
            self._events.emit("worker_fenced", logging.WARNING, message)
        for run in stale_runs:
            run.request_stop("release")
            run.worker_id = 0  # The job monitor then fences it like a run whose lease is lost.
        return stale_runs
