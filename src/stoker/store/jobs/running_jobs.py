"""Saves the checkpoints and progress of running jobs, and lists the runs that a worker holds."""

from collections.abc import Sequence
from typing import NamedTuple

from stoker.jobs.outcome import RELEASED, Outcome
from stoker.store.jobs.outcomes import RunId, RunResult
from stoker.store.models import ClaimedJob, Progress
from stoker.store.sql.dialect import to_json
from stoker.store.sql.executor import Reader
from stoker.store.sql.row_locks import try_lock_rows
from stoker.store.sql.templates import Rows
from stoker.store.store import Store


class StoredRun(NamedTuple):
    """A run that the database attributes to a worker."""

    id: int  # The job id.
    fencing_token: int
    schedule_id: int | None
    lost_count: int  # The number of the job's earlier runs that were lost.

    @property
    def run_id(self) -> RunId:
        return self.id, self.fencing_token

    def build_result(self, outcome: Outcome = RELEASED, was_only_run: bool = False) -> RunResult:
        return RunResult(
            job_id=self.id,
            fencing_token=self.fencing_token,
            schedule_id=self.schedule_id,
            outcome=outcome,
            was_only_run=was_only_run,
        )


def save_checkpoint(store: Store, job: ClaimedJob, value: str) -> bool:
    """Store `value` as the job's checkpoint. Returns False if the fencing token of `job` is stale."""
    updated_count = store.connection.update(
        "jobs", {"checkpoint": value}, ids=[job.id], where=t"fencing_token = {job.fencing_token}"
    )
    return updated_count > 0


def save_progress(store: Store, updates: Sequence[tuple[ClaimedJob, Progress]]) -> list[tuple[ClaimedJob, Progress]]:
    """Store the last of `updates` for each run. Returns the updates whose rows another transaction has locked."""
    with store.connection.transaction() as transaction:
        busy_ids = set(try_lock_rows(transaction, "jobs", {job.id for job, _ in updates}).busy)
        latest_progress = {(job.id, job.fencing_token): progress for job, progress in updates if job.id not in busy_ids}
        rows = [
            (job_id, fencing_token, to_json(progress)) for (job_id, fencing_token), progress in latest_progress.items()
        ]
        transaction.update_from_rows(
            "jobs",
            {"progress": t"run.progress"},
            rows=Rows("run", {"job_id": int, "fencing_token": int, "progress": str}, rows),
            key={"id": "job_id"},
            where=t"target.fencing_token = run.fencing_token",
        )
    return [(job, progress) for job, progress in updates if job.id in busy_ids]


def list_worker_runs(store: Store, worker_id: int) -> list[StoredRun]:
    """Return the worker's runs. See `select_worker_runs`."""
    return select_worker_runs(store.connection, worker_id)


def select_worker_runs(reader: Reader, worker_id: int) -> list[StoredRun]:
    """Return the worker's runs, including those whose code continues after committing `complete_in`."""
    rows = reader.query(
        t"""SELECT id, fencing_token, schedule_id, lost_count FROM stoker.jobs
        WHERE state = 'running' AND worker_id = {worker_id}
        UNION ALL SELECT job_id, fencing_token, schedule_id, 0 FROM stoker.completing_runs
        WHERE worker_id = {worker_id}"""
    )
    return [
        StoredRun(id=job_id, fencing_token=fencing_token, schedule_id=schedule_id, lost_count=lost_count)
        for job_id, fencing_token, schedule_id, lost_count in rows
    ]
