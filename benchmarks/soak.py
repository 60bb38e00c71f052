"""15 minutes at 2,000 jobs per second on both backends at once, with history kept for 20 s: one line per minute."""

import contextlib
import time
from pathlib import Path

from benchmarks.harness import APPS_DIRECTORY, BACKENDS, create_project
from support.databases import execute_sql, is_sqlite

REPORT_COUNT = 15
REPORT_INTERVAL_SECONDS = 60
STARTUP_SECONDS = 3
RETENTION_SECONDS = 20
BATCHES_PER_SECOND = 100
BATCH_SIZE = 20
BATCHES_PER_FAILURE = 5


def read_database_bytes(url):
    if is_sqlite(url):
        directory = Path(url.removeprefix("sqlite:///")).parent
        return sum(path.stat().st_size for path in directory.glob("jobs.db*"))
    return execute_sql(url, "SELECT pg_database_size(current_database())")[0][0]


class Deployment:
    """The app on one backend, with a worker."""

    def __init__(self, project):
        self._project = project
        self._shop = project.install_app(
            APPS_DIRECTORY / "latency_job.py",
            parameters={"report_interval_seconds": REPORT_INTERVAL_SECONDS},
            keep_succeeded=RETENTION_SECONDS,
            keep_failed=RETENTION_SECONDS,
        )
        self._supervisor = project.start_worker("--log-level", "error")

    def enqueue_batch(self, includes_failure):
        job = self._shop.record_latency
        self._shop.app.enqueue_many(
            job.bind(time.monotonic(), includes_failure and index == 0) for index in range(BATCH_SIZE)
        )

    def format_report(self):
        rss_megabytes = max(process.memory_info().rss for process in self._supervisor.list_process_tree()) // 2**20
        database_megabytes = read_database_bytes(self._project.url) // 2**20
        latency = self._project.read_events("latency")[-1]
        return (
            f"{rss_megabytes} MB, database {database_megabytes:>3} MB, "
            f"wait {latency.median_seconds * 1e3:.1f} ms, p99 {latency.p99_seconds * 1e3:4.0f} ms "
        )


def main():
    batches_per_report = REPORT_INTERVAL_SECONDS * BATCHES_PER_SECOND
    with contextlib.ExitStack() as stack:
        # Every database is up before any worker starts, so that the workers' report intervals begin together.
        projects = {backend: stack.enter_context(create_project(backend)) for backend in BACKENDS}
        deployments = {backend: Deployment(project) for backend, project in projects.items()}
        load_starts_at = time.monotonic() + STARTUP_SECONDS
        for batch_number in range(1, REPORT_COUNT * batches_per_report + 1):
            due_at = load_starts_at + batch_number / BATCHES_PER_SECOND
            time.sleep(max(due_at - time.monotonic(), 0))
            for deployment in deployments.values():
                deployment.enqueue_batch(includes_failure=batch_number % BATCHES_PER_FAILURE == 0)
            if batch_number % batches_per_report == 0:
                columns = [f"{backend} {deployment.format_report()}" for backend, deployment in deployments.items()]
                print(f"  {batch_number // batches_per_report:2}", *columns, flush=True)
