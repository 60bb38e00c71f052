"""Workers and supervisors whose log writes block."""

from pathlib import Path

import psutil
import pytest

from stoker import Liveness
from support.alert_events import wait_for_alert
from support.ports import find_free_port
from support.processes import has_exited
from support.project import SHORT_LEASES
from support.waiting import wait_until, wait_until_finished
from support.web import fetch_response, fetch_status

APPS_DIRECTORY = Path(__file__).parent / "apps"
SUPERVISED_COMMAND = ("stoker", "run", "shop", "--grace", 2)
UNSUPERVISED_COMMAND = ("python", "shop.py")


@pytest.fixture(params=[SUPERVISED_COMMAND, UNSUPERVISED_COMMAND], ids=["supervised", "unsupervised"])
def command(request):
    return request.param


def start_with_unread_pipe(project, *command, **environment):
    return project.start_process("python", APPS_DIRECTORY / "exec_with_unread_pipe.py", *command, **environment)


def test_full_pipe_does_not_prevent_fencing(postgres_project, proxy, command):
    shop = postgres_project.install_app(APPS_DIRECTORY / "full_log_pipe.py", liveness=SHORT_LEASES)
    handle = shop.block_log.enqueue()
    start_with_unread_pipe(postgres_project, *command, TEST_URL=proxy.url)
    postgres_project.wait_for_events("blocked")

    proxy.drop_connections()
    postgres_project.start_worker(machine="b", TEST_SKIP_BLOCKING="1")
    handle.result(60)

    first_run_last_active_at = postgres_project.read_events("progress")[-1].time
    second_run_started_at = postgres_project.read_events("started")[1].time
    assert first_run_last_active_at < second_run_started_at


def test_full_pipe_does_not_prevent_shutdown(sqlite_project, command):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "full_log_pipe.py")
    handle = shop.block_log.enqueue()
    worker = start_with_unread_pipe(sqlite_project, *command)
    sqlite_project.wait_for_events("blocked")

    exit_code = worker.stop()

    assert exit_code == 0
    job = shop.app.jobs.get(handle.id)
    assert job.state == "ready"
    assert job.attempt == 0
    assert job.lost == 0


def test_supervisor_replaces_workers_while_its_log_is_blocked(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "full_log_pipe.py")
    shop.block_log.enqueue()
    start_with_unread_pipe(sqlite_project, *SUPERVISED_COMMAND)
    sqlite_project.wait_for_events("blocked")

    for worker_count in (1, 2):
        worker_pid = sqlite_project.wait_for_events("worker_started", count=worker_count)[-1].pid
        psutil.Process(worker_pid).kill()

    replacement_pid = sqlite_project.wait_for_events("worker_started", count=3)[-1].pid
    assert not has_exited(replacement_pid)


def test_liveness_probe_fails_when_job_is_blocked_on_log(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "full_log_pipe.py", liveness=Liveness(wedged_after=1))
    port = find_free_port()
    start_with_unread_pipe(sqlite_project, *SUPERVISED_COMMAND, "--probes", port, "--log-level", "warning")
    wait_until(lambda: fetch_status(port, "/readyz") == 200)

    shop.log_to_full_pipe.enqueue()

    wait_until(lambda: "the log: a write has been blocked" in fetch_response(port, "/livez").text)


def test_blocked_handler_receives_its_records_after_embedded_shutdown_completes(sqlite_project):
    sqlite_project.install_app(APPS_DIRECTORY / "blocking_log_handler.py")
    sqlite_project.start_process(*UNSUPERVISED_COMMAND)
    sqlite_project.wait_for_events("stopped")

    sqlite_project.set_flag("unblock")

    assert 'service "hang_at_stop" did not stop' in sqlite_project.wait_for_events("log_record")[0].message


def test_job_cancelled_while_its_start_record_is_blocked_does_not_run(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "blocked_start_log.py", liveness=Liveness(alert_after=0.1))
    handle = shop.record_start.enqueue()
    sqlite_project.start_worker(TEST_BLOCK_START_RECORD="1")
    sqlite_project.wait_for_events("blocked")

    shop.app.jobs.cancel(handle.id)
    wait_for_alert(sqlite_project, "job_lingering")
    sqlite_project.set_flag("unblock")

    assert wait_until_finished(shop.app, handle).state == "cancelled"
    assert not sqlite_project.read_events("started")
