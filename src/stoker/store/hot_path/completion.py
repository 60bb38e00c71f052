"""Records plain successes: those that concern no row but their job's."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from stoker.store.errors import RowLocked
from stoker.store.jobs.history import delete_key_windows
from stoker.store.models import ClaimedJob, JobSuccess
from stoker.store.sql.executor import Transaction
from stoker.store.sql.templates import NOW, Rows

_COPIED_COLUMNS = t"""created_at, run_at, started_at, priority, claim_number, attempt, lost_count, app, queue, name,
    args, schedule_id, scheduled_for, batch, unique_key, key_window"""


class _RunningJob(NamedTuple):
    id: int
    fencing_token: int | None
    notify_resolver: bool
    batch: str | None
    has_key: bool


def record_successes(transaction: Transaction, successes: Sequence[JobSuccess]) -> int:
    """Complete the jobs whose fencing tokens are still current, and return their count.

    Raises:
        RowLocked: Another transaction holds one of the jobs.
    """
    sql = transaction.dialect
    select = t"""SELECT id, fencing_token, notify_resolver, batch, unique_key IS NOT NULL
        FROM stoker.jobs {sql.use_index("PRIMARY")}"""
    job_ids = {success.job_id for success in successes}
    rows = transaction.query(t"{select} WHERE {sql.in_ids('id', job_ids)} {sql.for_update(skip_locked=True)}")
    jobs = {(job.id, job.fencing_token): job for job in map(_RunningJob._make, rows)}
    if len(rows) < len(job_ids):
        skipped_ids = job_ids.difference(job.id for job in jobs.values())
        if transaction.query(t"{select} WHERE {sql.in_ids('id', skipped_ids)}"):
            raise RowLocked("another transaction has locked a job that this worker has finished.")
    # A replayed request can name a run twice.
    current = {(success.job_id, success.fencing_token): success for success in successes}
    current = {run_id: success for run_id, success in current.items() if run_id in jobs}
    _move_to_history(transaction, list(current.values()), [jobs[run_id] for run_id in current])
    unkept_ids = [success.job_id for run_id, success in current.items() if not success.keep and jobs[run_id].has_key]
    if unkept_ids:
        delete_key_windows(transaction, unkept_ids)
    return len(current)


def complete_in_transaction(transaction: Transaction, job: ClaimedJob, *, keep: bool, result: str | None) -> bool:
    """Record a success in an application's transaction. Returns False if the run no longer holds its job.

    Every lock is on a primary key, so that none covers a gap at any isolation level.
    """
    rows = transaction.query(
        t"""SELECT notify_resolver, batch, worker_id, schedule_id, stoker.now() - started_at FROM stoker.jobs
        WHERE id = {job.id} AND fencing_token = {job.fencing_token} {transaction.dialect.for_update()}"""
    )
    if not rows:
        return False
    ((notify_resolver, batch, worker_id, schedule_id, duration_seconds),) = rows
    run = {"job_id": job.id, "fencing_token": job.fencing_token, "worker_id": worker_id, "schedule_id": schedule_id}
    transaction.insert("completing_runs", run)
    if schedule_id is not None:  # The schedule's row is not locked, because the transaction may stay open.
        transaction.insert("schedule_outcomes", {"schedule_id": schedule_id, "job_id": job.id, "state": "succeeded"})
    success = JobSuccess(job.id, job.fencing_token, duration_seconds, keep, result)
    _move_to_history(transaction, [success], [_RunningJob(job.id, job.fencing_token, notify_resolver, batch, False)])
    if not keep and job.claim_number > 1:
        transaction.delete("runs", where=t"job_id = {job.id}")
    return True


def _move_to_history(transaction: Transaction, successes: list[JobSuccess], jobs: list[_RunningJob]) -> None:
    """The caller has locked `jobs`."""
    kept = [(success.job_id, success.duration_seconds, success.result) for success in successes if success.keep]
    if kept:
        rows = Rows("success", {"job_id": int, "duration_seconds": float, "result": str}, kept)
        transaction.execute(
            t"""INSERT INTO stoker.history (id, state, finished_at, duration_seconds, result, {_COPIED_COLUMNS})
            SELECT job.id, 'succeeded', stoker.now(), success.duration_seconds, success.result, {_COPIED_COLUMNS}
            FROM {transaction.dialect.join_rows(rows, "jobs", "job", {"id": "job_id"})}"""
        )
    notifying_ids = [(job.id,) for job in jobs if job.notify_resolver]
    transaction.insert("resolver_queue", {"due_at": NOW}, rows=Rows("item", {"job_id": int}, notifying_ids))
    batch_counts = Counter(job.batch for job in jobs if job.batch is not None)
    deltas = Rows("delta", {"batch": str, "job_count": int}, list(batch_counts.items()))
    transaction.insert("batch_deltas", {"state": "succeeded"}, rows=deltas)
    transaction.delete("jobs", ids=[job.id for job in jobs])
