"""A short round of the chaos harness on each backend."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.required_programs import require_program

TESTS_DIRECTORY = Path(__file__).parents[1]


@pytest.mark.parametrize(("store", "fault_count"), [("sqlite", 14), ("postgres", 20), ("mysql", 18)])
def test_short_round_of_chaos_finds_no_violation(request, store, fault_count):
    if store == "postgres":
        require_program("initdb")
    elif store == "mysql":
        request.getfixturevalue("create_mysql_server")  # Skips the test if it cannot start its own server.
    command = [sys.executable, "-m", "chaos", "--store", store, "--faults", str(fault_count), "--jobs", "5000"]

    completed = subprocess.run(command, cwd=TESTS_DIRECTORY, capture_output=True, text=True)

    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert f"{fault_count} faults" in completed.stdout
