"""Workers behind PgBouncer, and on a database that is published for logical replication."""

from contextlib import closing
from pathlib import Path

import pytest

from stoker import Stoker
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"
LISTENERS_SQL = "SELECT pid FROM pg_stat_activity WHERE query = 'LISTEN stoker' AND datname = current_database()"
TABLES_WITHOUT_PRIMARY_KEY_SQL = """
    SELECT relname FROM pg_class c WHERE relnamespace = 'stoker'::regnamespace AND relkind = 'r'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""


@pytest.mark.parametrize(
    ("has_direct_url", "expected_listener_count"), [(False, 0), (True, 2)], ids=["pooled_only", "direct_url"]
)
def test_workers_run_jobs_through_pgbouncer(
    postgres_url, postgres, pgbouncer, create_project, has_direct_url, expected_listener_count
):
    pooled_url = postgres_url.replace(str(postgres.port), str(pgbouncer.port), 1)
    project = create_project(pooled_url)
    direct_url = postgres_url if has_direct_url else None
    shop = project.install_app(APPS_DIRECTORY / "job_and_flaky_schedule.py", direct_url=direct_url)
    workers = [project.start_worker(machine=machine) for machine in "ab"]

    handles = [shop.get_pid.enqueue() for _ in range(30)]
    with open_connection(pooled_url, prepare_threshold=None) as connection:
        handles.append(shop.get_pid.using(tx=connection).enqueue())
        connection.commit()

    assert all(handle.result(60) for handle in handles)
    wait_until(lambda: shop.app.jobs.list(name="fail_first_attempt", state="succeeded"))
    wait_until(lambda: len(execute_sql(postgres_url, LISTENERS_SQL)) == expected_listener_count)
    with open_connection(pooled_url, autocommit=True, prepare_threshold=None) as connection:
        for _ in range(20):  # Each statement may run on a different server connection.
            assert connection.execute("SELECT pg_listening_channels()").fetchall() == []
    for worker in workers:
        assert worker.wait_until_started().stop() == 0
        assert "ERROR" not in worker.log
        assert "waiting for the database" not in worker.log


def test_every_table_has_primary_key_for_logical_replication(postgres_url):
    with closing(Stoker(postgres_url)) as app:
        app.jobs.counts()  # Creates the schema.

    assert execute_sql(postgres_url, TABLES_WITHOUT_PRIMARY_KEY_SQL) == []


def test_jobs_run_while_all_tables_are_published(postgres_url):
    with closing(Stoker(postgres_url)) as app:

        @app.job
        def return_constant():
            return "result"

        prerequisite = return_constant.using(key="account-1").enqueue()
        execute_sql(postgres_url, "CREATE PUBLICATION everything FOR ALL TABLES")

        with run_worker(app):
            result = return_constant.using(after=prerequisite).enqueue().result(60)

    assert result == "result"
