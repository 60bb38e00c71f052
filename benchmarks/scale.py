"""Jobs per second and a worker's peak memory, as the numbers of jobs and of worker processes grow."""

import time
from itertools import batched
from typing import NamedTuple

from benchmarks.harness import APPS_DIRECTORY, BACKENDS, create_project, read_throughput
from stoker.admin.admin import Admin
from support.databases import execute_sql
from support.waiting import wait_until

ENQUEUE_BATCH_SIZE = 100_000
POLL_INTERVAL_SECONDS = 0.5


class Case(NamedTuple):
    job_count: int
    job_name: str
    process_count: int


CASES = [
    Case(job_count=200_000, job_name="nothing", process_count=1),
    Case(job_count=2_000_000, job_name="nothing", process_count=1),
    Case(job_count=500_000, job_name="nothing", process_count=2),
    Case(job_count=500_000, job_name="nothing", process_count=8),
    Case(job_count=20_000, job_name="waiting", process_count=2),
    Case(job_count=20_000, job_name="waiting", process_count=8),
]


def measure_case(backend, case):
    with create_project(backend) as project:
        shop = project.install_app(APPS_DIRECTORY / "scale_jobs.py")
        job = shop.jobs_by_name[case.job_name]
        # The queue is paused until every worker has started, because start-up competes with jobs for the CPU.
        shop.app.queues.pause("default")
        for indexes in batched(range(case.job_count), ENQUEUE_BATCH_SIZE, strict=False):
            shop.app.enqueue_many(map(job.bind, indexes))
        supervisor = project.start_worker("--processes", case.process_count, "--log-level", "warning")
        wait_until(lambda: len(Admin(shop.app.context).list_workers()) == case.process_count)

        shop.app.queues.resume("default")
        while execute_sql(project.url, "SELECT 1 FROM stoker.jobs ORDER BY id DESC LIMIT 1"):
            time.sleep(POLL_INTERVAL_SECONDS)
        supervisor.stop()

        peak_megabytes = max(event.kilobytes for event in project.read_events("peak_memory")) // 1024
        return f"{read_throughput(project, case.job_count):>8,.0f}/s, {peak_megabytes} MB "


def main():
    for case in CASES:
        columns = [f"{backend} {measure_case(backend, case)}" for backend in BACKENDS]
        print(f"  {case.job_count:>9,} x {case.job_name}, {case.process_count} processes ", *columns, flush=True)
