"""The retry of a timed-out async job waits for the threads and executor calls that the job started."""

from pathlib import Path

from stoker import Liveness
from support.processes import has_exited
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def wait_until_stopping_or_finished(app, handle):
    def is_stopping_or_finished():
        job = app.jobs.get(handle.id)
        return job.stopping or job.finished_at

    wait_until(is_stopping_or_finished)


def test_retry_waits_for_asyncio_to_thread_call(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "timeout_in_to_thread.py")
    handle = shop.offload_work.enqueue()
    sqlite_project.start_worker()
    wait_until(lambda: shop.app.jobs.get(handle.id).stopping)

    sqlite_project.set_flag("finish")
    handle.result(60)

    assert [event.event for event in sqlite_project.read_events()] == ["started", "finished", "started"]


def test_retry_waits_for_anyio_call_but_not_for_its_shared_thread(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "timeout_in_anyio_thread.py")
    handle = shop.offload_work.enqueue()
    sqlite_project.start_worker()
    wait_until(lambda: shop.app.jobs.get(handle.id).stopping)
    other_handle = shop.keep_pool_busy.enqueue()
    wait_until(lambda: shop.app.jobs.get(other_handle.id).state == "running")

    sqlite_project.set_flag("finish")
    handle.result(60)

    events = sqlite_project.read_events()
    assert [event.event for event in events] == ["started", "finished", "started"]
    assert len({event.pid for event in events}) == 1


def test_retry_waits_for_work_offloaded_to_thread_or_executor(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "timeout_with_offloaded_work.py")
    handles = [shop.offload_work.enqueue(use_executor=True), shop.offload_work.enqueue(use_executor=False)]
    sqlite_project.start_worker()
    for handle in handles:
        wait_until_stopping_or_finished(shop.app, handle)

    sqlite_project.set_flag("finish")

    for handle in handles:
        handle.result(60)
        event_names = [event.event for event in sqlite_project.read_events() if event.job == handle.id]
        assert event_names == ["started", "finished", "started"]


def test_endless_thread_does_not_block_retry_indefinitely(sqlite_project, worker_command, is_supervised):
    liveness = Liveness(renew_every=0.3, lease=2, alert_after=1)
    shop = sqlite_project.install_app(APPS_DIRECTORY / "timeout_with_endless_thread.py", liveness=liveness)
    handle = shop.start_thread.enqueue()

    worker = sqlite_project.start_process(*worker_command)
    job = wait_until_finished(shop.app, handle)

    assert job.state == "succeeded"
    assert job.lost == 0
    assert [error.type for error in job.errors] == ["TimeoutError"]
    if is_supervised:
        assert has_exited(sqlite_project.read_events("started")[0].pid)
    else:
        assert "no longer waits for a thread" in worker.log
