"""The subprocesses that a job starts exit before the job can run again."""

from pathlib import Path

from stoker import Liveness
from support.databases import is_writable
from support.processes import has_exited
from support.project import SHORT_LEASES
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def suspend_outside_transaction(process, sqlite_url):
    """Suspend `process` while it does not hold the write lock of the database at `sqlite_url`."""
    process.suspend()
    while not is_writable(sqlite_url):
        process.resume()
        process.suspend()


def test_subprocesses_of_timed_out_job_exit_before_retry(sqlite_project, worker_command):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "timeouts_with_subprocesses.py")
    handles = [shop.in_task.enqueue(), shop.in_thread.enqueue()]

    sqlite_project.start_process(*worker_command)
    jobs = [wait_until_finished(shop.app, handle) for handle in handles]

    for job in jobs:
        assert job.state == "succeeded"
        assert job.attempt == 2
        assert job.lost == 0
    start_events = sqlite_project.read_events("started")
    assert [event.survivors for event in start_events] == [[]] * 4
    assert len({event.pid for event in start_events}) == 1


def test_subprocesses_exit_before_job_is_released_at_shutdown(sqlite_project, worker_command):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "shutdown_with_subprocesses.py")
    for job in (shop.in_task, shop.ignore_exit_code, shop.in_thread, shop.in_process):
        job.enqueue()
    worker = sqlite_project.start_process(*worker_command)
    child_pids_by_job_id = {event.job: event.child for event in sqlite_project.wait_for_events("spawned", count=4)}

    def check_released_jobs():
        released_jobs = shop.app.jobs.list(state="ready")
        for job in released_jobs:
            assert has_exited(child_pids_by_job_id[job.id])
            assert job.attempt == 0
        return len(released_jobs) == len(child_pids_by_job_id)

    worker.terminate()

    wait_until(check_released_jobs)
    assert worker.wait_for_exit() == 0


def test_subprocesses_exit_before_another_worker_recovers_job(postgres_project, proxy, worker_command, is_supervised):
    shop = postgres_project.install_app(
        APPS_DIRECTORY / "lost_lease_with_subprocesses.py",
        parameters={"is_supervised": is_supervised},
        liveness=SHORT_LEASES,
    )
    handle = shop.spawn_orphan.enqueue()
    postgres_project.start_process(*worker_command, TEST_URL=proxy.url)
    postgres_project.wait_for_events("waiting")

    proxy.drop_connections()
    postgres_project.start_worker(machine="b")
    handle.result(60)

    assert [event.survivors for event in postgres_project.read_events("started")] == [[], []]


def test_worker_with_suspended_supervisor_kills_descendants_outside_its_process_group(sqlite_project):
    liveness = Liveness(renew_every=0.3, lease=2, longest_lease=2)
    shop = sqlite_project.install_app(APPS_DIRECTORY / "descendant_in_new_session.py", liveness=liveness)
    shop.spawn_descendant.enqueue()
    supervisor = sqlite_project.start_worker()
    (spawn_event,) = sqlite_project.wait_for_events("spawned")

    suspend_outside_transaction(supervisor, f"{sqlite_project.url}-leases")

    wait_until(lambda: has_exited(spawn_event.pid))
    wait_until(lambda: has_exited(spawn_event.child), timeout=10)
