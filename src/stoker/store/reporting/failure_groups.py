"""Groups failed jobs by their cause."""

from collections.abc import Mapping
from datetime import datetime
from string.templatelib import Template

from msgspec import Struct

from stoker.store.reporting import job_counts, job_records
from stoker.store.reporting.job_records import JobRecord
from stoker.store.sql.executor import Reader
from stoker.store.sql.index_scans import IdOrderedIndex, scan_distinct_values
from stoker.store.sql.templates import Rows
from stoker.store.store import Store

_MAX_CAUSES = 2_000
# Shared equally between the groups. Counts are not sampled, as a sample would miss a cause with few jobs among many.
_MAX_COUNTED_JOBS = job_counts.EXACT_COUNT_LIMIT // 2


class FailureGroup(Struct, frozen=True):
    """The failed jobs that have the same cause.

    Attributes:
        cause: The hash that similar failures share. Use it as the `cause` filter of `app.jobs`.
        name: The name of the job.
        jobs: The number of failed jobs, which is a lower bound if `has_more` is true.
        has_more: Whether counting stopped at `jobs`.
        latest_job: The id of the newest job in the group.
        type: The name of the newest job's exception class, or None if no error is recorded.
        message: The newest job's error message, or None if no error is recorded.
        failed_at: When the newest job failed.
    """

    cause: str
    name: str
    jobs: int
    has_more: bool
    latest_job: int
    type: str | None
    message: str | None
    failed_at: datetime | None


def read_groups(store: Store, limit: int) -> list[FailureGroup]:
    """Return at most `limit` groups, ordered by when their newest job failed, latest first."""
    with store.connection.read_snapshot() as reader:
        job_ids = _find_newest_job_ids(reader, limit)
        count_limit = _MAX_COUNTED_JOBS // max(len(job_ids), 1)
        newest_jobs = job_records.select_jobs(reader, job_ids, brief=True)
        newest_jobs.sort(key=lambda job: job_ids.index(job.id))
        return [_build_group(reader, job, count_limit) for job in newest_jobs]


def _find_newest_job_ids(reader: Reader, limit: int) -> list[int]:
    """Return the id of the newest job of each cause, most recently finished first."""
    sql = reader.dialect

    def select_newest_id(key: Mapping[str, Template]) -> Template:
        return t"""SELECT id FROM stoker.history {sql.use_index("history_of_cause")}
            WHERE cause IS NOT NULL AND cause <= {key["cause"]} ORDER BY cause DESC, id DESC LIMIT 1"""

    causes = scan_distinct_values(reader, "history", "cause", t"cause IS NOT NULL", limit=_MAX_CAUSES)
    keys = Rows("failure_group", {"cause": str}, [(cause,) for cause in causes])
    newest_ids = [job_id for rows in reader.query_per_key(keys, ["id"], select_newest_id) for (job_id,) in rows]
    ordered_rows = reader.query(
        t"SELECT id FROM stoker.history WHERE {sql.in_ids('id', newest_ids)} ORDER BY finished_at DESC LIMIT {limit}"
    )
    return [job_id for (job_id,) in ordered_rows]


def _build_group(reader: Reader, newest_job: JobRecord, count_limit: int) -> FailureGroup:
    cause = newest_job.cause or ""
    select_jobs = IdOrderedIndex("history", "cause", cause).build_select(reader.dialect, t"1")
    ((job_count,),) = reader.query(t"SELECT count(*) FROM ({select_jobs} LIMIT {count_limit + 1}) AS limited_rows")
    last_error = newest_job.errors[-1] if newest_job.errors else None
    return FailureGroup(
        cause=cause,
        name=newest_job.name,
        jobs=min(job_count, count_limit),
        has_more=job_count > count_limit,
        latest_job=newest_job.id,
        type=last_error.type if last_error else None,
        message=last_error.message if last_error else None,
        failed_at=newest_job.finished_at,
    )
