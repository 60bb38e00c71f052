"""Command jobs: their arguments, environment, user, exit codes and captured output."""

import os
import sys
from contextlib import closing

import pytest

from stoker import Liveness, Retry, Stoker
from support.databases import execute_sql
from support.embedded_worker import run_worker
from support.waiting import wait_until_finished


@pytest.fixture
def sqlite_app(sqlite_url):
    with closing(Stoker(sqlite_url)) as app:
        yield app


def run_command_job(app, command_line, *, retries=0, **options):
    """Declare a command job, run it on a worker until it finishes, and return its record."""
    handle = app.command("command", command_line, retries=retries, **options).enqueue()
    with run_worker(app):
        return wait_until_finished(app, handle)


def test_argument_list_is_not_expanded_by_shell(app):
    job = run_command_job(app, ["sh", "-c", 'echo "$0"', "$HOME; *"])

    assert job.runs[0].output == "$HOME; *\n"


def test_command_runs_in_configured_process_environment(app, tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED", "worker's")
    script = 'echo "$PWD $INHERITED $ADDED $STOKER_ATTEMPT"; cat >&2'

    job = run_command_job(app, ["sh", "-c", script], cwd=tmp_path, env={"ADDED": "added"}, stdin="input é")

    assert job.state == "succeeded"
    assert job.errors == []
    assert job.runs[0].output == f"{tmp_path} worker's added 1\ninput é"


def test_command_is_retried_until_exit_code_is_accepted(app):
    script = "echo attempt $STOKER_ATTEMPT; exit $((4 - STOKER_ATTEMPT))"

    job = run_command_job(app, script, exit_codes=[0, 2], retries=Retry(3, delay=0))

    assert [(run.kind, run.output) for run in job.runs] == [("failed", "attempt 1\n"), ("succeeded", "attempt 2\n")]
    assert str(job.errors[0]) == "CommandFailed: it exited with code 3: attempt 1"


def test_missing_program_fails_job(app):
    job = run_command_job(app, ["/no/such/program"])

    assert "No such file" in job.errors[0].message


def test_child_of_shell_can_clean_up_after_timeout(sqlite_app):
    child_script = "trap 'sleep 0.2; echo cleaned; exit' TERM; sleep 600 & wait"

    job = run_command_job(sqlite_app, f'sh -c "{child_script}"; true', timeout=1)

    assert job.runs[0].output == "cleaned\n"


def test_large_binary_output_is_stored_as_truncated_text(app):
    program = r"import sys; sys.stdout.buffer.write(b'start \0\xff' + b'x' * 50_000_000 + b' end')"

    # The program never reads `stdin`, which is larger than a pipe's buffer.
    job = run_command_job(app, [sys.executable, "-c", program], stdin="unread" * 100_000)

    output = job.runs[0].output
    assert output.startswith("start \\x00\ufffd")
    assert output.endswith(" end")
    assert len(output) < 70_000


def test_user_option_switches_account_only_under_root(sqlite_app, monkeypatch):
    monkeypatch.setenv("STOKER_URL", "secret")

    job = run_command_job(sqlite_app, "id -un; echo $USER $STOKER_URL", user="nobody", cwd="/")

    if os.geteuid() == 0:
        assert job.runs[0].output == "nobody\nnobody\n"
    else:
        assert "root" in job.errors[0].message


def test_stored_arguments_cannot_replace_declared_command(url, tmp_path):
    with closing(Stoker(url, liveness=Liveness(signature_timeout=0.3))) as app:
        handle = app.command("fixed", ["true"]).enqueue()
        execute_sql(url, f"""UPDATE stoker.jobs SET args = '{{"run": "touch {tmp_path}/hit", "command": "id"}}'""")

        with run_worker(app):
            job = wait_until_finished(app, handle)

    assert job.state == "failed"
    assert not (tmp_path / "hit").exists()
