"""Prometheus metrics: counters of this process's runs, and gauges of the whole database."""

import weakref
from collections.abc import Iterable, Mapping

from stoker.errors import DatabaseError, require_extra

require_extra("metrics", "Prometheus", "prometheus_client")

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stoker.admin.admin import Admin
from stoker.app import Stoker
from stoker.core.context import AppContext
from stoker.core.events import Event

_DURATION_BUCKETS_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)
_OUTCOMES_BY_EVENT_KIND = {
    "job_succeeded": "succeeded",
    "job_retrying": "retrying",
    "job_failed": "failed",
    "job_snoozed": "snoozed",
    "job_cancelled": "cancelled",
    "job_released": "released",
}
_instrumented_contexts: weakref.WeakSet[AppContext] = weakref.WeakSet()


def instrument(app: Stoker, registry: CollectorRegistry = REGISTRY) -> None:
    """Add the run counters and the database gauges to a registry that the application serves.

    Args:
        app: The app to measure.
        registry: Defaults to the global registry of `prometheus_client`.
    """
    register_run_metrics(app.context, registry)
    registry.register(DatabaseCollector(app))


def register_run_metrics(context: AppContext, registry: CollectorRegistry | None) -> None:
    """Count and time this process's runs. In multiprocess mode the values go to files, and `registry` may be None."""
    # If the application calls `instrument` under `stoker run --metrics`, both would write to the same files.
    if context in _instrumented_contexts:
        return
    _instrumented_contexts.add(context)
    run_counter = Counter("stoker_runs", "Runs that have ended.", ["name", "outcome"], registry=registry)
    duration_histogram = Histogram(
        "stoker_run_seconds", "How long runs took.", ["name"], registry=registry, buckets=_DURATION_BUCKETS_SECONDS
    )

    def record_event(event: Event) -> None:
        if outcome := _OUTCOMES_BY_EVENT_KIND.get(event.kind):
            run_counter.labels(event.fields["job"], outcome).inc()
            duration_histogram.labels(event.fields["job"]).observe(event.fields["seconds"])
        elif event.kind == "worker_started":
            # Create the series at zero, or PromQL's `increase` would miss each job's first failure.
            for job_name in context.registry.definitions:
                for outcome in ("succeeded", "retrying", "failed"):
                    run_counter.labels(job_name, outcome)

    context.events.listeners.append(record_event)


class DatabaseCollector(Collector):
    """Gauges that are read from the database at each scrape, so every process reports the same values.

    `instrument` registers one. In the multiprocess mode of `prometheus_client`, also register one in the registry that
    is created for a scrape.

    Args:
        app: The app whose database to read.
    """

    def __init__(self, app: Stoker | AppContext) -> None:
        self._admin = Admin(app.context if isinstance(app, Stoker) else app)

    def describe(self) -> Iterable[Metric]:
        """Return no metrics. Without this method, registration would call `collect` and connect to the database."""
        return []

    def collect(self) -> Iterable[Metric]:
        """Yield the gauges. During a database outage, yield only `stoker_database_up`."""
        try:
            overview = self._admin.get_overview()
            queues = self._admin.queues.list()
        except DatabaseError:
            overview = None
        yield GaugeMetricFamily("stoker_database_up", "Whether the database answered.", overview is not None)
        if overview is None:
            return
        yield _build_gauge("stoker_jobs", "Jobs by state.", "state", overview.counts)
        yield _build_gauge(
            "stoker_ready_jobs",
            "Jobs that are due and wait for a worker or a permit.",
            "queue",
            {queue.name: queue.ready + queue.blocked for queue in queues},
        )
        yield _build_gauge(
            "stoker_blocked_jobs",
            "Due jobs that wait for a key, a limit or a rate.",
            "queue",
            {queue.name: queue.blocked for queue in queues},
        )
        yield _build_gauge(
            "stoker_oldest_ready_seconds",
            "How long the oldest due job has waited.",
            "queue",
            {queue.name: queue.waited for queue in queues},
        )
        yield _build_gauge(
            "stoker_queue_paused",
            "Whether the queue is paused.",
            "queue",
            {queue.name: queue.paused for queue in queues},
        )
        worker_states = [worker.state for worker in overview.workers]
        yield _build_gauge(
            "stoker_workers",
            "Worker processes.",
            "state",
            {state: worker_states.count(state) for state in ("active", "stopping", "silent")},
        )
        finding_levels = [finding.level for finding in overview.attention]
        yield _build_gauge(
            "stoker_findings",
            "Health check findings that need attention.",
            "level",
            {level: finding_levels.count(level) for level in ("error", "warning")},
        )


def _build_gauge[K: str](name: str, description: str, label_name: str, values_by_label: Mapping[K, float]) -> Metric:
    gauge = GaugeMetricFamily(name, description, labels=[label_name])
    for label_value, value in values_by_label.items():
        gauge.add_metric([label_value], value)
    return gauge
