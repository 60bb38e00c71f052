"""The resolver expires and unblocks jobs in bounded batches, so that no backlog delays unrelated jobs."""

from datetime import UTC, datetime

import pytest

from stoker import Limit
from stoker.jobs.outcome import SUCCEEDED
from stoker.store.flow import resolver, resolver_queue
from support.databases import execute_sql
from support.store_driver import FAILED, RETRIED, START_TIME, build_success

BACKLOG_SIZE = 3 * resolver_queue.BATCH_SIZE


def assert_unrelated_job_is_ready_after_one_round(app, driver):
    unrelated_job = app.job(lambda: None, name="unrelated", limit=Limit(1), queue="other")
    driver.clock.now += 1
    handle = unrelated_job.enqueue()

    driver.run_resolver_once()

    assert app.jobs.get(handle.id).state == "ready"
    [(remaining_item_count,)] = execute_sql(driver.url, "SELECT count(*) FROM stoker.resolver_queue")
    assert remaining_item_count > 0, "the backlog must take more than one round"
    app.jobs.cancel(handle.id)


def test_expired_job_is_cancelled_whether_retrying_ready_or_scheduled(app, driver, job):
    retrying = job.using(expires=3).enqueue()
    (claimed_job,) = driver.resolve_and_claim()
    ready = job.using(expires=3).enqueue()
    scheduled = job.using(expires=3, delay=99).enqueue()

    driver.run_resolver(advance_seconds=3)
    driver.finish_job(claimed_job, RETRIED)

    assert driver.resolve_states(retrying, ready, scheduled) == ["cancelled"] * 3
    assert {record.reason for record in app.jobs.list()} == {"it expired before it could start"}


def test_jobs_are_claimed_in_order_of_becoming_ready(app, driver, job):
    parent = job.enqueue()
    dependant = job.using(after=parent).enqueue()
    delayed = job.using(delay=10).enqueue()
    (parent_run,) = driver.resolve_and_claim()
    driver.clock.now += 1
    enqueued_before_parent_finished = job.enqueue()
    driver.clock.now += 1
    driver.finish_job(parent_run)
    driver.clock.now += 60  # `delayed` becomes due, but no claim promotes it yet.
    enqueued_after_delay = [job.enqueue(), *app.enqueue_many([job.bind()] * 2), job.using(batch="b").enqueue()]

    claimed_jobs = driver.resolve_and_claim()

    expected = [enqueued_before_parent_finished, dependant, delayed, *enqueued_after_delay]
    assert [claimed_job.id for claimed_job in claimed_jobs] == [handle.id for handle in expected]


@pytest.mark.parametrize("options", [{}, {"batch": "b"}], ids=["plain", "batch"])
def test_scheduled_for_is_first_due_time_in_every_run(app, driver, job, options):
    past_time = START_TIME - 500
    handles = [
        job.using(at=datetime.fromtimestamp(past_time, UTC), **options).enqueue(),
        job.using(**options).enqueue(),
    ]

    for outcome in (RETRIED, FAILED, SUCCEEDED):
        claimed_jobs = sorted(driver.resolve_and_claim(), key=lambda claimed_job: claimed_job.id)
        assert [claimed_job.scheduled_for for claimed_job in claimed_jobs] == [past_time, START_TIME]

        for claimed_job in claimed_jobs:
            driver.finish_job(claimed_job, outcome)
        driver.run_resolver(advance_seconds=100)
        if outcome is FAILED:
            app.jobs.apply_to_ids("retry", [handle.id for handle in handles])


def test_item_with_unknown_semaphore_is_resolved(url, driver, job):
    handle = job.using(key="k").enqueue()
    execute_sql(url, "UPDATE stoker.jobs SET waiting_semaphore = 'unknown'")
    execute_sql(url, "UPDATE stoker.resolver_queue SET semaphore = 'unknown'")

    assert driver.resolve_states(handle) == ["ready"]


def test_dependants_are_cancelled_and_restored_in_batches(app, driver, job):
    parent = job.enqueue()
    app.enqueue_many([job.using(after=parent).bind()] * BACKLOG_SIZE)
    (parent_run,) = driver.resolve_and_claim()

    driver.record_outcome(parent_run, FAILED)
    assert_unrelated_job_is_ready_after_one_round(app, driver)
    assert 0 < app.jobs.counts()["cancelled"] < BACKLOG_SIZE
    driver.run_resolver()
    assert app.jobs.counts()["cancelled"] == BACKLOG_SIZE + 1  # Includes the unrelated job.

    app.jobs.retry(parent.id)
    assert 1 < app.jobs.counts()["cancelled"] < BACKLOG_SIZE
    driver.finish_job(*driver.resolve_and_claim())
    assert app.jobs.counts()["ready"] == BACKLOG_SIZE


def test_backlog_of_new_dependants_does_not_delay_unrelated_job(app, driver, job):
    parent = job.enqueue()

    app.enqueue_many([job.using(after=parent).bind()] * BACKLOG_SIZE)

    assert_unrelated_job_is_ready_after_one_round(app, driver)


def test_dense_dependency_graph_is_resolved_in_batches(app, driver, job):
    parents = app.enqueue_many([job.bind()] * 80)
    app.enqueue_many([job.using(after=parents).bind()] * 80)

    driver.complete_and_claim(successes=[build_success(claimed_job) for claimed_job in driver.resolve_and_claim()])

    assert_unrelated_job_is_ready_after_one_round(app, driver)
    driver.run_resolver()
    assert app.jobs.counts()["ready"] == 80


def test_dependencies_of_deleted_job_are_removed_in_batches(app, url, driver, job):
    parents = app.enqueue_many([job.using(delay=100).bind()] * 12_000)
    child = job.using(after=parents).enqueue()

    app.jobs.apply_to_ids("delete", [child.id])
    assert execute_sql(url, "SELECT count(*) FROM stoker.job_dependencies") == [(2000,)]

    driver.run_resolver()
    assert execute_sql(url, "SELECT count(*) FROM stoker.job_dependencies") == [(0,)]


def test_changed_limit_is_applied_to_many_semaphores_in_batches(app, driver):
    job = app.job(lambda tenant: None, name="sync", limit=Limit(1, per="tenant"))
    app.enqueue_many(job.bind(index // 2) for index in range(BACKLOG_SIZE))
    driver.run_resolver()

    driver.capacities = {job.definition.semaphore_rules[0].get_id(app.name): Limit(2).capacity}
    resolver.request_availability_scan(driver.store, driver.capacities)

    assert_unrelated_job_is_ready_after_one_round(app, driver)
    driver.run_resolver()
    assert app.jobs.counts()["ready"] == BACKLOG_SIZE
