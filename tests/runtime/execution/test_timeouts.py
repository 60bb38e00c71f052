"""A job that exceeds its timeout is stopped, and is not retried while its code still runs."""

import asyncio
from pathlib import Path

from stoker import Liveness
from support.embedded_worker import run_worker
from support.processes import has_exited
from support.waiting import wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_timed_out_sync_job_is_killed_before_retry(project):
    shop = project.install_app(APPS_DIRECTORY / "uninterruptible_job.py")
    handles = [shop.hang.enqueue(mode) for mode in ("busy loop", "hold GIL", "sleep")]

    project.start_worker()
    jobs = [wait_until_finished(shop.app, handle) for handle in handles]

    for job in jobs:
        assert [str(error) for error in job.errors] == ["TimeoutError: it did not finish within 500ms"] * 2
    events = project.read_events()
    assert [event.survivors for event in events] == [[]] * 6
    assert all(has_exited(event.pid) for event in events)


def test_async_job_that_suppresses_cancellation_still_times_out(app):
    @app.job(timeout=0.2, retries=0)
    async def suppress_cancellation():
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            return "suppressed"

    with run_worker(app):
        job = wait_until_finished(app, suppress_cancellation.enqueue())

    assert job.errors[0].type == "TimeoutError"


def test_timed_out_thread_job_is_reported_as_stopping_until_it_returns(project):
    shop = project.install_app(APPS_DIRECTORY / "lingering_thread.py", liveness=Liveness(alert_after=1))
    handle = shop.outlive_timeout.enqueue()

    project.start_worker()
    project.wait_for_events("job_lingering")

    job = shop.app.jobs.get(handle.id)
    assert job.state == "running"
    assert job.stopping == "timeout"
    assert "stopping: timeout" in project.run_cli("jobs").stdout

    project.set_flag("finish")
    handle.result(60)

    event_names = [event.event for event in project.read_events()]
    assert event_names == ["started", "job_lingering", "returning", "rolled back", "started"]
    assert project.read_events("returning")[0].is_stopping
