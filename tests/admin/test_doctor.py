"""The findings of `stoker doctor`."""

import json
import signal
import time
from contextlib import closing
from pathlib import Path

from stoker import Stoker
from support.database_clock import DatabaseClock
from support.databases import execute_sql, is_sqlite, open_connection

APPS_DIRECTORY = Path(__file__).parent / "apps"


def run_doctor(project, *options):
    """Return the kinds of the findings, after checking the exit code and that each finding has a remedy."""
    completed = project.run_cli("doctor", "--json", *options, check=False)
    findings = json.loads(completed.stdout)
    has_error = any(finding["level"] == "error" for finding in findings)
    assert completed.returncode == (1 if has_error else 0)
    assert all(finding["cure"] for finding in findings)
    return {finding["kind"] for finding in findings}


def begin_sqlite_read(connection):
    connection.execute("BEGIN")
    connection.execute("SELECT * FROM stoker_jobs").fetchall()


def test_findings_follow_cluster_from_healthy_to_failed(project):
    project.install_app(APPS_DIRECTORY / "yearly_schedule.py")
    worker = project.start_worker().wait_until_started()
    assert run_doctor(project) == set()

    with closing(Stoker(project.url)) as producer:
        producer.job(lambda: None, name="unknown").enqueue()
    assert run_doctor(project) == {"unserved"}

    worker.signal_process_tree(signal.SIGKILL)
    leases_url = f"{project.url}-leases" if is_sqlite(project.url) else project.url
    execute_sql(leases_url, "UPDATE stoker.workers SET renewed_at = renewed_at - 600")
    execute_sql(
        project.url,
        """UPDATE stoker.schedules SET due_at = 1, status = '{"effective_since":0,"next_tick":1,"next_run_at":1}'""",
    )
    assert run_doctor(project) == {"no_worker", "worker_stale", "schedule_overdue"}
    assert "stoker run TARGET" in project.run_cli("doctor", check=False).stdout

    execute_sql(project.url, "INSERT INTO stoker.migrations (version) VALUES (99)")
    assert run_doctor(project) == {"schema"}


def test_missing_mysql_tables_are_reported_without_being_created(mysql_project):
    assert run_doctor(mysql_project) == {"schema"}
    assert not execute_sql(mysql_project.url, "SHOW TABLES")


def test_missing_postgres_schema_is_reported_without_being_created(postgres_project):
    assert run_doctor(postgres_project) == {"schema"}
    assert not execute_sql(postgres_project.url, "SELECT FROM pg_namespace WHERE nspname = 'stoker'")


def test_old_postgres_transaction_is_reported(postgres_project):
    postgres_project.run_cli("migrate")

    with open_connection(postgres_project.url) as connection:
        connection.execute("SELECT txid_current()")

        assert run_doctor(postgres_project, "--old-after", "0.1") == {"old_transaction"}


def test_pooler_that_drops_notifications_is_reported(postgres_project, pgbouncer):
    with closing(Stoker(postgres_project.url)) as app:
        app.jobs.counts()  # Creates the schema.
    database_name = postgres_project.url.rpartition("/")[2]

    assert run_doctor(postgres_project, "--url", pgbouncer.get_url(database_name)) == {"wakeup"}


def test_postgres_clock_skew_is_reported(postgres_project):
    with closing(Stoker(postgres_project.url)) as app:
        DatabaseClock(app, postgres_project.url, now=time.time() + 600)

        assert run_doctor(postgres_project) == {"clock_skew"}


def test_sqlite_reader_that_blocks_wal_checkpoints_is_reported(sqlite_project):
    sqlite_project.run_cli("migrate")

    with open_connection(sqlite_project.url, autocommit=True) as first_reader:
        begin_sqlite_read(first_reader)
        execute_sql(sqlite_project.url, "CREATE TABLE large AS SELECT zeroblob(140000000)")
        assert run_doctor(sqlite_project) == {"old_transaction"}

        # Overlapping readers also prevent the WAL from being reset.
        with open_connection(sqlite_project.url, autocommit=True) as second_reader:
            begin_sqlite_read(second_reader)
            first_reader.execute("COMMIT")
            assert run_doctor(sqlite_project) == {"old_transaction"}
