"""Deduplication by `key`, key windows, and mutual exclusion of jobs that share a key."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from stoker import Stoker
from support.backend_marks import mysql_only, postgres_and_mysql, postgres_only
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.store_driver import FAILED, RETRIED
from support.waiting import wait_until


def test_duplicate_key_in_bulk_enqueue_returns_first_job(app, job):
    first, duplicate, other = app.enqueue_many(job.using(key=key).bind(index) for index, key in enumerate("aab"))

    assert duplicate.id == first.id
    assert duplicate.duplicate
    assert not first.duplicate
    assert not other.duplicate


def test_key_is_scoped_to_job_name(app, job):
    other_job = app.job(lambda: None, name="other")
    job.using(key="a").enqueue()

    assert not other_job.using(key="a", delay=99).enqueue().duplicate


def test_on_duplicate_replace_debounces(app, driver, job):
    first, _, other = app.enqueue_many(job.using(key=key).bind(index) for index, key in enumerate("aab"))
    driver.run_resolver()

    for index in (7, 8):
        assert job.using(key="a", on_duplicate="replace", delay=10).enqueue(index).id == first.id
        driver.run_resolver(advance_seconds=9)

    assert [claimed_job.id for claimed_job in driver.resolve_and_claim()] == [other.id]
    driver.run_resolver(advance_seconds=1)
    assert [claimed_job.args for claimed_job in driver.resolve_and_claim()] == ['{"index":8}']


def test_started_job_blocks_single_successor_until_it_finishes(app, driver, job):
    keyed_job = job.using(key="k")
    first = keyed_job.enqueue()
    (first_run,) = driver.resolve_and_claim()

    successor = keyed_job.enqueue()
    assert not successor.duplicate
    assert keyed_job.enqueue().id == successor.id

    driver.finish_job(first_run, RETRIED)
    assert driver.resolve_and_claim() == []
    assert "key" in app.jobs.get(successor.id).reason

    driver.run_resolver(advance_seconds=RETRIED.delay)
    (second_run,) = driver.resolve_and_claim()
    driver.finish_job(second_run, FAILED)
    app.jobs.retry(first.id)
    assert driver.resolve_states(first, successor) == ["blocked", "ready"]


def test_key_window_deduplicates_from_start_of_run_until_window_ends(app, driver, job):
    windowed_job = job.using(key="k", key_window=60)
    first = windowed_job.enqueue()
    (claimed_job,) = driver.resolve_and_claim()
    assert windowed_job.enqueue().id == first.id

    driver.finish_job(claimed_job)
    driver.run_resolver(advance_seconds=59)
    assert windowed_job.enqueue().id == first.id

    driver.run_resolver(advance_seconds=1)
    second = windowed_job.enqueue()
    assert not second.duplicate

    app.jobs.cancel(second.id)
    assert not windowed_job.enqueue().duplicate, "a cancelled job must not start a window"


def test_key_window_survives_manual_retry(app, driver, job):
    handle = job.using(key="k", key_window=60).enqueue()
    driver.finish_job(*driver.resolve_and_claim(), FAILED)

    app.jobs.retry(handle.id)
    driver.finish_job(*driver.resolve_and_claim())

    assert job.using(key="k").enqueue().duplicate


def test_expired_job_does_not_deduplicate_before_resolver_cancels_it(driver, job):
    job.using(key="k", expires=1).enqueue(1)
    driver.clock.now += 2

    job.using(key="k").enqueue(2)

    assert [claimed_job.args for claimed_job in driver.resolve_and_claim()] == ['{"index":2}']


def test_duplicate_does_not_abort_callers_transaction(app, url, driver, job):
    execute_sql(url, "CREATE TABLE orders (id integer)")
    existing = job.using(key="existing").enqueue()

    with open_connection(url) as connection:
        connection.execute("INSERT INTO orders VALUES (1)")
        handles = app.enqueue_many([job.using(key=key).bind() for key in ("existing", "new", "new")], tx=connection)
        connection.commit()
        job.using(key="rolled back", tx=connection).enqueue()
        connection.rollback()

    assert [handle.duplicate for handle in handles] == [True, False, True]
    assert [handle.id == existing.id for handle in handles] == [True, False, False]
    assert execute_sql(url, "SELECT * FROM orders") == [(1,)]
    assert len(app.jobs.list()) == 2


@postgres_and_mysql
def test_job_is_not_claimed_until_transaction_that_enqueued_its_duplicate_ends(url, driver, job):
    keyed = job.using(key="k").enqueue()
    plain = job.enqueue()
    driver.run_resolver()

    with open_connection(url) as connection:
        assert job.using(key="k", tx=connection).enqueue().duplicate
        assert [claimed_job.id for claimed_job in driver.resolve_and_claim()] == [plain.id]
        connection.commit()

    assert [claimed_job.id for claimed_job in driver.resolve_and_claim()] == [keyed.id]


@mysql_only
@pytest.mark.parametrize("is_snapshot_older", [True, False])
@pytest.mark.parametrize("key_window", [60, None])
def test_key_window_deduplicates_under_old_mysql_snapshot(app, url, driver, job, is_snapshot_older, key_window):
    keyed_job = job.using(key="k")
    with open_connection(url) as connection:
        if not is_snapshot_older:
            keyed_job.using(key_window=60).enqueue()
        connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        if is_snapshot_older:
            keyed_job.using(key_window=60).enqueue()
        driver.finish_job(*driver.resolve_and_claim())

        assert keyed_job.using(key_window=key_window, tx=connection).enqueue().duplicate
        connection.commit()

    assert len(app.jobs.list()) == 1


@postgres_only
@pytest.mark.parametrize("isolation_level", ["REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("is_snapshot_older", [True, False])
@pytest.mark.parametrize("key_window", [60, None])
def test_key_window_deduplicates_under_old_snapshot(
    app, url, driver, job, isolation_level, is_snapshot_older, key_window
):
    keyed_job = job.using(key="k")
    with open_connection(url, autocommit=True) as connection:
        if not is_snapshot_older:
            keyed_job.using(key_window=60).enqueue()
        connection.execute(f"BEGIN ISOLATION LEVEL {isolation_level}; SELECT count(*) FROM stoker.jobs")
        if is_snapshot_older:
            keyed_job.using(key_window=60).enqueue()
        driver.finish_job(*driver.resolve_and_claim())

        try:
            assert keyed_job.using(key_window=key_window, tx=connection).enqueue().duplicate
        except psycopg.errors.SerializationFailure:
            assert is_snapshot_older
        connection.commit()

    assert len(app.jobs.list()) == 1


@pytest.mark.parametrize("is_pooled", [False, True])
def test_concurrent_keyed_enqueues_succeed_if_default_isolation_is_serializable(postgres_url, request, is_pooled):
    database_name = postgres_url.rpartition("/")[2]
    execute_sql(postgres_url, f"ALTER DATABASE {database_name} SET default_transaction_isolation = serializable")
    url = request.getfixturevalue("pgbouncer").get_url(database_name) if is_pooled else postgres_url

    def enqueue_repeatedly(job):
        return {job.enqueue().id for _ in range(100)}

    with ExitStack() as exit_stack:
        apps = [exit_stack.enter_context(closing(Stoker(url))) for _ in range(3)]
        jobs = [app.job(lambda: None, name="work").using(key="k", on_duplicate="replace") for app in apps]
        with run_worker(apps[0]), ThreadPoolExecutor() as executor:
            job_ids = set().union(*executor.map(enqueue_repeatedly, jobs))

            wait_until(lambda: apps[0].jobs.counts()["succeeded"] == len(job_ids))
