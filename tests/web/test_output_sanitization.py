"""Every page, API response and command escapes user-supplied text and omits redacted arguments."""

import json
import logging
from dataclasses import dataclass
from typing import Literal

import pytest

from stoker.web.api import OPERATIONS
from stoker.web.pages import PAGES
from support.databases import execute_sql, is_postgres
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished
from support.web import open_dashboard

MARKUP = """<img src=x onerror=alert(1)>"'[red]{{7*7}}"""
CONTROL_SEQUENCES = "\x1b]0;title\x07\x1b[2J\x9b\u202e"
CONTROL_CHARACTERS = set("\x1b\x07\x9b\u202e")


@dataclass
class Card:
    holder: str
    number: str


def fetch_all_responses(app, job_id, schedule_name):
    """Request every page, the job's API resource, and every API listing."""
    client = open_dashboard(app)
    paths = [f"/{name}" for name in PAGES if name not in ("job", "schedule")]
    paths += [f"/job?id={job_id}", f"/api/jobs/{job_id}"]
    paths += [
        f"/api{operation.path}" for operation in OPERATIONS if operation.method == "GET" and "{" not in operation.path
    ]
    responses = [client.get(path) for path in paths]
    responses.append(client.get("/schedule", params={"name": schedule_name}))
    assert {response.status_code for response in responses} == {200}
    return responses


def collect_cli_output(project, job_id, schedule_name):
    """Return the concatenated stdout of the commands that print user-supplied text."""
    commands = [
        ["jobs"],
        ["jobs", "show", job_id],
        ["jobs", "--json"],
        ["schedules", "show", schedule_name],
        ["failures"],
        ["alerts"],
        ["status"],
        ["audit"],
    ]
    return "".join(project.run_cli(*command).stdout for command in commands)


def test_user_supplied_text_is_escaped_in_all_output(sqlite_project, sqlite_app):
    unsafe_text = MARKUP + CONTROL_SEQUENCES

    @sqlite_app.job(name=MARKUP, queue=MARKUP, retries=0)
    def raise_error(text):
        """<img src=x onerror=alert(2)>"""
        raise ValueError(text)

    sqlite_app.schedule(raise_error.bind(unsafe_text), "0 0 1 1 *")
    echo = sqlite_app.command("echo", ["echo", unsafe_text])
    with run_worker(sqlite_app):
        failed_job = wait_until_finished(sqlite_app, raise_error.using(key=MARKUP, batch=MARKUP).enqueue(unsafe_text))
        echo_job = wait_until_finished(sqlite_app, echo.enqueue())
    with sqlite_app.acting_as(unsafe_text):
        sqlite_app.schedules.pause(MARKUP, unsafe_text)
        sqlite_app.queues.pause(MARKUP)
    raise_error.enqueue(MARKUP)

    client = open_dashboard(sqlite_app)
    responses = fetch_all_responses(sqlite_app, failed_job.id, schedule_name=MARKUP)
    responses += [client.get(f"/job?id={echo_job.id}"), client.get(f"/jobs?search={MARKUP}")]
    cli_output = collect_cli_output(sqlite_project, failed_job.id, schedule_name=MARKUP)
    cli_output += sqlite_project.run_cli("jobs", "show", echo_job.id).stdout

    pages = [response for response in responses if response.headers["content-type"].startswith("text/html")]
    assert [page.url.path for page in pages if "&lt;img src=x" not in page.text] == ["/workers"]
    for page in pages:
        assert "<img src=x" not in page.text, page.url
        assert CONTROL_CHARACTERS.isdisjoint(page.text), page.url
    assert MARKUP in cli_output
    assert CONTROL_CHARACTERS.isdisjoint(cli_output)


def test_redacted_arguments_are_absent_from_all_output(project, app, url, caplog):
    received_secrets = []
    alerts = []
    app.on_alert(alerts.append)

    @app.job(redact=["password", "card.number"], retries=0)
    def sign_up(user: str, password: str, card: Card, should_fail: bool = True) -> str:
        received_secrets.append((password, card.number))
        if should_fail:
            raise ValueError(f"{password!r} and {card} were refused")
        return f"charged {card.number}"

    # The secrets are computed, so that no source line in a traceback can contain them.
    password = "".join(["hunter", "2!"])
    card_number = str(4111 * 10**12)
    arguments = ("ada-visible", password, Card("Ada", card_number))
    app.schedule(sign_up.bind(*arguments), "0 0 1 1 *")
    succeeding_job = sign_up.enqueue(*arguments, should_fail=False)
    # No worker has stored the job's `redact` option yet.
    assert app.jobs.get(succeeding_job.id).args["password"] == "[redacted]"

    with caplog.at_level(logging.DEBUG, "stoker"), run_worker(app):
        failed_job = wait_until_finished(app, sign_up.enqueue(*arguments))
        assert succeeding_job.result() == f"charged {card_number}"
        wait_until(lambda: alerts)

    output = "".join(response.text for response in fetch_all_responses(app, failed_job.id, "sign_up"))
    output += collect_cli_output(project, failed_job.id, "sign_up")
    output += caplog.text
    output += repr(alerts)
    if is_postgres(url):
        output += json.dumps(execute_sql(url, "SELECT args, result, last_error FROM stoker.job_list"))

    assert "ada-visible" in output
    assert "ada-visible" not in caplog.text
    assert password not in output
    assert card_number not in output
    assert set(received_secrets) == {(password, card_number)}
    assert not app.jobs.list(search=password)
    assert app.jobs.get(failed_job.id, reveal=True).args["password"] == password


@pytest.fixture
def raise_arguments(sqlite_app):
    """A job that raises its arguments, all of which are redacted."""

    @sqlite_app.job(redact=True, retries=0)
    def raise_arguments(text: str, data: bytes, kind: Literal["a", "b"] = "a"):
        raise ValueError(text, data)

    return raise_arguments


def test_long_and_binary_secrets_are_absent_from_job_record(sqlite_app, raise_arguments):
    with run_worker(sqlite_app):
        job = wait_until_finished(sqlite_app, raise_arguments.enqueue("s3cr3t" * 2000, b"\xffs3cr3t"))

    assert "s3cr3t" not in repr(job)


def test_invalid_secret_is_absent_from_validation_error(raise_arguments):
    with pytest.raises(ValueError, match='"kind" does not match') as error_info:
        raise_arguments.enqueue("", b"", "s3cr3t")

    assert "s3cr3t" not in str(error_info.value)
