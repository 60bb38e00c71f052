"""How services and background tasks affect the start and the exit of a worker's process."""

from pathlib import Path

import pytest

APPS_DIRECTORY = Path(__file__).parent / "apps"


def list_stopped_services(project):
    return [event.name for event in project.read_events("stopped")]


def test_failed_start_stops_started_services_in_reverse_order(sqlite_project, start_app):
    sqlite_project.install_app(APPS_DIRECTORY / "failing_service.py")

    process = start_app(sqlite_project, grace=25)

    assert process.wait_for_exit() == 1
    assert list_stopped_services(sqlite_project) == ["second", "first"]
    assert "no broker" in process.log
    assert 'service "third"' in process.log


@pytest.mark.parametrize("hook_type", ["sync", "async"])
def test_hanging_stop_hook_does_not_prevent_other_services_from_stopping(sqlite_project, start_app, hook_type):
    sqlite_project.install_app(APPS_DIRECTORY / "hanging_service.py", parameters={"hook_type": hook_type})
    process = start_app(sqlite_project, grace=3)
    sqlite_project.wait_for_events("started")

    exit_code = process.stop()

    assert exit_code == 0
    assert list_stopped_services(sqlite_project) == ["second", "first"]
    assert 'service "third" did not stop' in process.log


def test_signal_interrupts_slow_start(sqlite_project, start_app):
    sqlite_project.install_app(APPS_DIRECTORY / "slow_service.py")
    process = start_app(sqlite_project, grace=600)
    sqlite_project.wait_for_events("starting")

    exit_code = process.stop()

    assert exit_code == 0
    assert list_stopped_services(sqlite_project) == ["second", "first"]


def test_failed_critical_task_exits_process_with_error(sqlite_project, start_app):
    sqlite_project.install_app(APPS_DIRECTORY / "failing_critical_task.py")

    process = start_app(sqlite_project, grace=25)

    assert process.wait_for_exit() == 1
    assert "feed disconnected" in process.log
    assert list_stopped_services(sqlite_project) == ["second", "first"]


def test_burst_of_app_without_jobs_exits_without_creating_database(sqlite_project):
    sqlite_project.install_app(APPS_DIRECTORY / "periodic_task_only.py")

    sqlite_project.run_cli("run", "shop", "--burst")

    assert not (sqlite_project.directory / "jobs.db").exists()
