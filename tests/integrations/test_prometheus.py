"""The metrics that the Prometheus integration and `stoker run --metrics` expose."""

from pathlib import Path

from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from stoker.integrations import prometheus
from support.embedded_worker import run_worker
from support.ports import find_free_port
from support.processes import has_exited
from support.waiting import wait_until
from support.web import fetch_response, fetch_status

APPS_DIRECTORY = Path(__file__).parent / "apps"


def fetch_succeeded_counts(port):
    """Return the `succeeded` samples of `stoker_runs_total` and `stoker_jobs`, or [] if the port is not open yet."""
    response = fetch_response(port, "/metrics")
    if response is None:
        return []
    return [
        sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
        if sample.name in ("stoker_runs_total", "stoker_jobs") and "succeeded" in sample.labels.values()
    ]


def test_instrument_adds_metrics_to_applications_registry(app):
    registry = CollectorRegistry()
    prometheus.instrument(app, registry)
    job = app.job(lambda: None, name="work")
    job.using(queue="unserved").enqueue()

    with run_worker(app, queues=["default"]):
        job.enqueue().result()

    assert registry.get_sample_value("stoker_runs_total", {"name": "work", "outcome": "succeeded"}) == 1
    assert registry.get_sample_value("stoker_runs_total", {"name": "work", "outcome": "failed"}) == 0
    assert registry.get_sample_value("stoker_oldest_ready_seconds", {"queue": "unserved"}) > 0
    assert registry.get_sample_value("stoker_oldest_ready_seconds", {"queue": "default"}) == 0


def test_metrics_are_summed_across_recycled_worker_processes(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "metrics_job.py")
    metrics_port = find_free_port()
    web_port = find_free_port()
    shop.app.enqueue_many(shop.work.bind(index) for index in range(60))

    supervisor = sqlite_project.start_worker(
        "--processes", 2, "--max-jobs", 10, "--metrics", metrics_port, "--web", web_port
    )
    wait_until(lambda: fetch_succeeded_counts(metrics_port) == [60, 60])

    assert len({event.pid for event in sqlite_project.read_events("ran")}) >= 6
    assert fetch_status(web_port, "/") == 401

    processes = supervisor.list_process_tree()

    assert supervisor.stop() == 0
    wait_until(lambda: all(has_exited(process.pid) for process in processes))
