"""Turning due ticks into jobs: timing, misfire and overlap policies, and broken schedules."""

from datetime import UTC, datetime, timedelta

import pytest

from stoker import Every
from stoker.client.registration import build_schedule_spec
from stoker.jobs.outcome import Outcome
from stoker.store.schedules import firing, repository
from support.databases import execute_sql
from support.store_driver import FAILED

MINUTES_PER_YEAR = 365 * 24 * 60
RETRIED_AFTER_LONG_DELAY = Outcome("failed", "scheduled", 10**6, failure=FAILED.failure)


def test_tick_fires_once_when_due(driver):
    driver.deploy_schedule()

    assert driver.fire_schedules_at(0.99) == []
    assert driver.fire_schedules_at(1) == [1]
    assert driver.fire_schedules_at(1) == []
    assert driver.get_next_run_minute() == 2


def test_schedule_fires_once_in_repeated_daylight_saving_hour(driver):
    midnight_minute = (datetime(2030, 10, 27, tzinfo=UTC).timestamp() - driver.clock.now) / 60
    driver.fire_schedules_at(midnight_minute - 60)
    driver.deploy_schedule("30 2 * * *", tz="Europe/Berlin", overlap="allow")

    ticks = []
    for offset_minutes in range(0, 180, 10):
        ticks += driver.fire_schedules_at(midnight_minute + offset_minutes)

    assert ticks == [midnight_minute + 30]


def test_schedule_fires_only_between_start_and_end(app, driver):
    now = datetime.fromtimestamp(driver.clock.now, UTC)
    driver.deploy_schedule(start=now + timedelta(minutes=5), end=now + timedelta(minutes=6), overlap="allow")

    assert [driver.fire_schedules_at(minute) for minute in (4, 5, 6, 7)] == [[], [5], [6], []]
    assert app.schedules.get("report").state == "ended"


def test_jitter_delays_each_run_without_changing_or_skipping_its_tick(app, driver):
    start_time = driver.clock.now
    driver.deploy_schedule(jitter=3600, overlap="allow", misfire="skip")

    delays = []
    for minute in range(1, 21):
        next_run_minute = (app.schedules.get("report").next_run_at.timestamp() - start_time) / 60
        delays.append(next_run_minute - minute)
        assert driver.fire_schedules_at(next_run_minute + 1e-6) == [minute]

    assert 0 <= min(delays) < max(delays) < 1


@pytest.mark.parametrize(
    ("misfire", "overlap", "expected_ticks_by_claim", "expected_skips"),
    [
        ("latest", "skip", [[50]], [("missed", 10, 4)]),
        ("skip", "skip", [], [("missed", 10, 5)]),
        ("all", "skip", [[10], [20], [30], [40], [50]], []),
        ("all", "allow", [[10], [20], [30], [40], [50]], []),
        ("all", "replace", [[10], [20], [30], [40], [50]], []),
    ],
)
def test_misfire_policy_applies_after_outage(driver, misfire, overlap, expected_ticks_by_claim, expected_skips):
    driver.deploy_schedule("*/10 * * * *", misfire=misfire, overlap=overlap)

    driver.fire_schedules_at(55)

    assert driver.run_all_jobs() == expected_ticks_by_claim
    assert driver.list_skips() == expected_skips
    assert driver.get_next_run_minute() == 60
    assert driver.fire_schedules_at(60.5) == [60]


def test_catch_up_fires_at_most_100_ticks(driver):
    driver.deploy_schedule("* * * * * *", misfire="all")

    ticks = driver.fire_schedules_at(MINUTES_PER_YEAR)

    assert len(ticks) == 100
    assert ticks[-1] == MINUTES_PER_YEAR
    assert [tick_count for _, _, tick_count in driver.list_skips()] == [MINUTES_PER_YEAR * 60 - 100]


def test_catch_up_fires_all_schedules_in_batches_starting_with_least_overdue(app, driver, job):
    named_specs = [
        (f"tenant-{index}", build_schedule_spec(job.bind(index), "* * * * *", {}, app.name)) for index in range(1200)
    ]
    now = driver.clock.now
    with driver.connection.transaction() as transaction:
        repository.create_schedules(transaction, app.name, named_specs, in_code=False, now=now)
    driver.clock.now += 72 * 3600
    app.schedules.add("heartbeat", job, Every(1))
    driver.clock.now += 1

    results = [firing.fire_due_schedules(driver.store, app.name)]
    while results[-1].schedule_count:
        results.append(firing.fire_due_schedules(driver.store, app.name))

    assert results[0].jobs[0].schedule_name == "heartbeat"
    assert len(results) > 2
    assert sum(len(result.jobs) for result in results) == 1201
    assert app.schedules.skips("tenant-7")[0].ticks == 72 * 60 - 1


@pytest.mark.parametrize("corrupt_value_sql", ["'nonsense'", "replace(declared, 'Asia/Tokyo', 'Mars/Olympus')"])
def test_broken_schedule_does_not_block_other_schedules(app, url, driver, corrupt_value_sql):
    job = app.job(lambda: None, name="report")
    for name in ("broken", "valid"):
        app.schedules.add(name, job, "* * * * *", tz="Asia/Tokyo", overlap="allow")
    execute_sql(url, f"UPDATE stoker.schedules SET declared = {corrupt_value_sql} WHERE name = 'broken'")

    assert [driver.fire_schedules_at(minute) for minute in (1, 2, 3)] == [[1], [2], [3]]

    broken, valid = app.schedules.list()
    assert broken.state == "broken"
    assert broken.reason
    assert valid.state == "active"
    assert not valid.reason
    assert driver.deliver_alerts() == ["schedule_broken"]
    app.schedules.remove("broken")  # Removal must not need to decode the schedule.


@pytest.mark.parametrize(
    ("overlap", "expected_stopping", "expected_ticks_by_claim", "expected_skips"),
    [
        ("skip", None, [], [("overlap", 2, 1), ("overlap", 3, 1)]),
        ("queue", None, [[2], [3]], []),
        ("replace", "cancel", [[3]], []),
    ],
)
def test_overlap_policy_applies_while_previous_run_is_running(
    app, driver, overlap, expected_stopping, expected_ticks_by_claim, expected_skips
):
    driver.deploy_schedule(overlap=overlap)
    driver.fire_schedules_at(1)
    (first_run,) = driver.claim_jobs()

    driver.fire_schedules_at(2)
    driver.fire_schedules_at(3)
    assert driver.claim_jobs() == []
    assert app.jobs.get(first_run.id).stopping == expected_stopping

    driver.record_outcomes([first_run])
    assert driver.run_all_jobs() == expected_ticks_by_claim
    assert driver.list_skips() == expected_skips


def test_overlap_allow_makes_runs_concurrent(driver):
    driver.deploy_schedule(overlap="allow")

    driver.fire_schedules_at(1)
    driver.fire_schedules_at(2)

    assert driver.run_all_jobs() == [[1, 2]]


def test_ticks_skipped_for_ready_or_retrying_run_alert_after_ten(driver):
    driver.deploy_schedule()
    assert driver.fire_schedules_at(1) == [1]

    assert driver.fire_schedules_at(2) == []
    driver.record_outcomes(driver.claim_jobs(), RETRIED_AFTER_LONG_DELAY)
    for minute in range(3, 11):
        assert driver.fire_schedules_at(minute) == []
    assert driver.deliver_alerts() == []

    driver.fire_schedules_at(11)
    assert driver.deliver_alerts() == ["schedule_skipping"]
