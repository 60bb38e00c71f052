"""The memory that a bulk insert uses on SQLite."""

import subprocess
import sys
from pathlib import Path

import pytest

APPS_DIRECTORY = Path(__file__).parent / "apps"
PAYLOAD_BYTES = 32_000_000


@pytest.mark.parametrize("mode", ["plain", "batch", "transaction"])
def test_bulk_enqueue_memory_is_under_three_times_payload_size(tmp_path, mode):
    command = [sys.executable, APPS_DIRECTORY / "bulk_enqueue_memory.py", mode]

    memory_growth_bytes = int(subprocess.check_output(command, cwd=tmp_path))

    assert memory_growth_bytes < 3 * PAYLOAD_BYTES
