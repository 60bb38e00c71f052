"""Workers and producers whose PostgreSQL server rejects connections, terminates them or becomes read-only."""

import threading
from contextlib import closing
from pathlib import Path

import pytest

from stoker import DatabaseUnavailable, Stoker, current
from support.databases import execute_sql
from support.embedded_worker import run_worker
from support.project import SHORT_LEASES
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"
TERMINATE_CONNECTIONS_SQL = """SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
    WHERE application_name = 'stoker' AND datname = current_database()"""
COUNT_HEARTBEAT_CONNECTIONS_SQL = """SELECT count(*) FROM pg_stat_activity
    WHERE application_name = 'stoker' AND datname = current_database() AND query ~ 'renewed_at ='"""


@pytest.fixture
def dedicated_project(dedicated_postgres, create_project):
    return create_project(dedicated_postgres.create_database())


def test_checkpoint_logs_reason_for_waiting_when_new_connections_are_rejected(postgres, postgres_url, caplog):
    database_name = postgres_url.rpartition("/")[2]
    connections_disallowed = threading.Event()
    with closing(Stoker(postgres_url)) as app:

        @app.job
        def save_checkpoint():
            connections_disallowed.wait()
            current().checkpoint(1)

        handle = save_checkpoint.enqueue()

        with run_worker(app):
            postgres.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS false")
            connections_disallowed.set()

            wait_until(lambda: "is waiting to store its checkpoint" in caplog.text)

            postgres.execute(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS true")

            assert wait_until_finished(app, handle).state == "succeeded"


def test_enqueue_reconnects_after_server_terminates_connection(postgres_url):
    with closing(Stoker(postgres_url)) as app:

        @app.job
        def do_nothing(): ...

        first_handle = do_nothing.enqueue()

        execute_sql(postgres_url, TERMINATE_CONNECTIONS_SQL)
        second_handle = do_nothing.enqueue()

        assert second_handle.id > first_handle.id


def test_worker_disconnects_from_read_only_server_until_it_is_writable(dedicated_postgres, dedicated_project):
    project = dedicated_project
    shop = project.install_app(APPS_DIRECTORY / "job_with_padding.py", liveness=SHORT_LEASES)
    worker = project.start_worker().wait_until_started()

    dedicated_postgres.execute("ALTER SYSTEM SET default_transaction_read_only = on")
    dedicated_postgres.execute("SELECT pg_reload_conf()")

    wait_until(lambda: execute_sql(project.url, COUNT_HEARTBEAT_CONNECTIONS_SQL) == [(0,)])
    with pytest.raises(DatabaseUnavailable, match="read-only"):
        shop.wait_for_named_flag.enqueue()

    dedicated_postgres.execute("ALTER SYSTEM RESET default_transaction_read_only")
    dedicated_postgres.execute("SELECT pg_reload_conf()")
    wait_until(lambda: execute_sql(project.url, "SHOW transaction_read_only") == [("off",)])

    shop.wait_for_named_flag.enqueue().result(60)
    assert worker.log.count("worker started") == 1
