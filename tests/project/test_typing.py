"""mypy and pyright infer the result types of the public API, and reject its misuse."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.required_programs import require_program

USAGE_PATH = Path(__file__).parent / "apps" / "typed_usage.py"


def run_type_checker(checker, source, directory):
    """Check `source` as `usage.py` in `directory`, and return the checker's output."""
    if checker == "pyright":
        require_program("node")
        options = ["--pythonpath", sys.executable]
    else:
        options = ["--strict", "--cache-dir", directory]
    (directory / "usage.py").write_text(source)
    command = [sys.executable, "-m", checker, *options, "usage.py"]
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True).stdout


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_type_checker_rejects_exactly_the_marked_lines(checker, tmp_path):
    source = USAGE_PATH.read_text()
    expected_lines = {number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# rejected")}

    output = run_type_checker(checker, source, tmp_path)

    rejected_lines = {int(number) for number in re.findall(r"usage\.py:(\d+)\S* (?:- )?error", output)}
    assert rejected_lines == expected_lines, output
