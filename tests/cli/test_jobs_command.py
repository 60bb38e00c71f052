"""`stoker jobs`: inspecting and changing the jobs that `stoker enqueue` and `stoker run` leave."""

import json
import os
import pty
import subprocess
from pathlib import Path

from support.databases import is_sqlite
from support.programs import BIN_DIRECTORY

APPS_DIRECTORY = Path(__file__).parent / "apps"


def run_in_terminal(command, terminal_input):
    """Run `command` with a pseudo-terminal as its stdin, and return its stderr followed by its stdout."""
    controller_fd, terminal_fd = pty.openpty()
    try:
        os.write(controller_fd, terminal_input)
        completed = subprocess.run(command, stdin=terminal_fd, capture_output=True, text=True)
    finally:
        os.close(controller_fd)
        os.close(terminal_fd)
    return completed.stderr + completed.stdout


def test_job_lifecycle_is_managed_from_command_line(project, shop):
    # Each call uses a different form of target and of arguments.
    succeeding_id = int(project.run_cli("enqueue", "shop:app", "ship", "order=7", "code=007", "day=2027-01-05").stdout)
    failing_id = json.loads(project.run_cli("enqueue", "shop.py", "ship", '{"order": -1}', "--json").stdout)["id"]
    project.run_cli("enqueue", "shop", "ship", "order=1", "--delay", "2h")
    assert "unserved" in project.run_cli("status").stdout

    log = project.run_cli("run", "shop:app", "--burst").stderr
    database_location = str(project.directory / "jobs.db") if is_sqlite(project.url) else project.url
    assert database_location in log
    assert f'job {succeeding_id} "ship" started' in log
    assert f"shop (job {succeeding_id}): packing" in log
    assert f'job {succeeding_id} "ship" succeeded' in log
    assert f'job {failing_id} "ship" failed' in log
    assert "Traceback" in log
    assert "\x1b" not in log

    jobs = json.loads(project.run_cli("jobs", "--json").stdout)
    assert [job["state"] for job in jobs] == ["scheduled", "failed", "succeeded"]
    assert [job["result"] for job in jobs] == [None, None, "7 007 2027-01-05"]

    failure_output = project.run_cli("jobs", "--state", "failed").stdout
    failure_output += project.run_cli("jobs", "show", failing_id).stdout
    assert failure_output.count(r"[bold]no\x1b[2J such order") >= 2
    assert "\x1b" not in failure_output

    project.run_cli("jobs", "retry", failing_id)
    project.run_cli("jobs", "cancel", jobs[0]["id"])
    counts = json.loads(project.run_cli("status", "--json").stdout)["counts"]
    assert {state for state, count in counts.items() if count} == {"ready", "succeeded", "cancelled"}


def test_bulk_delete_requires_confirmation(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "job_with_argument.py")
    shop.app.enqueue_many(shop.work.bind(index) for index in range(2500))
    command = [BIN_DIRECTORY / "stoker", "jobs", "delete", "--name", "work", "--url", sqlite_project.url]

    without_terminal = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert "Give --yes" in without_terminal.stderr
    assert 'Delete 2,500 jobs with name "work"?' in run_in_terminal(command, b"\n")
    assert shop.app.jobs.counts()["ready"] == 2500

    assert "Deleted 2,500 jobs." in run_in_terminal(command, b"y\n")

    latest_audit_entry = json.loads(sqlite_project.run_cli("audit", "--json").stdout)[0]
    assert latest_audit_entry["action"] == "delete"
    assert latest_audit_entry["detail"] == "2,500 jobs"
    assert latest_audit_entry["actor"].endswith("(command line)")


def test_bulk_action_applies_only_to_jobs_matching_filter(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "job_with_argument.py")
    shop.app.enqueue_many(shop.work.bind(index) for index in range(2500))

    assert sqlite_project.run_cli("jobs", "cancel", "--search", '"index":7}', "--yes").stdout == "Cancelled 1 job.\n"
    assert sqlite_project.run_cli("jobs", "retry", "--state", "cancelled").stdout == "Retried 1 job.\n"
    assert shop.app.jobs.counts()["ready"] == 2500
