"""The pytest plugin, as a user's project runs it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

APPS_DIRECTORY = Path(__file__).parent / "apps"


@pytest.fixture
def project_directory(tmp_path):
    """A directory with an app and a test module that uses `stoker_harness`."""
    shutil.copy(APPS_DIRECTORY / "plugin_app.py", tmp_path / "shop.py")
    shutil.copy(APPS_DIRECTORY / "plugin_usage.py", tmp_path / "test_shop.py")
    return tmp_path


def run_pytest(directory, *options):
    """Run pytest in a subprocess, and return its standard output."""
    command = [sys.executable, "-m", "pytest", *options]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout


def test_harness_fixture_requires_stoker_app_setting(project_directory):
    output = run_pytest(project_directory)

    assert 'Set stoker_app = "module:app"' in output
    assert not (project_directory / "stoker.db").exists()


def test_harness_fixture_loads_app_from_stoker_app_setting(project_directory):
    output = run_pytest(project_directory, "-o", "stoker_app=shop:app")

    assert "1 passed" in output
    assert not (project_directory / "stoker.db").exists()
