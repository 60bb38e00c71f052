"""The pool of child processes that runs jobs with `run_in="process"`."""

from pathlib import Path

import pytest

from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


@pytest.mark.parametrize(
    "command", [("stoker", "run", "shop"), ("python", "shop.py")], ids=["supervised", "unsupervised"]
)
def test_child_is_reused_with_its_services_after_sibling_crashes(project, command):
    shop = project.install_app(APPS_DIRECTORY / "child_process_services.py")
    worker = project.start_process(*command)
    first_handle = shop.predict_sync.enqueue()
    progress = wait_until(lambda: shop.app.jobs.get(first_handle.id).progress)
    assert progress.done == 1
    assert progress.total == 2

    crashed_job = wait_until_finished(shop.app, shop.predict_sync.enqueue(should_crash=True))
    assert str(crashed_job.errors[0]).endswith("killed by SIGSEGV")

    project.set_flag("finish")
    child_pid, job_id, session = first_handle.result(60)
    assert job_id == first_handle.id
    assert session == "session with model"

    second_handle = shop.predict_async.enqueue()
    assert second_handle.result(60) == (child_pid, second_handle.id, session)

    assert worker.stop() == 0
    child_event_names = [event.event for event in project.read_events() if event.pid == child_pid]
    assert child_event_names == ["model started", "model stopped"]


def test_script_without_main_guard_is_not_rerun_in_child(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "script_without_main_guard.py")

    process = sqlite_project.start_process("python", "shop.py")

    assert process.wait_for_exit() == 0
    assert "if __name__" in process.log
    assert [job.state for job in shop.app.jobs.list()] == ["failed"]
