"""What happens to running jobs when a worker receives a stop signal."""

import signal
from pathlib import Path
from typing import NamedTuple

import pytest

from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"
SHORT_JOB_NAMES = ["short_sync", "short_async", "short_process"]
LONG_JOB_NAMES = ["long_sync", "long_async", "long_process", "long_cooperative"]


class JobSummary(NamedTuple):
    state: str
    attempt: int
    lost: int
    errors: list


SUCCEEDED = JobSummary(state="succeeded", attempt=1, lost=0, errors=[])
RELEASED = JobSummary(state="ready", attempt=0, lost=0, errors=[])


def summarize_jobs(app):
    return {job.name: JobSummary(job.state, job.attempt, job.lost, job.errors) for job in app.jobs.list()}


def start_jobs(project, start_app, job_names, *, grace):
    """Return the app and its process, once each of `job_names` is running."""
    shop = project.install_app(APPS_DIRECTORY / "short_and_long_jobs.py")
    shop.app.enqueue_many(getattr(shop, name).bind() for name in job_names)
    process = start_app(project, grace=grace)
    project.wait_for_events("started", count=len(job_names))
    return shop.app, process


def test_shutdown_releases_only_jobs_that_outlast_grace_period(project, start_app):
    app, process = start_jobs(project, start_app, SHORT_JOB_NAMES + LONG_JOB_NAMES, grace=6)

    process.terminate()
    project.wait_for_events("stopping")
    project.set_flag("finish")
    wait_until(lambda: app.jobs.list(name="long_sync", state="ready"))
    progress_count_at_release = len(project.read_events("progress"))

    assert process.wait_for_exit() == 0
    assert summarize_jobs(app) == dict.fromkeys(SHORT_JOB_NAMES, SUCCEEDED) | dict.fromkeys(LONG_JOB_NAMES, RELEASED)
    assert len(project.read_events("progress")) == progress_count_at_release
    assert project.read_events("service_stopped")
    assert "No worker" in project.run_cli("status").stdout


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_signal_to_whole_process_tree_lets_running_jobs_finish(sqlite_project, start_app, signal_number):
    app, process = start_jobs(sqlite_project, start_app, SHORT_JOB_NAMES, grace=600)

    process.signal_process_tree(signal_number)
    sqlite_project.wait_for_events("stopping")
    sqlite_project.set_flag("finish")

    assert process.wait_for_exit() == 0
    assert summarize_jobs(app) == dict.fromkeys(SHORT_JOB_NAMES, SUCCEEDED)


def test_repeated_signal_skips_grace_period(sqlite_project, start_app):
    app, process = start_jobs(sqlite_project, start_app, LONG_JOB_NAMES, grace=600)

    def interrupt_unless_exited():
        if process.poll() is not None:
            return True
        process.send_signal(signal.SIGINT)
        return False

    wait_until(interrupt_unless_exited)

    assert summarize_jobs(app) == dict.fromkeys(LONG_JOB_NAMES, RELEASED)
    assert sqlite_project.read_events("service_stopped")


def test_run_killed_during_grace_period_does_not_count_as_lost(project, start_app):
    app, process = start_jobs(project, start_app, ["long_async"], grace=600)
    process.terminate()
    wait_until(lambda: "stopping" in project.run_cli("status").stdout)

    process.signal_process_tree(signal.SIGKILL)
    project.start_worker()
    project.wait_for_events("started", count=2)

    assert summarize_jobs(app) == {"long_async": JobSummary(state="running", attempt=1, lost=0, errors=[])}


def test_job_that_blocks_event_loop_does_not_prevent_exit(sqlite_project, start_app):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "event_loop_blocker.py")
    shop.block_event_loop.enqueue()
    process = start_app(sqlite_project, grace=3)
    sqlite_project.wait_for_events("started")

    exit_code = process.stop()

    assert exit_code == 0
    assert summarize_jobs(shop.app) == {"block_event_loop": RELEASED}
