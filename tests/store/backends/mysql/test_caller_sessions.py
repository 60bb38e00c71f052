"""`tx=` and `complete_in` in sessions with settings that change what a statement reads or locks."""

import pytest

from stoker import current
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker

SETTINGS = [
    "innodb_snapshot_isolation = ON",
    "sql_safe_updates = 1",
    "sql_select_limit = 1",
    "TRANSACTION ISOLATION LEVEL SERIALIZABLE",
]


@pytest.fixture
def url(migrated_mysql_url):
    return migrated_mysql_url


@pytest.fixture(params=SETTINGS)
def set_statement(request, url):
    if "snapshot" in request.param and not execute_sql(url, "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"):
        pytest.skip("only MariaDB has innodb_snapshot_isolation")
    return f"SET SESSION {request.param}"


def test_keyed_enqueues_find_duplicates_and_block_no_other_key(app, url, job, set_statement):
    with open_connection(url) as connection:
        connection.execute(set_statement)
        connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        committed = job.using(key="a").enqueue()

        first_handles = app.enqueue_many([job.using(key=key).bind() for key in "abc"], tx=connection)
        second_handles = app.enqueue_many([job.using(key=key).bind() for key in "abc"], tx=connection)

        assert not job.using(key="bb").enqueue().duplicate
        connection.commit()

    assert first_handles[0].id == committed.id
    assert [handle.duplicate for handle in first_handles] == [True, False, False]
    assert [handle.id for handle in second_handles] == [handle.id for handle in first_handles]
    assert sorted(record.key for record in app.jobs.list()) == ["a", "b", "bb", "c"]


def test_complete_in_follows_checkpoint_that_is_newer_than_snapshot(app, url, set_statement):
    @app.job(name="checkpointed", retries=0)
    def complete_after_checkpoint():
        with open_connection(url) as connection:
            connection.execute(set_statement)
            connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            current().checkpoint(1)
            current().complete_in(connection, "done")
            connection.commit()

    with run_worker(app):
        assert complete_after_checkpoint.enqueue().result(60) == "done"


def test_migration_sql_needs_only_the_scheme(project):
    completed = project.run_cli("migrate", "--sql", "--url", "mysql://")

    assert "CREATE TABLE IF NOT EXISTS stoker_jobs" in completed.stdout
