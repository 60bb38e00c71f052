"""`SystemExit` in a task that an async job creates, which asyncio propagates out of the event loop."""

from pathlib import Path

from support.waiting import wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_system_exit_in_subtask_fails_job_without_restarting_worker(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "system_exit_in_subtask.py")
    worker = sqlite_project.start_worker()

    job = wait_until_finished(shop.app, shop.exit_in_subtask.enqueue())

    assert job.errors[0].type == "SystemExit"
    assert worker.stop() == 0
    assert worker.log.count("worker started") == 1
