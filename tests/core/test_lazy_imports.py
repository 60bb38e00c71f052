"""Slow and optional packages are imported only when they are used."""

import subprocess
import sys
from pathlib import Path

APPS_DIRECTORY = Path(__file__).parent / "apps"
LAZILY_IMPORTED_PACKAGES = {
    "asyncio",
    "cyclopts",
    "dateutil",
    "django",
    "jinja2",
    "multiprocessing",
    "opentelemetry",
    "prometheus_client",
    "psutil",
    "psycopg",
    "rich",
    "starlette",
    "uvloop",
}


def test_importing_stoker_loads_no_slow_or_optional_package():
    script = "import sys, stoker; print(*sys.modules)"

    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert LAZILY_IMPORTED_PACKAGES.intersection(loaded_modules) == set()


def test_missing_psycopg_error_names_postgres_extra():
    script_path = APPS_DIRECTORY / "missing_postgres_extra.py"

    completed = subprocess.run([sys.executable, script_path], capture_output=True, text=True)

    assert 'needs the extra "postgres"' in completed.stderr
