"""The password in a database URL appears in no output."""

import traceback
from pathlib import Path

import pytest

from stoker import ConfigurationError, DatabaseError, Stoker
from support.databases import execute_sql
from support.ports import find_free_port

APPS_DIRECTORY = Path(__file__).parent / "apps"

# Each password contains this fragment, which remains even if a parser splits the password at a special character.
PASSWORD_FRAGMENT = "ter2"
PASSWORDS = [
    "hunter2",
    "hun@ter2",
    "hun/ter2",
    "hun#ter2?x=1",
    "hun:ter2",
    "hun%zzter2",
    "hun ter2",
    "1/a?ter2=",
    "a@ter2/",
]


@pytest.mark.parametrize("password", PASSWORDS)
def test_errors_and_reprs_omit_password(password):
    closed_port = find_free_port()
    unusable_urls = [
        f"postgresql://me:{password}@127.0.0.1:{closed_port}/shop",
        f"postgresql://me:{password}@127.0.0.1:{closed_port}/shop?nonsense=1",
        f"postgresql://me@127.0.0.1:{closed_port}/shop?password=hunter2",
        "postgresql://me:hunter2/shop",
        f"postgresql:/me:{password}@127.0.0.1/shop",
        f"mysql://me:{password}@127.0.0.1:{closed_port}/shop",
        f"mysql://me:{password}@127.0.0.1:{closed_port}/shop?nonsense=1",
        f"mysql://me@127.0.0.1:{closed_port}/shop?password=hunter2",
        "mysql://me:hunter2/shop",
        f"oracle://me:{password}@127.0.0.1/shop",
    ]

    for url in unusable_urls:
        reprs = ""
        with pytest.raises((ConfigurationError, DatabaseError)) as raised:
            app = Stoker(url)
            reprs = repr(app) + repr(app.context.store_provider.settings)
            app.jobs.counts()

        assert PASSWORD_FRAGMENT not in reprs
        assert PASSWORD_FRAGMENT not in "".join(traceback.format_exception(raised.value))


def test_logs_commands_and_stored_rows_omit_password(postgres_url, create_project):
    project = create_project(postgres_url.replace("postgres@", "postgres:hunter2@"))
    project.install_app(APPS_DIRECTORY / "failing_job_enqueued_on_import.py")
    commands = [("run", "shop", "--burst", "--log-level", "debug"), ("status",), ("status", "--json"), ("migrate",)]

    output = ""
    for arguments in commands:
        completed = project.run_cli(*arguments)
        output += completed.stdout + completed.stderr
    output += repr(execute_sql(postgres_url, "SELECT * FROM stoker.workers, stoker.runs"))

    assert "127.0.0.1" in output
    assert "hunter2" not in output
