"""`Admin`, the facade over all operator functions, which the dashboard, the HTTP API and the command line call."""

from typing import Literal, NamedTuple

from msgspec import Struct

from stoker.admin.batches import Batches
from stoker.admin.health_checks import Finding, run_health_checks
from stoker.admin.jobs import Jobs, check_limit
from stoker.admin.queues import Queues
from stoker.admin.schedules import Schedules
from stoker.admin.wait_reasons import explain_wait
from stoker.admin.workers import Backlog, WorkerRecord, list_backlogs, list_workers
from stoker.core.context import AppContext
from stoker.errors import ConfigurationError
from stoker.jobs.definition import check_name
from stoker.jobs.states import State
from stoker.store.cluster import alerts, audit
from stoker.store.reporting import activity, job_counts, job_records
from stoker.store.reporting.job_records import JobRecord
from stoker.store.schedules import revisions

type ActivitySpan = Literal["1h", "24h", "7d"]


class _ActivityResolution(NamedTuple):
    period_count: int
    period_minutes: int


_RESOLUTION_BY_SPAN: dict[ActivitySpan, _ActivityResolution] = {
    "1h": _ActivityResolution(period_count=60, period_minutes=1),
    "24h": _ActivityResolution(period_count=72, period_minutes=20),
    "7d": _ActivityResolution(period_count=84, period_minutes=120),
}
_MAX_RELATED_JOBS = 25
_MAX_AUDIT_ID = 2**63 - 1


class Overview(Struct, frozen=True):
    """The status of a whole database.

    Attributes:
        database: The database's URL, without its password.
        attention: The problems that need an operator's attention, errors first.
        counts: The number of jobs in each state.
        estimated: The states whose count is an estimate.
        waiting: The due jobs, grouped by queue, name and app.
        workers: The workers that have a lease, oldest first.
    """

    database: str
    attention: list[Finding]
    counts: dict[State, int]
    estimated: list[State]
    waiting: list[Backlog]
    workers: list[WorkerRecord]


class JobDetail(Struct, frozen=True):
    """A job, with the jobs that it is related to.

    Attributes:
        job: The job.
        why_waiting: Why a scheduled, blocked or ready job has not started. None in any other state.
        prerequisites: At most 25 of the jobs that it depends on.
        dependants: At most 25 of the jobs that depend on it.
    """

    job: JobRecord
    why_waiting: str | None
    prerequisites: list[JobRecord]
    dependants: list[JobRecord]


class Admin:
    """Queries and changes the jobs, queues, batches and schedules of every app in the database of `context`."""

    def __init__(self, context: AppContext) -> None:
        self.context = context
        self._get_store = context.store_provider.get_store
        self.jobs = Jobs(self._get_store)
        self.queues = Queues(self._get_store)
        self.batches = Batches(self._get_store)

    def get_schedules(self, app: str | None = None) -> Schedules:
        """Return the stored schedules of `app`, or of every app if `app` is None."""
        app_name = check_name(app, "app") if app else None
        return Schedules(self._get_store, app=app_name, declared={}, tz=self.context.config.timezone)

    def get_schedules_for_job(self, job: str, app: str | None) -> Schedules:
        """Return the schedules of the app that should own a new schedule for `job`. Only its workers will fire it.

        Raises:
            ConfigurationError: `app` is unknown, or is None and cannot be inferred.
        """
        config = self.context.config
        registry = self.context.registry
        if app in (None, config.name) and job in registry.definitions:
            return Schedules(self._get_store, app=config.name, declared=registry.schedules, tz=config.timezone)
        known_apps = revisions.list_apps(self._get_store())
        matching_apps = [known_app for known_app in known_apps if app in (None, known_app)]
        if len(matching_apps) != 1:
            raise ConfigurationError(
                f"app must name the app whose workers fire the schedule, got {app!r:.80}. "
                f"The apps are: {', '.join(known_apps) or 'none'}."
            )
        return self.get_schedules(matching_apps[0])

    def get_overview(self) -> Overview:
        store = self._get_store()
        backlogs = list_backlogs(store)
        workers = list_workers(store)
        findings = run_health_checks(store, backlogs, workers)
        state_counts = job_counts.count_states(store)
        return Overview(
            database=str(store.settings.url),
            attention=findings,
            counts=state_counts.counts,
            estimated=state_counts.estimated_states,
            waiting=backlogs,
            workers=workers,
        )

    def count_jobs(self) -> job_counts.StateCounts:
        """Count the jobs in each state in bounded time, estimating the large counts."""
        return job_counts.count_states(self._get_store())

    def list_backlogs(self) -> list[Backlog]:
        return list_backlogs(self._get_store())

    def list_workers(self) -> list[WorkerRecord]:
        return list_workers(self._get_store())

    def get_activity(self, span: ActivitySpan = "1h") -> list[activity.ActivityPeriod]:
        resolution = _RESOLUTION_BY_SPAN[span]
        return activity.read_periods(
            self._get_store(), period_count=resolution.period_count, period_minutes=resolution.period_minutes
        )

    def list_alerts(self, limit: int = 100) -> list[alerts.AlertRecord]:
        return alerts.list_latest_alerts(self._get_store(), check_limit(limit))

    def list_audit_entries(self, limit: int = 50, before: int | None = None) -> list[audit.AuditRecord]:
        before_id = min(before or _MAX_AUDIT_ID, _MAX_AUDIT_ID)
        return audit.list_entries(self._get_store(), check_limit(limit), before_id)

    def get_job_detail(self, id: int) -> JobDetail:
        job = self.jobs.get(id)
        store = self._get_store()
        related_jobs = job_records.read_related_jobs(store, id, _MAX_RELATED_JOBS)
        return JobDetail(
            job=job,
            why_waiting=explain_wait(store, job, related_jobs.prerequisites),
            prerequisites=related_jobs.prerequisites,
            dependants=related_jobs.dependants,
        )
