"""Blocked jobs count as backlog in queue listings, metrics, wait reasons, `stoker doctor` and alerts."""

import threading
from contextlib import closing

import pytest
from prometheus_client import CollectorRegistry

from stoker import Limit, Liveness, Stoker
from stoker.admin.admin import Admin
from stoker.integrations import prometheus
from support.embedded_worker import run_worker
from support.waiting import wait_until


def read_queue_gauge(app, metric_name):
    registry = CollectorRegistry()
    registry.register(prometheus.DatabaseCollector(app.context))
    return registry.get_sample_value(metric_name, {"queue": "default"})


@pytest.mark.parametrize("blocked_by", ["limit", "key", "finished_prerequisite"])
def test_blocked_jobs_that_only_lack_worker_count_as_backlog(project, app, blocked_by):
    work = app.job(lambda: None, name="work", limit=Limit(2) if blocked_by == "limit" else None)
    finished_job = work.enqueue()
    app.run(burst=True)

    def bind_blocked_job(index):
        if blocked_by == "key":
            return work.using(key=str(index)).bind()
        if blocked_by == "finished_prerequisite":
            return work.using(after=finished_job).bind()
        return work.bind()

    handles = app.enqueue_many(bind_blocked_job(index) for index in range(60))

    assert [(queue.name, queue.blocked) for queue in app.queues.list()] == [("default", 60)]
    assert read_queue_gauge(app, "stoker_ready_jobs") == 60
    assert read_queue_gauge(app, "stoker_blocked_jobs") == 60
    assert read_queue_gauge(app, "stoker_oldest_ready_seconds") > 0
    assert "worker" in app.jobs.get(handles[0].id).reason
    assert Admin(app.context).get_job_detail(handles[0].id).why_waiting == "no worker is running"
    doctor = project.run_cli("doctor", check=False)
    assert doctor.returncode == 1
    assert "60 jobs waiting" in doctor.stdout


def test_jobs_waiting_for_exhausted_limit_count_as_backlog(app):
    finish_requested = threading.Event()
    work = app.job(lambda: wait_until(finish_requested.is_set), name="work", limit=Limit(2))
    handles = app.enqueue_many([work.bind()] * 30)

    with run_worker(app):
        try:
            wait_until(lambda: app.jobs.counts()["running"] == 2)

            assert read_queue_gauge(app, "stoker_ready_jobs") == 28
            assert read_queue_gauge(app, "stoker_blocked_jobs") == 28
            assert Admin(app.context).get_job_detail(handles[-1].id).why_waiting == "it waits for its limit"
        finally:
            finish_requested.set()


def test_limited_job_in_unserved_queue_raises_alert(url):
    with closing(Stoker(url, liveness=Liveness(alert_after=0.2))) as app:
        alerts = []
        app.on_alert(alerts.append)
        app.job(lambda: None, name="work", queue="unserved", limit=Limit(1)).enqueue()

        with run_worker(app, queues=["default"]):
            wait_until(lambda: alerts)

    assert alerts[0].kind == "queue_unserved"
    assert alerts[0].subjects == ["unserved/work"]
