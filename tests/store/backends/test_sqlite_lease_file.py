"""The separate SQLite file that stores workers' leases."""

import json
from pathlib import Path

import pytest

from stoker import Liveness
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


@pytest.mark.parametrize("suffixes", [["", "-wal", "-shm"], [""], ["-wal", "-shm"]])
def test_job_runs_once_if_lease_file_is_deleted_during_run(sqlite_project, suffixes):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "waiting_export.py", liveness=Liveness(renew_every=1, lease=10))
    handle = shop.export.enqueue()
    sqlite_project.start_worker()
    sqlite_project.wait_for_events("started")

    for suffix in suffixes:
        (sqlite_project.directory / f"jobs.db-leases{suffix}").unlink()
    sqlite_project.start_worker(machine="b").wait_until_started()

    def list_busy_workers():
        """Return the workers that are running a job, or an empty list until both workers are registered."""
        workers = json.loads(sqlite_project.run_cli("workers", "--json").stdout)
        if len(workers) != 2:
            return []
        return [worker for worker in workers if worker["state"] == "active" and worker["running"] and worker["pid"] > 0]

    assert len(wait_until(list_busy_workers)) == 1
    sqlite_project.set_flag("finish")
    record = wait_until_finished(shop.app, handle)
    assert record.state == "succeeded"
    assert record.lost == 0
    assert len(sqlite_project.read_events("started")) == 1
