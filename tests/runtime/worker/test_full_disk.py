"""A full disk, simulated by a limit on the size of the files that the database's writers may create."""

import subprocess
from pathlib import Path

import psutil
import pytest

from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"
MAX_FILE_SIZE_BYTES = 20_000_000


def limit_file_size(root_process, limit, **subprocess_options):
    """Set the soft limit of `root_process` and its descendants. A descendant may exit meanwhile."""
    for process in [root_process, *root_process.children(recursive=True)]:
        command = ["prlimit", f"--pid={process.pid}", f"--fsize={limit}:"]
        subprocess.run(command, check=process is root_process, **subprocess_options)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_every_acknowledged_job_runs_once_after_disk_was_full(backend, request, create_project):
    if backend == "postgres":
        server = request.getfixturevalue("dedicated_postgres")
        project = create_project(server.create_database())
    else:
        project = request.getfixturevalue("sqlite_project")
    shop = project.install_app(APPS_DIRECTORY / "disk_filling_producer.py")
    worker = project.start_worker().wait_until_started()
    producer = project.start_process("python", "shop.py")
    if backend == "postgres":
        writing_process = psutil.Process(server.process.pid)
        subprocess_options = server.subprocess_options
    else:
        writing_process = worker
        subprocess_options = {}

    limit_file_size(writing_process, MAX_FILE_SIZE_BYTES, **subprocess_options)
    limit_file_size(producer, MAX_FILE_SIZE_BYTES)
    project.set_flag("file_size_limited")

    error_message = project.wait_for_events("rejected")[0].message
    assert "disk" in error_message or "too large" in error_message

    project.set_flag("finish")
    project.wait_for_events("finished", count=10)
    limit_file_size(writing_process, "unlimited", **subprocess_options)

    acknowledged_ids = sorted(event.job_id for event in project.read_events("acknowledged"))
    wait_until(lambda: shop.app.jobs.counts()["succeeded"] == len(acknowledged_ids))
    assert sorted(event.job_id for event in project.read_events("started")) == acknowledged_ids
