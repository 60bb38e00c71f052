"""Recovers the jobs of workers that have lost their leases."""

from typing import NamedTuple

from stoker.formatting import pluralize
from stoker.jobs.outcome import RELEASED, Outcome
from stoker.jobs.states import ISOLATE_AFTER_LOST_RUNS
from stoker.store.cluster import leases
from stoker.store.cluster.alerts import AlertEvent, insert_alerts
from stoker.store.flow import resolver_queue
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.jobs.history import restore_from_history
from stoker.store.jobs.outcomes import RunResult, apply_results
from stoker.store.jobs.running_jobs import StoredRun, list_worker_runs, select_worker_runs
from stoker.store.sql.executor import Transaction
from stoker.store.sql.row_locks import try_lock_rows
from stoker.store.store import Store

_LOST = Outcome("lost", next_state="ready")
_UNKNOWN_WORKER_NAME = "a worker with no lease"
_LOCKED_JOB_ALERT_INTERVAL_SECONDS = 3600


class RecoveredJobs(NamedTuple):
    """The jobs that were recovered from one worker."""

    worker_name: str
    has_died: bool  # False if the worker was stopping or had no lease, in which case its runs were released, not lost.
    job_ids: list[int]


def recover_jobs(
    store: Store,
    app: str,
    *,
    lease_restore_timeout: float | None = None,
    exited_worker_id: int | None = None,
) -> list[RecoveredJobs]:
    """Recover the jobs of every worker whose lease is missing or revoked.

    Args:
        store: The database.
        app: The app that receives the alerts about a worker whose own app is unknown.
        placeholder_seconds: If leases are stored in a separate file, a missing lease may have been deleted with that
            file. Its worker then has this long to restore the lease.
        crashed_worker_id: The id of a worker whose process is known to have exited.
    """
    # Jobs are read before leases, so that a worker that starts in between cannot appear to hold jobs without a lease.
    rows = store.connection.query(
        t"SELECT worker_id FROM stoker.jobs WHERE state = 'running' UNION SELECT worker_id FROM stoker.completing_runs"
    )
    leases_by_worker = {lease.id: lease for lease in leases.list_leases(store)}
    unleased_worker_ids = {worker_id for (worker_id,) in rows} - leases_by_worker.keys()
    has_separate_lease_file = store.lease_connection.replacement_count is not None
    if has_separate_lease_file:
        for worker_id in unleased_worker_ids - {exited_worker_id}:
            # If no run remains, another worker has just recovered the jobs.
            if lease_restore_timeout and list_worker_runs(store, worker_id):
                leases.add_placeholder(store, worker_id, lease_restore_timeout)
        unleased_worker_ids &= {exited_worker_id}
    revoked_worker_ids = {worker_id for worker_id, lease in leases_by_worker.items() if lease.is_revoked}

    recoveries = []
    for worker_id in unleased_worker_ids | revoked_worker_ids:
        recovered = _recover_worker(
            store, app, worker_id, leases_by_worker.get(worker_id), is_process_crash=worker_id == exited_worker_id
        )
        if recovered.job_ids:
            recoveries.append(recovered)
    return recoveries


def _recover_worker(
    store: Store, default_app: str, worker_id: int, lease: leases.Lease | None, *, is_process_crash: bool
) -> RecoveredJobs:
    """End the runs of one worker, and delete its lease unless one of its jobs is locked."""
    worker_name = _UNKNOWN_WORKER_NAME
    app = default_app
    has_died = False
    if lease:
        worker_name = str(lease.info)
        app = lease.info.capabilities.app or default_app
        has_died = not lease.is_stopping

    with store.connection.transaction() as transaction:
        runs = select_worker_runs(transaction, worker_id)
        if has_died:
            results = _build_results_after_death(runs, is_process_crash=is_process_crash)
        else:
            results = [run.build_result() for run in runs]
        record_result = apply_results(transaction, app, results)
        job_ids = [job_id for job_id, _ in record_result.recorded]
        # Ready jobs that only this worker could run may hold permits.
        resolver_queue.add_items(transaction, [ResolverItem(task="availability")])
        if lease and has_died and job_ids:
            message = f"{worker_name} was lost while it held {pluralize(len(job_ids), 'job')}"
            insert_alerts(transaction, app, [AlertEvent("worker_lost", lease.info.host, message)])
        if record_result.locked:
            locked_job_id = min(job_id for job_id, _ in record_result.locked)
            message = f"{worker_name} has lost its lease, but its open transaction still locks job {locked_job_id}"
            alert = AlertEvent("job_lingering", worker_name, message)
            insert_alerts(transaction, app, [alert], deduplication_seconds=_LOCKED_JOB_ALERT_INTERVAL_SECONDS)
    if not record_result.locked:
        leases.delete_lease(store, worker_id)
    return RecoveredJobs(worker_name=worker_name, has_died=has_died, job_ids=job_ids)


def _build_results_after_death(runs: list[StoredRun], *, is_process_crash: bool) -> list[RunResult]:
    """Report the runs of a dead worker as lost, except those that cannot have caused the death.

    A run that was isolated in a child process is released instead if only the worker's process crashed, and other jobs
    were running inside that process.
    """
    has_in_process_run = any(run.lost_count < ISOLATE_AFTER_LOST_RUNS for run in runs)
    results = []
    for run in runs:
        is_isolated = run.lost_count >= ISOLATE_AFTER_LOST_RUNS
        outcome = RELEASED if is_isolated and is_process_crash and has_in_process_run else _LOST
        results.append(run.build_result(outcome, was_only_run=len(runs) == 1))
    return results


def revert_lost_runs(store: Store, worker_id: int) -> bool:
    """Delete the lost runs of a worker that was presumed dead, but had stopped its own jobs.

    Returns False if another transaction has locked some of the jobs, in which case the caller must repeat the call.
    """
    with store.connection.transaction() as transaction:
        rows = transaction.query(t"SELECT job_id FROM stoker.runs WHERE kind = 'lost' AND worker_id = {worker_id}")
        job_ids = {job_id for (job_id,) in rows}
        live_locks = try_lock_rows(transaction, "jobs", job_ids)
        history_locks = try_lock_rows(transaction, "history", job_ids)
        if locked_ids := [*live_locks.acquired, *history_locks.acquired]:
            _delete_lost_runs(transaction, worker_id, locked_ids)
    return not live_locks.busy and not history_locks.busy


def _delete_lost_runs(transaction: Transaction, worker_id: int, job_ids: list[int]) -> None:
    """Delete the worker's lost runs of `job_ids`, and restore the jobs that have failed as `WorkerLost`."""
    sql = transaction.dialect
    failed_rows = transaction.query(
        t"""SELECT id FROM stoker.history h WHERE {sql.in_ids("id", job_ids)} AND state || '' = 'failed'
            AND (SELECT kind FROM stoker.runs WHERE job_id = h.id AND claim_number = h.claim_number) = 'lost'"""
    )
    deleted_rows = transaction.delete_returning(
        "runs",
        where=t"{sql.in_ids('job_id', job_ids)} AND kind = 'lost' AND worker_id = {worker_id}",
        columns=["job_id"],
    )
    reverted_ids = [job_id for (job_id,) in deleted_rows]
    for table in ("jobs", "history"):
        transaction.update(table, {"lost_count": t"lost_count - 1"}, ids=reverted_ids, where=t"abs(lost_count) > 0")
    if failed_ids := [job_id for (job_id,) in failed_rows]:
        restore_from_history(transaction, failed_ids, reset_attempts=False)
        transaction.update(
            "runs", {"type": None, "message": None}, where=t"{sql.in_ids('job_id', failed_ids)} AND kind = 'lost'"
        )
