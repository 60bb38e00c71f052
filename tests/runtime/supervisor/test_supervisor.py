"""The supervisor replaces, recycles and cleans up after its worker processes."""

from pathlib import Path

import psutil
import pytest

from stoker import Liveness
from support.alert_events import wait_for_alert
from support.processes import has_exited
from support.project import SHORT_LEASES
from support.rejected_writes import reject_writes
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_unresponsive_worker_is_replaced_after_alert(project):
    shop = project.install_app(APPS_DIRECTORY / "waiting_job.py", liveness=Liveness(alert_after=1, replace_after=4))
    handle = shop.wait_for_finish.enqueue()
    project.start_worker()
    (first_run,) = project.wait_for_events("started")

    psutil.Process(first_run.pid).suspend()
    project.wait_for_events("started", count=2)
    project.set_flag("finish")

    assert has_exited(first_run.pid)
    assert handle.result(60) != first_run.pid
    assert "has been silent" in wait_for_alert(project, "worker_silent").message


@pytest.mark.parametrize(("option", "limit"), [("--max-jobs", 2), ("--max-memory", 300)])
def test_worker_is_recycled_without_interrupting_its_long_job(sqlite_project, option, limit):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "memory_growth.py")
    long_handle = shop.wait_for_finish.enqueue()
    supervisor = sqlite_project.start_worker(option, limit, "--grace", 1)

    first_worker_pid = shop.allocate_memory.enqueue().result(60)
    sqlite_project.set_flag("stop_allocating")
    supervisor.wait_until_started(count=2)

    assert shop.allocate_memory.enqueue().result(60) != first_worker_pid

    sqlite_project.set_flag("finish")

    assert long_handle.result(60) == first_worker_pid
    wait_until(lambda: has_exited(first_worker_pid))
    assert not sqlite_project.read_events("stopping")
    assert supervisor.stop() == 0
    assert "ERROR" not in supervisor.log


def test_crashing_worker_is_restarted_with_exponential_backoff(sqlite_project):
    sqlite_project.install_app(APPS_DIRECTORY / "crashing_background_task.py")

    supervisor = sqlite_project.start_worker()

    wait_until(lambda: "exited with code 7; starting another in 800ms" in supervisor.log)
    assert "starting another in 400ms" in supervisor.log
    assert supervisor.stop() == 0


def test_all_descendants_exit_when_supervisor_is_killed(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "hanging_jobs_with_subprocesses.py")
    shop.in_thread.enqueue()
    shop.in_process.enqueue()
    supervisor = sqlite_project.start_worker("--processes", 2).wait_until_started(count=2)
    sqlite_project.wait_for_events("started", count=2)
    sqlite_project.set_flag("hang")
    sqlite_project.wait_for_events("hanging", count=2)
    processes = supervisor.list_process_tree()
    assert [process.name() for process in processes].count("sleep") == 2

    supervisor.kill()

    wait_until(lambda: all(has_exited(process.pid) for process in processes))


def test_exited_workers_jobs_are_recovered_although_one_outcome_is_rejected(postgres_project, proxy):
    project = postgres_project
    shop = project.install_app(APPS_DIRECTORY / "job_waiting_for_named_flag.py", liveness=SHORT_LEASES)
    handles = [shop.wait_for_named_flag.enqueue(flag) for flag in ("first", "second")]
    supervisor = project.start_worker(TEST_URL=proxy.url)
    project.wait_for_events("started", count=2)
    reject_writes(project.url, "INSERT ON stoker.history", condition="WHEN (new.claim_number = 1)")

    proxy.drop_connections()
    project.set_flag("first")
    wait_until(lambda: "starting another" in supervisor.log)
    project.set_flag("second")
    proxy.resume_forwarding()

    assert [wait_until_finished(shop.app, handle).result for handle in handles] == ["first", "second"]
    assert "was refused" in supervisor.log
