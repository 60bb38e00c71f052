"""Job ids are not issued twice after the counter has been set back."""

from contextlib import closing

import pytest

from stoker import Stoker
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.waiting import wait_until


@pytest.fixture
def url(mysql_url):
    return mysql_url


def lose_jobs_in_failover(url):
    """Leave the database as a promoted replica has it: on another server, and without the jobs or their ids."""
    execute_sql(url, "TRUNCATE TABLE stoker.jobs")
    execute_sql(url, "UPDATE stoker.identity SET server = 'the old primary'")


def test_ids_are_consecutive_across_connections(app, job):
    first_id = job.enqueue().id
    app.close()

    assert (first_id, job.enqueue().id) == (1, 2)


def test_id_of_job_lost_in_failover_is_not_reused(app, url, job, mysql_server):
    lost_id = job.enqueue().id
    lose_jobs_in_failover(url)
    mysql_server.kill_connections(url)

    assert job.enqueue().id > lost_id


def test_first_enqueue_after_failover_reuses_no_id_in_callers_transaction(app, url, job):
    with open_connection(url) as connection:
        lost_id = job.using(tx=connection).enqueue().id
        connection.commit()
        lose_jobs_in_failover(url)

        assert job.using(tx=connection).enqueue().id > lost_id


def test_id_of_job_lost_in_restore_to_same_server_is_not_reused(app, url, job):
    lost_id = job.enqueue().id
    execute_sql(url, "TRUNCATE TABLE stoker.jobs")
    execute_sql(url, "UPDATE stoker.identity SET creation_time = '2027-01-01 00:00:00'")

    with closing(Stoker(url)) as restarted_app:
        assert restarted_app.job(lambda: None, name="work").enqueue().id > lost_id


def test_truncating_jobs_table_loses_no_result(app, url):
    echo = app.job(lambda value: value, name="echo")
    with run_worker(app):
        echo.enqueue("a").result(60)
    echo.enqueue("truncated")  # Opens the connection, so that the next enqueue does not verify the counter.
    execute_sql(url, "TRUNCATE TABLE stoker.jobs")
    colliding = echo.enqueue("b")
    assert colliding.id == 1

    with run_worker(app):
        wait_until(lambda: app.jobs.counts()["succeeded"] == 2)
        assert echo.enqueue("c").result(60) == "c"

    assert colliding.result(0) == "b"
    assert sorted(record.result for record in app.jobs.list()) == ["a", "b", "c"]
