"""Recording the outcome of a run, and rejecting the writes of a run that no longer holds its job."""

import pytest

from stoker.jobs.failure import Failure
from stoker.jobs.outcome import RELEASED, Outcome
from support.store_driver import build_success

FAILED_WITH_TRACEBACK = Outcome("failed", "failed", failure=Failure("ValueError", "no", "trace"))


def test_success_moves_job_to_history(app, driver):
    (job_id,) = driver.insert_jobs()

    response = driver.complete_jobs(driver.claim_jobs(1))

    assert response.completed_count == 1
    record = app.jobs.get(job_id)
    assert record.state == "succeeded"
    assert record.result == job_id
    assert record.args == {"n": 0}
    assert record.seconds == 0.5
    empty_states = ("scheduled", "blocked", "ready", "running", "failed", "cancelled")
    assert app.jobs.counts() == dict.fromkeys(empty_states, 0) | {"succeeded": 1}


def test_every_write_of_stale_run_is_rejected(app, driver):
    (job_id,) = driver.insert_jobs()
    (stale_run,) = driver.claim_jobs(1)
    driver.record_outcome(stale_run, RELEASED)

    def assert_writes_are_rejected():
        assert driver.complete_jobs([stale_run]).completed_count == 0
        assert driver.record_outcome(stale_run, FAILED_WITH_TRACEBACK).stale == {(job_id, stale_run.fencing_token)}
        assert not driver.save_checkpoint(stale_run, "1")

    assert_writes_are_rejected()  # The job is ready.
    driver.claim_jobs(1)
    assert_writes_are_rejected()  # Another run holds the job.

    record = app.jobs.get(job_id)
    assert record.state == "running"
    assert record.errors == []


@pytest.mark.parametrize("is_stale_first", [True, False])
def test_valid_success_is_recorded_in_same_batch_as_stale_success(app, driver, job, is_stale_first):
    handle = job.enqueue()
    (stale_run,) = driver.resolve_and_claim()
    driver.finish_job(stale_run, RELEASED)
    (valid_run,) = driver.resolve_and_claim()
    successes = [build_success(valid_run, result_json='"valid"'), build_success(stale_run, result_json='"stale"')]
    if is_stale_first:
        successes.reverse()

    response = driver.complete_and_claim(successes=successes)

    assert response.completed_count == 1
    assert app.jobs.get(handle.id).result == "valid"


def test_recording_outcomes_is_idempotent(app, driver):
    driver.insert_jobs(3)
    first, second, third = driver.claim_jobs(3)

    assert driver.complete_jobs([first]).completed_count == 1
    assert driver.complete_jobs([second, first]).completed_count == 1
    driver.record_outcome(third, FAILED_WITH_TRACEBACK)
    driver.record_outcome(third, FAILED_WITH_TRACEBACK)

    assert [len(record.errors) for record in app.jobs.list()] == [1, 0, 0]
