"""What the benchmarks share: temporary projects, throughput from history, and generated history."""

import contextlib
import io
import tempfile
import time
from pathlib import Path

import httpx2

from support.databases import execute_sql, is_sqlite
from support.mysql import MysqlServer
from support.postgres import PostgresServer
from support.project import Project
from support.web import wait_for_dashboard_url

APPS_DIRECTORY = Path(__file__).parent / "apps"
BACKENDS = ("sqlite", "postgres")
DAY_SECONDS = 86_400
HTTP_TIMEOUT_SECONDS = 60
MARIADB_DEFAULT_SIZES = ("innodb_buffer_pool_size=128M", "innodb_log_file_size=96M")  # The tests use less.


@contextlib.contextmanager
def create_project(backend):
    """Yield a `Project` in a temporary directory, with an empty database that has durable settings."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = f"sqlite:///{directory}/jobs.db"
        if backend == "postgres":
            url = stack.enter_context(contextlib.closing(PostgresServer(durable=True))).create_database()
        elif backend == "mysql":
            server = MysqlServer(*MARIADB_DEFAULT_SIZES, durable=True)
            url = stack.enter_context(contextlib.closing(server)).create_database()
        project = Project(directory, url)
        try:
            yield project
        finally:
            with contextlib.redirect_stdout(io.StringIO()):  # `close` prints every process's log.
                project.close()


def start_dashboard(project, *arguments):
    """Start `stoker web` with `arguments` on a free port, and return an HTTP client that sends its token."""
    process = project.start_process("stoker", "web", *arguments, "--bind", 0)
    base_url, _, token = wait_for_dashboard_url(process).partition("?token=")
    headers = {"authorization": f"Bearer {token}"}
    return httpx2.Client(base_url=base_url, headers=headers, trust_env=False, timeout=HTTP_TIMEOUT_SECONDS)


def measure_drain_rate(project, job_count, log_level="warning"):
    """Run a worker until it is idle, and return its jobs per second. Exactly `job_count` jobs must succeed."""
    started_at = time.time()
    project.run_cli("run", "shop", "--burst", "--log-level", log_level)
    return read_throughput(project, job_count, since=started_at)


def read_throughput(project, expected_count, since=0):
    """Return jobs per second, from first start to last finish, of the successes that started after `since`."""
    ((job_count, elapsed_seconds),) = execute_sql(
        project.url,
        f"""SELECT count(*), max(finished_at) - min(started_at) FROM stoker.history
        WHERE state = 'succeeded' AND started_at > {since}""",
    )
    assert job_count == expected_count, f"{job_count} jobs succeeded, expected {expected_count}"
    return job_count / elapsed_seconds


def insert_history(url, job_count, age_seconds=0):
    """Insert finished jobs, 20 for each second, the newest of which is `age_seconds` old.

    One job in 97 has failed, with one of 200 causes. One job in 10 is in one of 100 batches.
    """
    execute_sql(
        url,
        f"""WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {job_count})
        INSERT INTO stoker.history (id, created_at, run_at, finished_at, priority, claim_number, attempt, lost_count,
            state, cause, batch, queue, name, args)
        SELECT id, 0, 0, {time.time() - age_seconds} - ({job_count} - id) / 20.0, 0, 1, 1, 0,
            CASE WHEN id % 97 = 0 THEN 'failed' ELSE 'succeeded' END,
            CASE WHEN id % 97 = 0 THEN 'cause' || (id % 200) END,
            CASE WHEN id % 10 = 0 THEN 'batch' || (id / 10 % 100) END, 'queue' || (id % 5), 'job' || (id % 50),
            '{{"n":' || id || ',"customer":"customer-' || id || '"}}' FROM n""",
    )
    # New jobs must get ids above the inserted ones.
    if is_sqlite(url):
        # `sqlite_sequence` has no unique key, so REPLACE would add a second row, which SQLite ignores.
        execute_sql(url, "DELETE FROM sqlite_sequence WHERE name = 'stoker_jobs'")
        execute_sql(url, f"INSERT INTO sqlite_sequence VALUES ('stoker_jobs', {job_count})")
    else:
        execute_sql(url, f"SELECT setval('stoker.ids', {job_count})")
