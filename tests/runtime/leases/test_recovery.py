"""Recovery of the jobs of a worker that has died."""

import signal
from pathlib import Path

import psutil
import pytest

from stoker import Liveness
from support.alert_events import wait_for_alert
from support.project import SHORT_LEASES
from support.waiting import wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"
LONG_LEASES = Liveness(renew_every=0.3, lease=600)  # Longer than the test's timeout.


@pytest.mark.parametrize("recovered_by", ["supervisor", "running_worker", "restarted_worker"])
def test_killed_workers_job_is_recovered_before_lease_expires(project, recovered_by):
    shop = project.install_app(APPS_DIRECTORY / "waiting_job.py", liveness=LONG_LEASES)
    handle = shop.wait_for_finish.enqueue()
    supervisor = project.start_worker()
    (first_run,) = project.wait_for_events("started")

    match recovered_by:
        case "supervisor":
            psutil.Process(first_run.pid).kill()
        case "running_worker":
            project.start_worker().wait_until_started()
            supervisor.signal_process_tree(signal.SIGKILL)
        case "restarted_worker":
            supervisor.signal_process_tree(signal.SIGKILL)
            project.start_worker()
    project.wait_for_events("started", count=2)
    project.set_flag("finish")

    job = wait_until_finished(shop.app, handle)
    assert job.state == "succeeded"
    assert job.attempt == 1
    assert job.lost == 1
    assert job.errors == []
    assert f"worker {first_run.pid} on" in wait_for_alert(project, "worker_lost").message


def test_killed_workers_job_reruns_on_another_machine_without_using_an_attempt(project):
    shop = project.install_app(APPS_DIRECTORY / "waiting_job.py", liveness=SHORT_LEASES)
    handle = shop.wait_for_finish.enqueue()
    first_worker = project.start_worker()
    project.wait_for_events("started")
    project.start_worker(machine="b").wait_until_started()

    first_worker.signal_process_tree(signal.SIGKILL)
    project.wait_for_events("started", count=2)
    project.set_flag("finish")
    handle.result(60)

    job = shop.app.jobs.get(handle.id)
    assert job.attempt == 1
    assert job.lost == 1
    assert job.errors == []


def test_workers_recycled_within_one_lease_still_recover_another_machines_job(project):
    shop = project.install_app(APPS_DIRECTORY / "waiting_job_with_frequent_schedule.py", liveness=SHORT_LEASES)
    shop.wait_for_finish.using(queue="long").enqueue()
    first_worker = project.start_worker("--queues", "long")
    project.wait_for_events("started")

    first_worker.signal_process_tree(signal.SIGKILL)
    project.start_worker("--max-jobs", 3, machine="b")

    project.wait_for_events("started", count=2)
