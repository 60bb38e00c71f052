"""The backend for `django.tasks`, in the Django project in `apps/django_site`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.databases import execute_sql

SITE_DIRECTORY = Path(__file__).parent / "apps" / "django_site"
COMMAND_TIMEOUT_SECONDS = 170

pytestmark = pytest.mark.empty_database


def run_management_command(url, *arguments):
    """Run `manage.py` on the database `url`, assert that it succeeds, and return its output."""
    completed = subprocess.run(
        [sys.executable, "manage.py", *arguments],
        cwd=SITE_DIRECTORY,
        env=os.environ | {"SITE_URL": url},
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    output = completed.stdout + completed.stderr
    assert completed.returncode == 0, output
    return output


def test_tasks_run_from_enqueue_to_result(url):
    assert "Stoker's tables" in run_management_command(url, "migrate", "--run-syncdb")

    run_management_command(url, "shell", "--no-imports", "-c", "import scenario; scenario.main()")

    assert "library.tasks.fail" in run_management_command(url, "stoker", "failures")


def test_django_test_runner_does_not_modify_real_database(url):
    run_management_command(url, "stoker", "enqueue", "library.tasks.fail", "use_custom_error=true")

    output = run_management_command(url, "test", "--noinput", "library")

    assert "Ran 5 tests" in output
    assert execute_sql(url, "SELECT name FROM stoker.jobs") == [("library.tasks.fail",)]
