"""Cancelling a running job."""

from pathlib import Path

from support.processes import has_exited
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_cancel_stops_job_in_every_execution_mode(project):
    shop = project.install_app(APPS_DIRECTORY / "cancellable_jobs.py")
    handles = [job.enqueue() for job in (shop.in_task, shop.in_thread, shop.in_process)]
    project.start_worker("--concurrency", 3, machine="b")
    project.wait_for_events("started", count=3)
    (spawn_event,) = project.wait_for_events("spawned")

    for handle in handles:
        assert shop.app.jobs.cancel(handle.id)

    assert [wait_until_finished(shop.app, handle).state for handle in handles] == ["cancelled"] * 3
    wait_until(lambda: has_exited(spawn_event.pid))
    wait_until(lambda: has_exited(spawn_event.child))


def test_cancel_terminates_only_subprocesses_of_cancelled_job(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "job_with_subprocess.py")
    sqlite_project.start_worker()
    shop.spawn_subprocess.enqueue(should_wait=False).result(60)
    handle = shop.spawn_subprocess.enqueue(should_wait=True)
    sqlite_project.wait_for_events("spawned", count=2)

    shop.app.jobs.cancel(handle.id)

    assert wait_until_finished(shop.app, handle).state == "cancelled"
    succeeded_job_event, cancelled_job_event = sqlite_project.read_events("spawned")
    assert not has_exited(succeeded_job_event.child)
    assert has_exited(cancelled_job_event.child)
