"""Adding, editing, pausing, triggering and removing schedules at run time."""

import pytest

from stoker import Every, NotFound, ScheduleError, WrongState


@pytest.fixture
def report(app, driver):
    """A job that has the schedule "tenant", added at minute 0 with a period of 10 minutes."""
    report = app.job(lambda tenant: None, name="report")
    app.schedules.add("tenant", report.bind(7), Every(600))
    return report


def test_adding_existing_schedule_updates_arguments_without_moving_next_run(app, driver, report):
    driver.fire_schedules_at(5)

    app.schedules.add("tenant", report.bind(8), Every(600))

    assert driver.get_next_run_minute("tenant") == 10
    assert app.schedules.get("tenant").args == {"tenant": 8}


def test_triggered_runs_of_paused_schedule_run_sequentially(app, driver, report):
    driver.fire_schedules_at(5)
    app.schedules.pause("tenant")

    job_ids = [app.schedules.trigger("tenant") for _ in range(2)]

    assert driver.run_all_jobs() == [[5], [5]]
    assert app.schedules.get("tenant").last_job == job_ids[1]


def test_edit_rejects_invalid_expression(app, report):
    with pytest.raises(ScheduleError, match="bad hour"):
        app.schedules.edit("tenant", when="0 25 * * *")


def test_removed_schedule_is_not_found(app, driver, report):
    app.schedules.pause("tenant")
    app.schedules.trigger("tenant")
    driver.run_all_jobs()

    app.schedules.remove("tenant")

    with pytest.raises(NotFound):
        app.schedules.get("tenant")


def test_declared_schedule_cannot_be_removed_or_overwritten(app, driver, report):
    driver.deploy_schedule()

    with pytest.raises(WrongState, match="declared in code"):
        app.schedules.remove("report")
    with pytest.raises(WrongState, match="declared in code"):
        app.schedules.add("report", report.bind(1), "@daily")


def test_declared_schedule_can_be_paused_before_first_worker_starts(app, driver):
    app.cron("* * * * *", name="report")(lambda: None)
    assert [record.state for record in app.schedules.list()] == ["active"]

    app.schedules.pause("report")
    driver.deploy_schedule()

    assert driver.fire_schedules_at(5) == []
