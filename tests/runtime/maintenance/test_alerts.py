"""Alerts that real workers raise, aggregate and deliver."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from stoker import ConfigurationError, Liveness, Stoker
from support.alert_events import wait_for_alert
from support.databases import update_rows
from support.embedded_worker import run_worker
from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"
PASSWORD = "hunter2"
END_ALERT_WINDOW_SQL = "UPDATE stoker.alerts SET due_at = 0, delivery_state = '{}' WHERE tries = 0"


class Webhook(NamedTuple):
    url: str
    request_bodies: list


@pytest.fixture
def flaky_webhook(monkeypatch):
    """A webhook on loopback that responds to its first request with status 500."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    request_bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request_bodies.append(json.loads(body))
            self.send_response(500 if len(request_bodies) == 1 else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Webhook(f"json://user:{PASSWORD}@127.0.0.1:{server.server_port}/hook", request_bodies)
        server.shutdown()


def divide_by_zero():
    return 1 / 0


def test_ten_thousand_failures_raise_two_alerts_across_workers(project):
    job_count = 10_000
    shop = project.install_app(APPS_DIRECTORY / "aborting_job.py", alert_window=3600)
    shop.app.enqueue_many([shop.abort_job.bind()] * job_count)

    workers = [project.start_worker("--log-level", "error", machine=machine) for machine in "ab"]
    wait_until(lambda: shop.app.jobs.counts()["failed"] == job_count)
    project.wait_for_events("alert")
    wait_until(lambda: update_rows(project.url, END_ALERT_WINDOW_SQL))

    alerts = project.wait_for_events("alert", count=2)
    assert sum(alert.count for alert in alerts) == job_count
    assert {alert.kind for alert in alerts} == {"job_failed"}
    assert sum(worker.log.count("alert: job") for worker in workers) == 2


def test_failed_delivery_is_retried_only_for_its_target(url, flaky_webhook, caplog):
    received_alerts = []
    with closing(Stoker(url, alerts=[flaky_webhook.url])) as app:
        app.on_alert(received_alerts.append)
        app.job(divide_by_zero, retries=0).enqueue()

        with run_worker(app):
            wait_until(lambda: len(flaky_webhook.request_bodies) == 2)

    assert "ZeroDivisionError" in flaky_webhook.request_bodies[1]["message"]
    assert [alert.subjects for alert in received_alerts] == [["divide_by_zero"]]
    assert caplog.text.count("alert: job") == 1
    assert PASSWORD not in caplog.text


def test_failing_target_does_not_block_other_targets(url):
    received_alerts = []

    def wait_for_reported_failures(expected_count):
        wait_until(lambda: sum(alert.count for alert in received_alerts) == expected_count)

    with closing(Stoker(url, alert_window=0.1)) as app:
        app.on_alert(lambda alert: divide_by_zero())
        app.on_alert(received_alerts.append)
        failing_job = app.job(divide_by_zero, retries=0)

        with run_worker(app):
            for failure_count in (1, 2, 3):
                failing_job.enqueue()
                wait_for_reported_failures(failure_count)


def test_unsupported_alert_url_is_rejected_with_redacted_message(sqlite_url):
    with pytest.raises(ConfigurationError, match="unknown://… cannot be used"):
        Stoker(sqlite_url, alerts=f"unknown://{PASSWORD}")


def test_unserved_queue_raises_alert(project):
    shop = project.install_app(APPS_DIRECTORY / "job_with_alert_events.py", liveness=Liveness(alert_after=0.5))
    shop.record_run.using(queue="unserved").enqueue()

    project.start_worker("--queues", "default")

    assert 'in queue "unserved"' in wait_for_alert(project, "queue_unserved").message
