"""What the database has recorded."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from chaos.workload import format_tick_uid
from support.databases import execute_sql


@dataclass(slots=True)
class Job:
    id: int
    app_name: str
    name: str
    state: str
    args: dict
    claim_count: int = 1
    attempt: int = 1
    lost_count: int = 0
    key: str | None = None
    scheduled_for: float | None = None
    result: str | None = None
    fencing_token: int | None = None

    @property
    def uid(self):
        return self.args.get("uid") or format_tick_uid(self.args["owner"], self.args["schedule"], self.scheduled_for)

    @property
    def has_ended(self):
        return self.state in ("succeeded", "failed", "cancelled")


@dataclass
class Records:
    jobs: list[Job] = field(default_factory=list)
    payments: list[tuple[str, str]] = field(default_factory=list)  # The uid, and the result of the run that paid.
    dependencies: list[tuple[int, int]] = field(default_factory=list)  # The ids of the child and the parent.
    skips: list[tuple[str, str, float, float]] = field(default_factory=list)  # App, schedule, first and last tick.
    was_only_run_when_lost: dict[int, list[bool]] = field(default_factory=dict)  # By job id, oldest lost run first.


def read_jobs(url, finished_since=0):
    columns = "id, app, name, state, args, claim_number, attempt, lost_count, unique_key, scheduled_for"
    rows = execute_sql(
        url,
        f"""SELECT {columns}, NULL, fencing_token FROM stoker.jobs
        UNION ALL SELECT {columns}, result, NULL FROM stoker.history WHERE finished_at >= {finished_since}""",
    )
    jobs = [Job(*row) for row in rows]
    for job in jobs:
        job.args = json.loads(job.args)
        if job.result:
            job.result = json.loads(job.result)
    return jobs


def read_records(url):
    was_only_run_when_lost = defaultdict(list)
    for job_id, was_only_run in execute_sql(
        url, "SELECT job_id, was_only_run FROM stoker.runs WHERE kind = 'lost' ORDER BY claim_number"
    ):
        was_only_run_when_lost[job_id].append(bool(was_only_run))
    return Records(
        jobs=read_jobs(url),
        payments=execute_sql(url, "SELECT uid, result FROM payments"),
        dependencies=execute_sql(url, "SELECT child_id, parent_id FROM stoker.job_dependencies"),
        skips=execute_sql(
            url,
            """SELECT app, name, first_tick, last_tick
            FROM stoker.schedule_skips JOIN stoker.schedules s ON s.id = schedule_id""",
        ),
        was_only_run_when_lost=was_only_run_when_lost,
    )
