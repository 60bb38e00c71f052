"""Runs `stoker import` in the test process, on the sample crontabs and Task Scheduler exports."""

import contextlib
import io
import json
import tomllib
from pathlib import Path
from typing import NamedTuple

from stoker.cli.commands.import_files import import_files

SAMPLES_DIRECTORY = Path(__file__).resolve().parents[1] / "schedules" / "importers" / "samples"
EXPECTED_RESULTS = json.loads((SAMPLES_DIRECTORY / "expected.json").read_text())


class ImportOutput(NamedTuple):
    stdout: str
    stderr: str

    @property
    def commands(self):
        """The `[commands.*]` tables of the printed TOML document."""
        return list(tomllib.loads(self.stdout)["commands"].values())


def run_import(path):
    """Import `path`, which is absolute or relative to `SAMPLES_DIRECTORY`. A `.system` file is a system crontab."""
    path = SAMPLES_DIRECTORY / path
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)  # The command writes to `buffer`.
    stderr = io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        import_files(path, tz=EXPECTED_RESULTS["zone"], system=path.suffix == ".system")
    return ImportOutput(stdout=stdout.buffer.getvalue().decode(), stderr=stderr.getvalue())
