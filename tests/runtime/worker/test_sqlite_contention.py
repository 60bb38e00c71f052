"""Workers and producers that share an SQLite file with long transactions and many writers."""

from pathlib import Path

from support.databases import open_connection
from support.lease_renewals import list_leases
from support.project import SHORT_LEASES
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def get_wal_path(project):
    return Path(project.url.removeprefix("sqlite:///") + "-wal")


def get_min_heartbeat_count(app):
    return min(lease.heartbeat_count for lease in list_leases(app))


def test_write_lock_held_past_lease_duration_does_not_disturb_workers(sqlite_project):
    project = sqlite_project
    shop = project.install_app(APPS_DIRECTORY / "job_with_padding.py", liveness=SHORT_LEASES)
    handle = shop.wait_for_named_flag.enqueue("finish")
    workers = [project.start_worker(machine=machine).wait_until_started() for machine in "ab"]
    project.wait_for_events("started")

    with open_connection(project.url) as connection:
        connection.execute("BEGIN IMMEDIATE")
        project.set_flag("finish")
        initial_count = get_min_heartbeat_count(shop.app)
        wait_until(lambda: get_min_heartbeat_count(shop.app) > initial_count + 20)  # Two lease durations.

    assert wait_until_finished(shop.app, handle).lost == 0
    assert len(project.read_events("started")) == 1
    for worker in workers:
        assert "WARNING" not in worker.log
        assert "ERROR" not in worker.log


def test_concurrent_writers_succeed_with_bounded_wal_size(sqlite_project):
    project = sqlite_project
    shop = project.install_app(APPS_DIRECTORY / "large_job_producer.py")
    wal_path = get_wal_path(project)
    wal_sizes = [0]

    workers = [project.start_worker("--log-level", "warning", machine=machine) for machine in "ab"]
    producers = [project.start_process("python", "shop.py") for _ in range(6)]

    def have_producers_exited():
        if wal_path.exists():
            wal_sizes.append(wal_path.stat().st_size)
        return all(producer.poll() is not None for producer in producers)

    wait_until(have_producers_exited, timeout=150)

    assert [producer.returncode for producer in producers] == [0] * 6
    wait_until(lambda: not any(shop.app.jobs.counts().values()))
    assert max(wal_sizes) < 300e6  # Over 1,200 MB were written to the WAL in total.
    assert [worker.log for worker in workers] == ["", ""]


def test_wal_shrinks_after_long_read_transaction_ends(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "job_with_padding.py")
    shop.wait_for_named_flag.enqueue()
    wal_path = get_wal_path(sqlite_project)

    def enqueue_and_get_wal_size():
        shop.wait_for_named_flag.enqueue()
        return wal_path.stat().st_size

    with open_connection(sqlite_project.url) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM stoker_jobs").fetchall()
        for _ in range(80):
            shop.wait_for_named_flag.enqueue(padding="x" * 900_000)
        assert wal_path.stat().st_size > 70e6

    wait_until(lambda: enqueue_and_get_wal_size() < 20e6)
