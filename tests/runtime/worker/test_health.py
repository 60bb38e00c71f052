"""A worker reports itself as unhealthy when the database is reachable but it makes no progress."""

import json
from pathlib import Path

import pytest

from stoker import Liveness
from support.ports import find_free_port
from support.rejected_writes import REJECTION_MESSAGE, STATEMENT_TIMEOUT_SQLSTATE, allow_writes, reject_writes
from support.waiting import wait_until, wait_until_finished
from support.web import fetch_response, fetch_status

APPS_DIRECTORY = Path(__file__).parent / "apps"


def list_finding_kinds(project):
    findings = json.loads(project.run_cli("doctor", "--json", check=False).stdout)
    return [finding["kind"] for finding in findings]


@pytest.mark.parametrize(
    ("trigger_event", "key"),
    [
        pytest.param("UPDATE ON stoker.jobs", None, id="claim"),
        pytest.param("INSERT ON stoker.history", None, id="record"),
        pytest.param("INSERT ON stoker.permits", "account-1", id="resolve"),
    ],
)
def test_worker_is_reported_unhealthy_until_permanent_error_is_fixed(postgres_project, trigger_event, key):
    project = postgres_project
    shop = project.install_app(APPS_DIRECTORY / "job_with_alert_events.py")
    port = find_free_port()
    project.start_worker("--probes", port).wait_until_started()

    reject_writes(project.url, trigger_event)
    handle = shop.record_run.using(key=key).enqueue()

    wait_until(lambda: fetch_status(port, "/livez") == 503)
    (alert,) = project.wait_for_events("alert")
    assert alert.kind == "worker_unhealthy"
    assert REJECTION_MESSAGE in alert.message
    assert "worker_unhealthy" in list_finding_kinds(project)

    allow_writes(project.url)

    assert wait_until_finished(shop.app, handle).state == "succeeded"
    wait_until(lambda: fetch_status(port, "/livez") == 200 and not list_finding_kinds(project))
    assert len(project.read_events("ran")) == 1


def test_liveness_probe_fails_when_resolver_keeps_timing_out(postgres_project):
    project = postgres_project
    shop = project.install_app(APPS_DIRECTORY / "job_with_alert_events.py", liveness=Liveness(wedged_after=0.5))
    port = find_free_port()
    project.start_worker("--probes", port).wait_until_started()

    reject_writes(project.url, "INSERT ON stoker.permits", sqlstate=STATEMENT_TIMEOUT_SQLSTATE)
    shop.record_run.using(key="account-1").enqueue()

    wait_until(lambda: "resolver has made no progress" in fetch_response(port, "/livez").text)
