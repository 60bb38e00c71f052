"""A worker that cannot renew its lease stops its jobs, so that no job runs in two workers at once."""

import signal
from pathlib import Path

import psutil
import pytest

from support.databases import is_sqlite, is_writable
from support.processes import has_exited
from support.project import SHORT_LEASES
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def freeze_outside_write(project, worker):
    """Stop `worker`'s processes. Retry if one is inside an SQLite write, as it would keep the file locked."""
    while True:
        worker.signal_process_tree(signal.SIGSTOP)
        wait_until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in worker.list_process_tree()))
        if not is_sqlite(project.url):
            return
        if is_writable(project.url) and is_writable(f"{project.url}-leases"):
            return
        worker.signal_process_tree(signal.SIGCONT)


def freeze_supervisor_outside_write(sqlite_project, supervisor):
    """Stop only `supervisor`. Retry if it is writing to the lease file, as it would keep the file locked."""
    while True:
        supervisor.suspend()
        if is_writable(f"{sqlite_project.url}-leases"):
            return
        supervisor.resume()


def count_progressing_jobs(project, *, excluded_pids=()):
    return len({event.job_id for event in project.read_events("progress") if event.pid not in excluded_pids})


@pytest.mark.parametrize(
    "command", [("stoker", "run", "shop"), ("python", "shop.py")], ids=["supervised", "unsupervised"]
)
def test_worker_frozen_past_its_lease_rejoins_without_recording_stale_outcomes(project, command):
    shop = project.install_app(APPS_DIRECTORY / "jobs_for_frozen_worker.py", liveness=SHORT_LEASES)
    finishing_handle = shop.wait_for_finish.enqueue()
    endless_handle = shop.run_until_cancelled.enqueue()
    frozen_worker = project.start_process(*command)
    stale_pid = project.wait_for_events("started", count=2)[0].pid

    def is_stale_worker_fenced():
        if has_exited(stale_pid):
            return True
        return bool(project.read_events("stopped")) and "not recorded" in frozen_worker.log

    freeze_outside_write(project, frozen_worker)
    other_worker = project.start_worker("--grace", 2, machine="b")
    current_pid = project.wait_for_events("started", count=4)[-1].pid
    project.set_flag(f"finish {stale_pid}")
    frozen_worker.signal_process_tree(signal.SIGCONT)
    wait_until(is_stale_worker_fenced)
    project.set_flag(f"finish {current_pid}")

    assert finishing_handle.result(60) == current_pid
    assert shop.app.jobs.get(endless_handle.id).errors == []

    other_worker.stop()

    shop.get_supervisor_pid.enqueue().result(60)


@pytest.mark.parametrize("fault", ["drop", "blackhole"])
@pytest.mark.parametrize("job_names", [["in_task", "in_process"], ["in_thread"]], ids=["stoppable", "thread"])
def test_partitioned_worker_stops_each_job_before_another_worker_starts_it(postgres_project, proxy, job_names, fault):
    project = postgres_project
    shop = project.install_app(APPS_DIRECTORY / "progress_recording_jobs.py", liveness=SHORT_LEASES)
    handles = [getattr(shop, name).enqueue() for name in job_names]
    partitioned_worker = project.start_worker(TEST_URL=proxy.url)
    wait_until(lambda: count_progressing_jobs(project) == len(handles))
    first_run_pids = {event.pid for event in project.read_events("progress")}
    other_worker = project.start_worker(machine="b").wait_until_started()

    if fault == "drop":
        proxy.drop_connections()
    else:
        proxy.blackhole_connections(include_new=True)
    wait_until(lambda: count_progressing_jobs(project, excluded_pids=first_run_pids) == len(handles))
    proxy.resume_forwarding()
    # The partitioned worker reports that it stopped the runs itself, so that they no longer count as lost.
    wait_until(lambda: all(shop.app.jobs.get(handle.id).lost == 0 for handle in handles))
    project.set_flag("finish")

    for handle in handles:
        assert wait_until_finished(shop.app, handle).attempt == 1
        job_events = [event for event in project.read_events("progress") if event.job_id == handle.id]
        run_numbers = [1 if event.pid in first_run_pids else 2 for event in job_events]
        assert run_numbers == sorted(run_numbers)

    other_worker.stop()

    assert shop.get_supervisor_pid.enqueue().result(60) == partitioned_worker.pid


def test_worker_with_frozen_supervisor_exits_before_its_job_starts_elsewhere(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "waiting_job.py", liveness=SHORT_LEASES)
    shop.wait_for_finish.enqueue()
    supervisor = sqlite_project.start_worker()
    (first_run,) = sqlite_project.wait_for_events("started")
    sqlite_project.start_worker(machine="b").wait_until_started()

    freeze_supervisor_outside_write(sqlite_project, supervisor)
    sqlite_project.wait_for_events("started", count=2)

    assert has_exited(first_run.pid)
