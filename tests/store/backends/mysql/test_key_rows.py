"""The row that locks a unique key does not outlive the key's jobs."""

import pytest

from stoker import current
from stoker.store.jobs import retention
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.waiting import wait_until


@pytest.fixture
def url(migrated_mysql_url):
    return migrated_mysql_url


def list_keys(url):
    return [key for (key,) in execute_sql(url, "SELECT CAST(unique_key AS char) FROM stoker.key_windows")]


def test_pruning_deletes_row_of_rolled_back_key_and_skips_locked_row(app, url, job):
    with run_worker(app), open_connection(url) as connection:
        job.using(key="rolled back", tx=connection).enqueue()
        connection.rollback()
        job.using(key="open", tx=connection).enqueue()

        def prune_and_list_keys():
            retention.prune_expired_rows(app.context.store_provider.get_store())
            return list_keys(url)

        wait_until(lambda: prune_and_list_keys() == ["open"])


@pytest.mark.parametrize("completes_in_transaction", [False, True])
def test_row_is_deleted_with_job_that_is_not_kept(app, url, completes_in_transaction):
    @app.job(name="discarded", keep=False)
    def complete_job():
        if completes_in_transaction:
            with open_connection(url) as connection:
                current().complete_in(connection)
                connection.commit()

    complete_job.using(key="order").enqueue()
    assert list_keys(url) == ["order"]

    with run_worker(app):
        wait_until(lambda: list_keys(url) == [])
