"""What fixture apps import: their configuration, an event journal, and flags that the test sets.

Every worker under test imports this module, so it must not import pytest, psycopg or other slow packages.
"""

import asyncio
import ctypes
import json
import os
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from stoker import Liveness, current

PROJECT_DIRECTORY_VARIABLE = "TEST_PROJECT_DIRECTORY"
JOURNAL_FILE_NAME = "journal"
_FLAG_POLL_INTERVAL_SECONDS = 0.02


class FixtureConfig(NamedTuple):
    url: str
    options: dict[str, Any]  # Keyword arguments for `Stoker`.
    parameters: dict[str, Any]  # Values that only the fixture app interprets.


def load_config(module_path):
    """Read the JSON file that `Project.install_app` wrote beside the module. `TEST_URL` overrides the URL."""
    stored = json.loads(Path(module_path).with_suffix(".json").read_text())
    options = stored["options"]
    if "liveness" in options:
        options["liveness"] = Liveness(**options["liveness"])
    url = os.environ.get("TEST_URL", stored["url"])
    return FixtureConfig(url=url, options=options, parameters=stored["parameters"])


def get_project_directory():
    """Return the directory of the `Project` that started this process."""
    return Path(os.environ[PROJECT_DIRECTORY_VARIABLE])


def record_event(event, **fields):
    """Append an event to the journal, which is independent of Stoker's own records."""
    entry = {"event": event, "pid": os.getpid(), "time": time.monotonic(), **fields}
    with (get_project_directory() / JOURNAL_FILE_NAME).open("a") as journal:
        journal.write(json.dumps(entry) + "\n")


def read_journal(directory):
    """Return the recorded events in order, omitting a last line that is still being written."""
    lines = (directory / JOURNAL_FILE_NAME).read_text().splitlines(keepends=True)
    return [SimpleNamespace(**json.loads(line)) for line in lines if line.endswith("\n")]


def set_flag(flag):
    (get_project_directory() / flag).touch()


def is_flag_set(flag):
    """A flag is a file in the project directory, so the flag `JOURNAL_FILE_NAME` is always set."""
    return (get_project_directory() / flag).exists()


def wait_for_flag(flag):
    while not is_flag_set(flag):
        time.sleep(_FLAG_POLL_INTERVAL_SECONDS)


async def async_wait_for_flag(flag):
    while not is_flag_set(flag):
        await asyncio.sleep(_FLAG_POLL_INTERVAL_SECONDS)


def hold_gil(seconds):
    """Sleep in C without releasing the GIL. `seconds` must be an integer."""
    ctypes.PyDLL(None).sleep(seconds)


def start_orphan():
    """Start a process that has no parent, is in its own session and ignores SIGTERM. Return its pid."""
    script = "trap '' TERM; setsid sleep 120 >/dev/null 2>&1 & echo $!"
    return int(subprocess.check_output(script, shell=True))


def record_child(pid):
    """Record that the current job has started the process `pid`."""
    record_event("spawned", job=current().id, child=pid)


def record_start_with_survivors():
    """Record the start of a run, with the pids from the same job's `record_child` calls that are still running."""
    from support.processes import has_exited  # Imports psutil, which few apps need.

    job_id = current().id
    events = read_journal(get_project_directory())
    child_pids = [event.child for event in events if event.event == "spawned" and event.job == job_id]
    record_event("started", job=job_id, survivors=[pid for pid in child_pids if not has_exited(pid)])
