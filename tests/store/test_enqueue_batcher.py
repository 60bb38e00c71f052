"""Async enqueues that wait for a key that an open transaction has locked."""

import asyncio

from stoker import DatabaseUnavailable
from stoker.store import enqueue_batcher
from support.backend_marks import postgres_and_mysql
from support.databases import execute_sql, is_mysql, open_connection

pytestmark = postgres_and_mysql


def count_stoker_connections(url):
    if is_mysql(url):
        query = "SELECT count(*) FROM information_schema.processlist WHERE db = database()"
        return execute_sql(url, query)[0][0] - 3  # The test's transaction, its companion in Stoker, and this query.
    query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'stoker' AND datname = current_database()"
    return execute_sql(url, query)[0][0]


async def test_enqueues_waiting_for_locked_key_do_not_block_other_enqueues(url, job):
    with open_connection(url) as connection:
        uncommitted = job.using(key="locked", tx=connection).enqueue()
        waiting_tasks = [asyncio.ensure_future(job.using(key="locked").aenqueue()) for _ in range(200)]

        await asyncio.gather(job.aenqueue(), job.using(key="unlocked").aenqueue())

        assert not any(task.done() for task in waiting_tasks)
        assert count_stoker_connections(url) <= 2

        connection.commit()
        assert {handle.id for handle in await asyncio.gather(*waiting_tasks)} == {uncommitted.id}


async def test_waiting_enqueue_inserts_its_job_if_transaction_with_key_rolls_back(app, url, job):
    with open_connection(url) as connection:
        job.using(key="k", tx=connection).enqueue("rolled back")
        waiting_task = asyncio.create_task(job.using(key="k").aenqueue("waiting"))
        await asyncio.gather(*(job.using(key=str(index)).aenqueue(index) for index in range(20)))
        assert not waiting_task.done()

        connection.rollback()

    handle = await waiting_task
    assert not handle.duplicate
    assert app.jobs.get(handle.id).args == {"index": "waiting"}


async def test_enqueues_waiting_for_locked_keys_time_out_independently(app, url, job, monkeypatch):
    monkeypatch.setattr(enqueue_batcher, "KEY_LOCK_TIMEOUT_SECONDS", 1)

    with open_connection(url) as connection:
        app.enqueue_many([job.using(key=str(index)).bind() for index in range(20)], tx=connection)
        enqueues = [job.using(key=str(index % 20)).aenqueue() for index in range(200)]
        errors = await asyncio.wait_for(asyncio.gather(*enqueues, return_exceptions=True), 60)

    for error in errors:
        assert isinstance(error, DatabaseUnavailable)
        assert "same key" in str(error)
