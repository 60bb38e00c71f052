"""How the outcomes of a schedule's runs affect the schedule and its queued runs."""

import pytest

from stoker.jobs.outcome import SUCCEEDED
from support.store_driver import FAILED


def test_cancelling_ready_run_unblocks_next_queued_run(app, driver):
    driver.deploy_schedule(overlap="queue")
    driver.fire_schedules_at(1)
    driver.fire_schedules_at(2)

    app.jobs.cancel(app.jobs.list(state="ready")[0].id)

    assert driver.run_all_jobs() == [[2]]


def test_consecutive_failures_disable_schedule_until_resume(app, driver):
    driver.deploy_schedule(disable_after=2)
    for minute, outcome in enumerate([FAILED, SUCCEEDED, FAILED], start=1):
        driver.fire_schedules_at(minute)
        driver.run_all_jobs(outcome)
    record = app.schedules.get("report")
    assert record.state == "active"
    assert record.failures == 1
    assert record.last_state == "failed"
    assert record.last_error == "ValueError: no"

    driver.fire_schedules_at(4)
    driver.run_all_jobs(FAILED)
    driver.deploy_schedule(disable_after=2, jitter=0.001)  # A deploy must not enable the schedule.
    assert app.schedules.get("report").state == "disabled"
    assert driver.fire_schedules_at(9) == []
    assert driver.deliver_alerts() == ["job_failed", "schedule_disabled"]

    app.schedules.resume("report")
    assert app.schedules.get("report").failures == 0
    assert driver.fire_schedules_at(10.1) == [10]


@pytest.mark.parametrize("state", ["paused", "disabled", "retired"])
def test_inactive_schedule_cancels_its_queued_runs(app, driver, state):
    driver.deploy_schedule(misfire="all", disable_after=1)
    driver.fire_schedules_at(5)
    claimed_jobs = driver.claim_jobs()

    if state == "paused":
        app.schedules.pause("report")
    elif state == "retired":
        driver.deploy_schedule(None)
    driver.record_outcomes(claimed_jobs, FAILED if state == "disabled" else SUCCEEDED)

    assert driver.run_all_jobs() == []
    assert app.jobs.counts()["cancelled"] == 4


def test_expect_success_within_alerts_even_if_schedule_is_paused(app, driver):
    driver.deploy_schedule("*/10 * * * *", expect_success_within=900)
    driver.fire_schedules_at(10)
    driver.run_all_jobs()
    app.schedules.pause("report")

    assert driver.fire_schedules_at(24) == []
    assert driver.deliver_alerts() == []

    assert driver.fire_schedules_at(26) == []
    assert driver.deliver_alerts() == ["schedule_overdue"]
