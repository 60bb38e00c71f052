"""Schedules that real workers fire."""

import json
from itertools import pairwise
from pathlib import Path

from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"


def wait_for_more_events(project, name, count):
    project.wait_for_events(name, count=len(project.read_events(name)) + count)


def read_tick_intervals(project, event_name):
    """Return the distinct intervals, in seconds, between consecutive recorded ticks."""
    tick_times = sorted(event.scheduled_for for event in project.read_events(event_name))
    return {round(later - earlier, 3) for earlier, later in pairwise(tick_times)}


def read_tick_versions(project):
    return [event.version for event in project.read_events("tick")]


def fetch_schedule(project):
    return json.loads(project.run_cli("schedules", "show", "record_tick", "--json").stdout)


def test_each_tick_runs_once_across_workers_without_history(project):
    project.install_app(APPS_DIRECTORY / "frequent_schedules.py")

    workers = [project.start_worker(machine=machine).wait_until_started() for machine in "abc"]
    wait_for_more_events(project, "cron_tick", count=4)
    exit_codes = [worker.stop() for worker in workers]
    project.run_cli("run", "shop", "--burst")

    assert exit_codes == [0, 0, 0]
    assert read_tick_intervals(project, "cron_tick") == {1}
    assert read_tick_intervals(project, "interval_tick") == {0.1}


def test_schedule_follows_deploys_and_operator_commands(project):
    source_path = APPS_DIRECTORY / "versioned_schedule.py"
    project.install_app(source_path, module_name="old", parameters={"version": "old"})
    project.install_app(source_path, module_name="new", parameters={"version": "new"})
    project.install_app(source_path, module_name="unscheduled", parameters={"version": None})

    # The newer revision stays in effect, even when a worker with the older one restarts.
    old_worker = project.start_worker(target="old")
    project.wait_for_events("tick")
    new_worker = project.start_worker(target="new").wait_until_started()
    old_worker.stop()
    old_worker = project.start_worker(target="old").wait_until_started()
    wait_for_more_events(project, "tick", count=3)
    versions = read_tick_versions(project)
    assert versions == sorted(versions, key=["old", "new"].index)
    assert versions[-1] == "new"

    # An operator's overrides survive a rollback, until they are reset.
    project.run_cli("schedules", "edit", "record_tick", "every 1h")
    project.run_cli("schedules", "pause", "record_tick", "--reason", "audit")
    new_worker.stop()
    wait_until(lambda: fetch_schedule(project)["args"] == {"version": "old"})
    assert "audit; differs from code: when, paused" in project.run_cli("schedules").stdout
    project.run_cli("schedules", "reset", "record_tick")
    wait_until(lambda: read_tick_versions(project)[-1] == "old")

    # A schedule that no live revision declares is retired, and an operator can add another for its job.
    project.start_worker(target="unscheduled").wait_until_started()
    old_worker.stop()
    wait_until(lambda: fetch_schedule(project)["state"] == "retired")
    project.run_cli("schedules", "remove", "record_tick")
    project.run_cli(
        "schedules", "add", "unscheduled", "extra", "record_tick", "* * * * * *", "version=added", "--overlap", "queue"
    )
    wait_until(lambda: read_tick_versions(project)[-1] == "added")


def test_overlap_replace_stops_previous_run_on_any_worker(project):
    project.install_app(APPS_DIRECTORY / "replacing_schedule.py")

    project.start_worker()
    project.start_worker(machine="b")
    project.wait_for_events("started", count=4)

    event_names = [event.event for event in project.read_events()]
    assert event_names[:7] == ["started", "stopped"] * 3 + ["started"]
