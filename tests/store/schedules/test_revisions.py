"""How deploys change the stored schedules."""

import pytest

from stoker import Every


@pytest.mark.parametrize("when", ["0 * * * *", Every(3600)])
def test_deploy_recomputes_next_run_only_if_expression_changed(driver, when):
    driver.deploy_schedule(when)

    driver.fire_schedules_at(30)
    driver.deploy_schedule(when)
    driver.deploy_schedule(when, overlap="allow")
    assert driver.get_next_run_minute() == 60

    driver.fire_schedules_at(50)
    driver.deploy_schedule(Every(1200))
    assert driver.fire_schedules_at(50.1) == []
    assert driver.get_next_run_minute() == 70

    driver.deploy_schedule("45 * * * *")
    assert driver.fire_schedules_at(51) == []
    assert driver.get_next_run_minute() == 105


def test_newest_live_revision_takes_precedence(driver):
    old_revision = driver.register_revision("0 * * * *")
    new_revision = driver.register_revision("30 * * * *")
    driver.register_revision(None)  # The newest revision is never live.

    driver.set_live_revisions(old_revision)
    driver.set_live_revisions(old_revision, new_revision)
    assert driver.get_next_run_minute() == 30

    # An old worker restarts during the deploy.
    driver.set_live_revisions(driver.register_revision("0 * * * *"), new_revision)
    assert driver.get_next_run_minute() == 30

    # The deploy is rolled back.
    driver.set_live_revisions(old_revision)
    assert driver.get_next_run_minute() == 60


def test_schedule_is_retired_when_no_live_revision_declares_it(app, driver):
    old_revision = driver.register_revision("0 * * * *")
    empty_revision = driver.register_revision(None)
    driver.set_live_revisions(old_revision)

    driver.set_live_revisions(old_revision, empty_revision)
    assert driver.get_next_run_minute() == 60

    driver.set_live_revisions(empty_revision)
    assert app.schedules.get("report").state == "retired"
    assert driver.fire_schedules_at(500) == []


def test_deploy_preserves_schedules_of_other_apps_and_those_added_at_run_time(app, driver):
    driver.deploy_schedule()
    driver.deploy_schedule("*/2 * * * *", app="other")
    app.schedules.add("tenant", app.job(lambda: None, name="report"), "*/3 * * * *")

    driver.deploy_schedule(None, app="third")
    driver.deploy_schedule(overlap="allow")

    assert driver.fire_schedules_at(3) == [3, 3]
    assert driver.fire_schedules_at(3, app="third") == []
    assert driver.fire_schedules_at(3, app="other") == [2]


def test_operator_overrides_survive_deploys_and_retirement_until_reset(app, driver):
    driver.deploy_schedule("0 * * * *")
    app.schedules.edit("report", when="20 * * * *", overlap="queue")
    app.schedules.pause("report", "month end")

    driver.deploy_schedule("10 * * * *", misfire="all")
    driver.deploy_schedule(None)
    driver.deploy_schedule("5 * * * *", misfire="skip")

    record = app.schedules.get("report")
    assert record.state == "paused"
    assert record.reason == "month end"
    assert record.misfire == "skip"
    assert sorted(record.overridden) == ["overlap", "paused", "when"]
    assert driver.fire_schedules_at(100) == []

    app.schedules.resume("report")
    assert driver.fire_schedules_at(101) == []
    assert driver.get_next_run_minute() == 140

    app.schedules.reset("report")
    assert app.schedules.get("report").overridden == []
    assert driver.get_next_run_minute() == 125
