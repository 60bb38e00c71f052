"""The handlers of the HTTP API.

A handler's docstring is published as the operation's OpenAPI summary. Its parameter names match the placeholders in
its path.
"""

from collections.abc import Callable

from stoker.admin.admin import Admin, JobDetail, Overview
from stoker.admin.batches import BatchRecord
from stoker.admin.jobs import BulkAction, JobPage
from stoker.admin.queues import QueueRecord
from stoker.admin.schedule_records import ScheduleRecord, parse_expression
from stoker.admin.workers import WorkerRecord
from stoker.client.job import enqueue_many
from stoker.client.remote import bind_json, find_job, list_declared_jobs
from stoker.errors import WrongState
from stoker.store.cluster.alerts import AlertRecord
from stoker.store.cluster.audit import AuditRecord
from stoker.store.jobs.catalog import CatalogEntry
from stoker.store.reporting.activity import ActivityPeriod
from stoker.store.reporting.failure_groups import FailureGroup
from stoker.web import schemas
from stoker.web.operation import Operation

OPERATIONS: list[Operation] = []


def _register_operation[F: Callable[..., object]](method: str, path: str, *, operation_id: str) -> Callable[[F], F]:
    """Return a decorator that appends a handler to `OPERATIONS`. Routes are matched in the order of registration."""

    def register_handler(handler: F) -> F:
        OPERATIONS.append(Operation(method=method, path=path, operation_id=operation_id, handler=handler))
        return handler

    return register_handler


@_register_operation("GET", "/overview", operation_id="get_overview")
def get_overview(admin: Admin) -> Overview:
    """What needs attention, counts by state, waiting jobs and workers."""
    return admin.get_overview()


@_register_operation("GET", "/activity", operation_id="list_activity")
def list_activity(admin: Admin, query: schemas.ActivityQuery) -> list[ActivityPeriod]:
    """Throughput, failures and waiting time, oldest first."""
    return admin.get_activity(query.span)


@_register_operation("GET", "/catalog", operation_id="list_declared_jobs")
def list_catalog_entries(admin: Admin) -> list[CatalogEntry]:
    """The jobs that can be enqueued, with their parameters and whether each is required."""
    return list_declared_jobs(admin.context)


@_register_operation("GET", "/jobs", operation_id="list_jobs")
def list_jobs(admin: Admin, query: schemas.JobQuery) -> JobPage:
    """Jobs, newest first. While the answer has a `before`, there may be more: pass it on."""
    return admin.jobs.page(**query.to_dict())


@_register_operation("POST", "/jobs", operation_id="enqueue")
def enqueue_job(admin: Admin, body: schemas.NewJob) -> schemas.EnqueueResponse:
    """Enqueue a declared job. It is durable once this has answered."""
    options = body.to_dict(exclude=("job", "app", "args", "expires_at"))
    options["expires"] = body.expires_at or body.expires
    job = find_job(admin.context, body.job, body.app).using(**options)
    (handle,) = enqueue_many(admin.context, [bind_json(job, body.args)], None)
    return schemas.EnqueueResponse(id=handle.id, duplicate=handle.duplicate)


@_register_operation("POST", "/jobs/bulk/{action}", operation_id="change_jobs")
def apply_bulk_action(admin: Admin, action: BulkAction, body: schemas.JobFilters) -> schemas.BulkActionResponse:
    """Retry, cancel or delete all the jobs that match. At least one filter is needed."""
    changed_count = sum(admin.jobs.apply_in_batches(action, body.to_dict()))
    return schemas.BulkActionResponse(jobs=changed_count)


@_register_operation("GET", "/jobs/{id}", operation_id="get_job")
def get_job(admin: Admin, id: int) -> JobDetail:
    """A job with its runs and result, and why it is waiting."""
    return admin.get_job_detail(id)


@_register_operation("POST", "/jobs/{id}/retry", operation_id="retry_job")
def retry_job(admin: Admin, id: int) -> None:
    """Run a failed or cancelled job again, or a scheduled one now."""
    admin.jobs.retry(id)


@_register_operation("POST", "/jobs/{id}/cancel", operation_id="cancel_job")
def cancel_job(admin: Admin, id: int) -> None:
    """Cancel a waiting job, or have a running one stopped."""
    if not admin.jobs.cancel(id):
        raise WrongState(f"job {id} has ended already.")


@_register_operation("GET", "/failures", operation_id="list_failures")
def list_failures(admin: Admin, query: schemas.LimitQuery) -> list[FailureGroup]:
    """Failed jobs by cause, the latest first."""
    return admin.jobs.failures(query.limit)


@_register_operation("GET", "/schedules", operation_id="list_schedules")
def list_schedules(admin: Admin, query: schemas.ScheduleQuery) -> list[ScheduleRecord]:
    """Schedules by name. For the next page, pass the last one's name and app as `after` and `after_app`."""
    schedules = admin.get_schedules(query.app)
    return schedules.page(search=query.search, after=(query.after, query.after_app), limit=query.limit)


@_register_operation("GET", "/schedules/{name}", operation_id="get_schedule")
def get_schedule(admin: Admin, name: str, query: schemas.AppQuery) -> ScheduleRecord:
    """One schedule."""
    return admin.get_schedules(query.app).get(name)


@_register_operation("PUT", "/schedules/{name}", operation_id="add_schedule")
def add_schedule(admin: Admin, name: str, query: schemas.AppQuery, body: schemas.NewSchedule) -> ScheduleRecord:
    """Add a schedule, or replace one that code does not declare."""
    # A schedule may enqueue another app's job, but a job of that name in the schedule's app takes precedence.
    catalog_entries = list_declared_jobs(admin.context)
    is_declared_by_app = any(entry.name == body.job and entry.app == query.app for entry in catalog_entries)
    job_app = query.app if is_declared_by_app else None
    call = bind_json(find_job(admin.context, body.job, job_app), body.args)
    schedules = admin.get_schedules_for_job(body.job, query.app)
    schedules.add(name, call, parse_expression(body.when), **body.to_dict(exclude=("job", "when", "args")))
    return schedules.get(name)


@_register_operation("PATCH", "/schedules/{name}", operation_id="edit_schedule")
def edit_schedule(admin: Admin, name: str, query: schemas.AppQuery, body: schemas.ScheduleChange) -> ScheduleRecord:
    """Change a schedule. For one that code declares, the change outlasts deploys, until it is reset."""
    when = None if body.when is None else parse_expression(body.when)
    schedules = admin.get_schedules(query.app)
    schedules.edit(name, when, **body.to_dict(exclude=("when",)))
    return schedules.get(name)


@_register_operation("DELETE", "/schedules/{name}", operation_id="remove_schedule")
def remove_schedule(admin: Admin, name: str, query: schemas.AppQuery) -> None:
    """Delete a schedule that code does not declare."""
    admin.get_schedules(query.app).remove(name)


@_register_operation("POST", "/schedules/{name}/pause", operation_id="pause_schedule")
def pause_schedule(admin: Admin, name: str, query: schemas.AppQuery, body: schemas.PauseRequest) -> None:
    """Stop a schedule from firing."""
    admin.get_schedules(query.app).pause(name, body.reason)


@_register_operation("POST", "/schedules/{name}/resume", operation_id="resume_schedule")
def resume_schedule(admin: Admin, name: str, query: schemas.AppQuery) -> None:
    """Start a paused or disabled schedule again."""
    admin.get_schedules(query.app).resume(name)


@_register_operation("POST", "/schedules/{name}/reset", operation_id="reset_schedule")
def reset_schedule(admin: Admin, name: str, query: schemas.AppQuery) -> None:
    """Make a schedule as its code says again."""
    admin.get_schedules(query.app).reset(name)


@_register_operation("POST", "/schedules/{name}/trigger", operation_id="trigger_schedule")
def trigger_schedule(admin: Admin, name: str, query: schemas.AppQuery) -> schemas.EnqueueResponse:
    """Run a schedule once now."""
    job_id = admin.get_schedules(query.app).trigger(name)
    return schemas.EnqueueResponse(id=job_id)


@_register_operation("GET", "/queues", operation_id="list_queues")
def list_queues(admin: Admin) -> list[QueueRecord]:
    """Queues, with their ready jobs."""
    return admin.queues.list()


@_register_operation("POST", "/queues/{name}/pause", operation_id="pause_queue")
def pause_queue(admin: Admin, name: str) -> None:
    """Have workers take no further jobs from a queue."""
    admin.queues.pause(name)


@_register_operation("POST", "/queues/{name}/resume", operation_id="resume_queue")
def resume_queue(admin: Admin, name: str) -> None:
    """Have workers take jobs from a queue again."""
    admin.queues.resume(name)


@_register_operation("GET", "/batches", operation_id="list_batches")
def list_batches(admin: Admin, query: schemas.BatchQuery) -> list[BatchRecord]:
    """Batches by name."""
    return admin.batches.list(**query.to_dict())


@_register_operation("GET", "/batches/{name}", operation_id="get_batch")
def get_batch(admin: Admin, name: str) -> BatchRecord:
    """One batch."""
    return admin.batches.get(name)


@_register_operation("GET", "/workers", operation_id="list_workers")
def list_workers(admin: Admin) -> list[WorkerRecord]:
    """Worker processes."""
    return admin.list_workers()


@_register_operation("GET", "/alerts", operation_id="list_alerts")
def list_alerts(admin: Admin, query: schemas.LimitQuery) -> list[AlertRecord]:
    """The latest alert about each thing."""
    return admin.list_alerts(query.limit)


@_register_operation("GET", "/audit", operation_id="list_changes")
def list_audit_entries(admin: Admin, query: schemas.AuditQuery) -> list[AuditRecord]:
    """Who changed what, the latest first."""
    return admin.list_audit_entries(query.limit, query.before)
