"""Jobs that wait for prerequisites through `after`."""

from contextlib import closing

import pytest

from stoker import JobFailed
from stoker.store.jobs import bulk_actions
from support.backend_marks import postgres_and_mysql
from support.databases import open_connection
from support.store_driver import FAILED

MISSING_PREREQUISITE_TIMEOUT_SECONDS = 300


def test_failure_cancels_descendants_until_prerequisite_is_retried(app, driver, job):
    parent = job.enqueue()
    other_parent = job.enqueue()
    child = job.using(after=[parent, other_parent]).enqueue()
    grandchild = job.using(after=child).enqueue()
    cleanup = job.using(after=parent, run_anyway=True).enqueue()
    parent_run, other_parent_run = driver.resolve_and_claim()
    driver.finish_job(other_parent_run)

    driver.finish_job(parent_run, FAILED)
    assert driver.resolve_states(child, grandchild, cleanup) == ["cancelled", "cancelled", "ready"]
    with pytest.raises(JobFailed, match=f'its prerequisite, job {parent.id} "work" failed'):
        child.result(0)

    app.jobs.retry(parent.id)
    assert driver.resolve_states(parent, child, grandchild) == ["ready", "blocked", "blocked"]

    for _generation in range(3):
        for claimed_job in driver.resolve_and_claim():
            driver.finish_job(claimed_job)
    assert app.jobs.counts()["succeeded"] == 5


@postgres_and_mysql
def test_dependant_is_ready_if_prerequisite_finishes_during_or_before_its_enqueue(url, driver, job):
    parent = job.enqueue()

    with open_connection(url) as connection:
        concurrent_child = job.using(after=parent, tx=connection).enqueue()
        driver.finish_job(*driver.resolve_and_claim())
        connection.commit()
    later_child = job.using(after=parent.id).enqueue()

    assert driver.resolve_states(concurrent_child, later_child) == ["ready", "ready"]


@postgres_and_mysql
def test_dependant_of_uncommitted_job_is_blocked_until_timeout(app, url, driver, job):
    with open_connection(url) as connection:
        uncommitted = job.using(tx=connection).enqueue()
        child = job.using(after=uncommitted).enqueue()
        assert driver.resolve_states(child) == ["blocked"]
        connection.rollback()

    driver.run_resolver(advance_seconds=MISSING_PREREQUISITE_TIMEOUT_SECONDS + 1)

    assert app.jobs.get(child.id).reason.endswith("does not exist")


def test_dependant_of_rolled_back_job_is_cancelled(url, driver, job):
    """If the dependant reused the id of the rolled-back job, it would wait for itself."""
    with open_connection(url) as connection:
        rolled_back = job.using(tx=connection).enqueue()
    child = job.using(after=rolled_back).enqueue()

    driver.run_resolver(advance_seconds=MISSING_PREREQUISITE_TIMEOUT_SECONDS + 1)

    assert driver.resolve_states(child) == ["cancelled"]


@postgres_and_mysql
def test_retry_concurrent_with_cancellation_of_dependants_loses_no_dependant(app, driver, job):
    parent = job.enqueue()
    child = job.using(after=parent).enqueue()
    driver.run_resolver()
    app.jobs.cancel(parent.id)

    with closing(driver.store.backend.connect(30)) as connection, connection.transaction() as transaction:
        bulk_actions.retry_jobs(transaction, [parent.id])
        driver.run_resolver()
    driver.run_resolver(advance_seconds=1)
    driver.finish_job(*driver.resolve_and_claim())

    assert driver.resolve_states(child) == ["ready"]
