"""Cancelling, retrying and deleting jobs by id, by filter and by batch."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from stoker import NotFound, WrongState
from stoker.jobs.outcome import RELEASED
from stoker.store.jobs import bulk_actions
from stoker.store.reporting import job_search
from support.backend_marks import postgres_and_mysql
from support.databases import open_connection
from support.store_driver import FAILED
from support.waiting import wait_until


def test_running_job_is_cancelled_when_its_run_stops(app, driver):
    running_id, ready_id = driver.insert_jobs(2)
    (claimed_job,) = driver.claim_jobs(1)

    assert app.jobs.cancel(ready_id)
    assert app.jobs.cancel(running_id)

    assert not app.jobs.cancel(ready_id)
    assert driver.complete_and_claim().cancelling_ids == [running_id]
    driver.record_outcome(claimed_job, RELEASED)
    assert app.jobs.counts()["cancelled"] == 2


def test_cancelled_job_can_be_retried_only_after_its_run_stops(app, driver):
    running_id, ready_id = driver.insert_jobs(2)
    (first_run,) = driver.claim_jobs(1)
    app.jobs.cancel(ready_id)
    app.jobs.cancel(running_id)

    with pytest.raises(WrongState, match="running"):
        app.jobs.retry(running_id)
    driver.record_outcome(first_run, RELEASED)
    app.jobs.retry(running_id)

    (second_run,) = driver.claim_jobs(5)
    assert second_run.id == running_id
    assert second_run.attempt == 1
    assert second_run.claim_number == 3


def test_batch_larger_than_one_transaction_is_changed_as_a_whole(app, driver, job):
    app.enqueue_many([job.using(batch="import").bind()] * 2500)
    unbatched = job.using(delay=99).enqueue()
    succeeding_run, failing_run, unfinished_run = driver.resolve_and_claim(3)
    driver.finish_job(succeeding_run)
    driver.finish_job(failing_run, FAILED)

    batch = app.batches.get("import")
    assert batch.total == 2500
    assert batch.done == 2
    assert batch.progress == 2 / 2500
    assert batch.counts["running"] == 1

    assert app.batches.cancel("import") == 2498
    assert app.jobs.get(unfinished_run.id).stopping == "cancel"

    assert app.batches.retry("import") == 2498

    assert app.jobs.delete_many(batch="import") == 2499
    assert [record.id for record in app.jobs.list()] == [unbatched.id, unfinished_run.id]


def test_unknown_batch_is_not_found(app, job):
    job.using(batch="import").enqueue()

    with pytest.raises(NotFound):
        app.batches.get("other")


@postgres_and_mysql
def test_bulk_cancel_changes_unlocked_jobs_before_waiting_for_locked_job(app, url, job):
    app.enqueue_many(job.using(key=str(index)).bind() for index in range(5))

    with open_connection(url) as connection, ThreadPoolExecutor() as executor:
        assert job.using(key="2", tx=connection).enqueue().duplicate  # Locks the existing job's row.
        cancellation = executor.submit(app.jobs.cancel_many, name="work")
        wait_until(lambda: app.jobs.counts()["cancelled"] == 4)
        connection.commit()

        assert cancellation.result() == 5


@pytest.mark.parametrize(
    ("action", "new_state"),
    [(bulk_actions.cancel_jobs, "running"), (bulk_actions.delete_jobs, "succeeded")],
    ids=["cancel", "delete"],
)
def test_bulk_action_skips_job_that_no_longer_matches_filter(app, driver, job, action, new_state):
    handles = app.enqueue_many([job.bind()] * 2)
    matching_ids = job_search.find_job_ids(driver.connection, ("ready",), {}, 10).ids
    (claimed_job,) = driver.resolve_and_claim(1)
    if new_state == "succeeded":
        driver.finish_job(claimed_job)

    changed_count = bulk_actions.apply_to_ids(driver.store, action, matching_ids, ("ready",), {})

    assert changed_count == 1
    record = app.jobs.get(handles[0].id)
    assert record.state == new_state
    assert record.stopping is None
