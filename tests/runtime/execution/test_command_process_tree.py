"""The whole process tree of a command job exits whenever its run is stopped."""

import signal
from pathlib import Path

import psutil
import pytest

from support.processes import has_exited
from support.project import SHORT_LEASES
from support.waiting import wait_until, wait_until_finished

APP_PATH = Path(__file__).parent / "apps" / "command_process_tree.py"
PROCESS_COUNT = 5


@pytest.fixture
def shop(sqlite_project):
    return sqlite_project.install_app(APP_PATH)


def wait_for_command_pids(project):
    """Return the pids of the first run's process tree. The last is that of the shell."""
    pids_path = project.directory / "pids"
    wait_until(pids_path.exists)
    wait_until(lambda: len(pids_path.read_text().split()) >= PROCESS_COUNT)
    return [int(pid) for pid in pids_path.read_text().split()[:PROCESS_COUNT]]


def have_all_exited(pids):
    return all(has_exited(pid) for pid in pids)


def test_timeout_terminates_process_tree(sqlite_project, shop):
    handle = shop.spawn_tree.enqueue()

    sqlite_project.start_worker("--grace", 3, TEST_TIMEOUT_SECONDS="2")
    pids = wait_for_command_pids(sqlite_project)

    job = wait_until_finished(shop.app, handle)
    assert job.state == "failed"
    assert "waiting" in job.runs[0].output
    wait_until(lambda: have_all_exited(pids))


def test_cancellation_terminates_process_tree(sqlite_project, shop):
    handle = shop.spawn_tree.enqueue()
    sqlite_project.start_worker("--grace", 3)
    pids = wait_for_command_pids(sqlite_project)

    shop.app.jobs.cancel(handle.id)

    job = wait_until_finished(shop.app, handle)
    assert job.state == "cancelled"
    assert "waiting" in job.runs[0].output
    wait_until(lambda: have_all_exited(pids))


def test_shutdown_terminates_process_tree(sqlite_project, shop):
    handle = shop.spawn_tree.enqueue()
    supervisor = sqlite_project.start_worker("--grace", 3)
    pids = wait_for_command_pids(sqlite_project)

    exit_code = supervisor.stop()

    assert exit_code == 0
    assert shop.app.jobs.get(handle.id).state == "ready"
    wait_until(lambda: have_all_exited(pids))


def test_process_tree_exits_when_worker_is_killed(sqlite_project, shop):
    shop.spawn_tree.enqueue()
    sqlite_project.start_worker("--grace", 3)
    pids = wait_for_command_pids(sqlite_project)
    worker = psutil.Process(pids[-1]).parent()

    worker.kill()

    wait_until(lambda: have_all_exited(pids))


def test_process_tree_exits_when_supervisor_is_killed(sqlite_project, shop):
    shop.spawn_tree.enqueue()
    supervisor = sqlite_project.start_worker("--grace", 3)
    pids = wait_for_command_pids(sqlite_project)

    supervisor.kill()

    wait_until(lambda: have_all_exited(pids))


def test_process_tree_exits_before_another_worker_recovers_job(postgres_project, proxy):
    shop = postgres_project.install_app(APP_PATH, liveness=SHORT_LEASES)
    handle = shop.spawn_tree.enqueue()
    postgres_project.start_worker(TEST_URL=proxy.url)
    pids = wait_for_command_pids(postgres_project)
    other_worker = postgres_project.start_worker(machine="b").wait_until_started()

    proxy.drop_connections()
    wait_until(lambda: f'job {handle.id} "spawn_tree" started' in other_worker.log)

    assert have_all_exited(pids)


def test_command_killed_by_shutdown_signal_is_released_without_counting_attempt(sqlite_project, shop):
    handle = shop.spawn_tree.enqueue()
    supervisor = sqlite_project.start_worker()
    pids = wait_for_command_pids(sqlite_project)

    supervisor.signal_process_tree(signal.SIGTERM)

    assert supervisor.wait_for_exit() == 0
    job = shop.app.jobs.get(handle.id)
    assert job.state == "ready"
    assert job.attempt == 0
    assert job.errors == []
    wait_until(lambda: have_all_exited(pids))
