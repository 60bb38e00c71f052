"""A worker's crash is attributed only to a job that can have caused it."""

from pathlib import Path

from stoker.jobs.states import FAIL_AFTER_LOST_RUNS, ISOLATE_AFTER_LOST_RUNS
from support.alert_events import wait_for_alert
from support.store_driver import StoreDriver
from support.waiting import wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_job_that_kills_its_process_fails_without_using_attempts_of_concurrent_jobs(project):
    shop = project.install_app(APPS_DIRECTORY / "process_killer.py")
    concurrent_handles = shop.app.enqueue_many([shop.wait_and_use_channel.bind()] * 3)
    project.start_worker()
    project.wait_for_events("started", count=3)

    crashing_job = wait_until_finished(shop.app, shop.kill_process.enqueue())
    project.set_flag("finish")

    assert crashing_job.state == "failed"
    assert crashing_job.lost == 2
    assert crashing_job.attempt == 2
    assert str(crashing_job.errors[0]) == "ProcessCrashed: its process was killed by SIGKILL"
    for handle in concurrent_handles:
        concurrent_job = wait_until_finished(shop.app, handle)
        assert concurrent_job.state == "succeeded"
        assert concurrent_job.attempt == 1
    assert len(project.read_events("channel_call")) == 3
    assert '"kill_process" has failed permanently' in wait_for_alert(project, "job_failed").message


def test_job_that_kills_worker_from_child_process_eventually_fails(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "worker_killer.py")
    crashing_handle = shop.kill_worker.enqueue()
    concurrent_handle = shop.wait_for_finish.enqueue()

    sqlite_project.start_worker()
    crashing_job = wait_until_finished(shop.app, crashing_handle)
    sqlite_project.set_flag("finish")

    assert crashing_job.state == "failed"
    assert crashing_job.errors[0].type == "WorkerLost"
    assert 5 <= crashing_job.lost <= 8  # In its last three lost runs, it must have been the worker's only job.
    assert wait_until_finished(shop.app, concurrent_handle).state == "succeeded"


def test_long_job_succeeds_although_several_other_jobs_crash_its_worker(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "process_killer.py")
    long_handle = shop.wait_for_finish.enqueue()
    sqlite_project.start_worker()
    sqlite_project.wait_for_events("started")

    for _ in range(2):
        crashing_job = wait_until_finished(shop.app, shop.kill_process_without_retry.enqueue())
        assert crashing_job.errors[0].type == "ProcessCrashed"
    sqlite_project.set_flag("finish")

    long_job = wait_until_finished(shop.app, long_handle)
    assert long_job.state == "succeeded"
    assert long_job.attempt == 1
    assert long_job.errors == []
    assert long_job.lost == ISOLATE_AFTER_LOST_RUNS  # Once it runs in a child process, crashes of others do not count.


def test_job_never_fails_for_crashes_shared_with_other_jobs(app, url):
    driver = StoreDriver(app, url, start_time=None)

    @app.job
    def do_nothing(): ...

    handle = do_nothing.enqueue()

    for worker_id in range(1, 3 * FAIL_AFTER_LOST_RUNS):
        concurrent_handle = do_nothing.enqueue()
        driver.register_worker(worker_id)
        assert len(driver.claim_jobs(2, worker_id=worker_id)) == 2
        driver.revoke_lease(worker_id)
        driver.recover_jobs()
        app.jobs.cancel(concurrent_handle.id)

    job = app.jobs.get(handle.id)
    assert job.state == "ready"
    assert job.errors == []
