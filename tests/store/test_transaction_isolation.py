"""An application's open transaction blocks no unrelated enqueue, claim or completion, at its own isolation level."""

import threading

import pytest

from stoker import current
from support.databases import execute_sql
from support.transactions import (
    await_if_needed,
    complete_in_tx,
    enqueue_in_tx,
    execute_in_tx,
    for_each_server_transaction,
    open_tx,
)
from support.waiting import async_wait_until

pytestmark = for_each_server_transaction

# The keys on both sides of "m" in an index, which a gap lock would cover.
ADJACENT_KEYS = ["l", "n"]


def bind_unrelated_calls(job):
    return [
        job.bind(),
        job.using(priority=1).bind(),
        job.using(priority=-1).bind(),
        job.using(batch="batch").bind(),
        *(job.using(key=key, key_window=60).bind() for key in ADJACENT_KEYS),
    ]


@pytest.mark.parametrize("enqueued_job", ["plain", "keyed", "duplicate"])
async def test_uncommitted_enqueue_blocks_no_other_job(app, url, driver, job, tx_type, isolation_level, enqueued_job):
    batch_job = job.using(batch="batch")
    held_job = batch_job if enqueued_job == "plain" else batch_job.using(key="m", key_window=60)
    if enqueued_job == "duplicate":
        held_job.enqueue()
    earlier_handle = job.enqueue()
    driver.run_resolver()

    async with open_tx(tx_type, url, isolation_level=isolation_level) as (tx, transaction):
        held_handle = await enqueue_in_tx(held_job, 1, tx=tx, tx_type=tx_type)
        assert held_handle.duplicate == (enqueued_job == "duplicate")

        expected_ids = {handle.id for handle in [earlier_handle, *app.enqueue_many(bind_unrelated_calls(job))]}
        claimed_jobs = driver.resolve_and_claim()
        assert {claimed_job.id for claimed_job in claimed_jobs} == expected_ids
        assert driver.complete_jobs(claimed_jobs).completed_count == len(expected_ids)
        driver.run_resolver()

        await await_if_needed(transaction.commit())

    driver.run_resolver(advance_seconds=1)
    assert driver.claim_job_ids() == [held_handle.id]


@pytest.mark.parametrize("key", [None, "m"], ids=["plain", "keyed"])
async def test_uncommitted_completion_blocks_no_other_job(app, url, tx_type, isolation_level, key):
    execute_sql(url, "CREATE TABLE payments (job bigint)")
    completed = threading.Event()
    commit_allowed = threading.Event()

    @app.job(retries=0)
    async def work(should_pay: bool = False):
        if not should_pay:
            return
        async with open_tx(tx_type, url, isolation_level=isolation_level) as (tx, transaction):
            await execute_in_tx(tx, f"INSERT INTO payments VALUES ({current().id})")
            await complete_in_tx(current(), tx=tx, tx_type=tx_type)
            completed.set()
            await async_wait_until(commit_allowed.is_set)
            await await_if_needed(transaction.commit())

    async with app.running():
        try:
            paying_handle = await work.using(key=key, batch="batch").aenqueue(should_pay=True)
            await async_wait_until(completed.is_set, timeout=20)

            for handle in await app.aenqueue_many(bind_unrelated_calls(work)):
                await handle.aresult(20)
            assert app.jobs.get(paying_handle.id).state == "running"
        finally:
            commit_allowed.set()
        await paying_handle.aresult(60)

    assert execute_sql(url, "SELECT job FROM payments") == [(paying_handle.id,)]
    assert app.batches.get("batch").done == 2


async def test_enqueue_finds_duplicate_that_is_newer_than_transactions_first_read(
    app, url, job, tx_type, isolation_level
):
    execute_sql(url, "CREATE TABLE orders (id integer)")
    keyed_job = job.using(key="k")
    app.jobs.counts()  # Creates the schema.

    async with open_tx(tx_type, url, isolation_level=isolation_level) as (tx, transaction):
        await execute_in_tx(tx, "SELECT count(*) FROM orders")
        existing_handle = keyed_job.enqueue()
        handle = await enqueue_in_tx(keyed_job, 1, tx=tx, tx_type=tx_type)
        await await_if_needed(transaction.commit())

    assert handle.duplicate
    assert [record.id for record in app.jobs.list()] == [handle.id] == [existing_handle.id]
