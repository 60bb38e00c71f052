"""The dashboard's GET handlers. Each reads the data for one template, and changes nothing."""

import contextlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from stoker.admin.admin import Admin
from stoker.admin.schedule_records import ScheduleRecord, parse_expression
from stoker.client.remote import list_declared_jobs
from stoker.errors import ConfigurationError, NotFound, StokerError
from stoker.schedules.options import Misfire, Overlap
from stoker.store.reporting.job_records import JobRecord
from stoker.web import schemas
from stoker.web.charts import build_charts
from stoker.web.requests import parse_fields
from stoker.web.responses import render_page

_PAGE_SIZE = 50
_OVERVIEW_FAILURE_LIMIT = 3
_OVERVIEW_FAILURE_MAX_AGE = timedelta(days=1)
_SKIP_RECORD_LIMIT = 10
_RUNNING_JOB_LIMIT = 200
_MAX_JOB_ID_DIGITS = 18  # Every number of this length fits in a signed 64-bit integer.


def render_overview(admin: Admin, request: Request) -> Response:
    span = parse_fields(request.query_params, schemas.ActivityQuery).span
    cutoff = datetime.now(UTC) - _OVERVIEW_FAILURE_MAX_AGE
    latest_groups = admin.jobs.failures(_OVERVIEW_FAILURE_LIMIT + 1)
    recent_groups = [group for group in latest_groups if group.failed_at and group.failed_at > cutoff]
    return render_page(
        request,
        "overview.html",
        overview=admin.get_overview(),
        failure_groups=recent_groups[:_OVERVIEW_FAILURE_LIMIT],
        has_more_failures=len(recent_groups) > _OVERVIEW_FAILURE_LIMIT,
        span=span,
        charts=build_charts(admin.get_activity(span)),
    )


def render_jobs(admin: Admin, request: Request) -> Response:
    query = parse_fields(request.query_params, schemas.JobQuery)
    filters = query.to_dict(exclude=("limit", "before"))
    is_first_page = query.before is None
    job_matching_id = _find_job_by_id(admin, query.search) if query.search and is_first_page else None
    state_counts, estimated_states = admin.count_jobs()
    catalog_entries = list_declared_jobs(admin.context)
    return render_page(
        request,
        "jobs.html",
        job_page=admin.jobs.page(**query.to_dict()),
        page_size=_PAGE_SIZE,
        job_matching_id=job_matching_id,
        filters={name: value for name, value in filters.items() if value},
        is_first_page=is_first_page,
        state_counts=state_counts,
        estimated_states=estimated_states,
        job_names=[entry.name for entry in catalog_entries],
        queue_names=sorted({entry.queue for entry in catalog_entries}),
    )


def _find_job_by_id(admin: Admin, search_text: str) -> JobRecord | None:
    """Return the job that `search_text` identifies, if the text is an existing job id such as "42" or "#42"."""
    digits = search_text.removeprefix("#")
    if not digits.isdecimal() or len(digits) > _MAX_JOB_ID_DIGITS:
        return None
    try:
        return admin.jobs.get(int(digits))
    except NotFound:
        return None


def render_job(admin: Admin, request: Request) -> Response:
    job_id = msgspec.convert(request.query_params.get("id"), int, strict=False)
    detail = admin.get_job_detail(job_id)
    job = detail.job
    job_worker = None
    if job.worker:
        job_worker = next((worker for worker in admin.list_workers() if worker.id == job.worker), None)
    catalog_entries = list_declared_jobs(admin.context)
    description = next((entry.description for entry in catalog_entries if entry.name == job.name), "")
    return render_page(request, "job.html", detail=detail, job=job, worker=job_worker, description=description)


def render_failures(admin: Admin, request: Request) -> Response:
    return render_page(request, "failures.html", failure_groups=admin.jobs.failures(_PAGE_SIZE), page_size=_PAGE_SIZE)


def render_schedules(admin: Admin, request: Request) -> Response:
    query = parse_fields(request.query_params, schemas.ScheduleQuery)
    records = admin.get_schedules().page(
        search=query.search, after=(query.after, query.after_app), limit=_PAGE_SIZE + 1
    )
    return render_page(
        request,
        "schedules.html",
        schedules=records[:_PAGE_SIZE],
        has_more=len(records) > _PAGE_SIZE,
        search=query.search,
    )


def render_schedule(admin: Admin, request: Request) -> Response:
    """Render one schedule. If the query holds the edit form's fields, also preview that edit."""
    fields = request.query_params
    schedules = admin.get_schedules(fields.get("app") or None)
    schedule = schedules.get(fields.get("name", ""))

    current_preview = None
    with contextlib.suppress(StokerError):  # A broken schedule has no preview. The page shows its `reason` instead.
        current_preview = schedules.preview(schedule.name)

    edit_preview = None
    edit_error = None
    if "when" in fields:
        try:
            edit_preview = schedules.preview(schedule.name, **parse_schedule_changes(schedule, fields))
        except ConfigurationError as error:
            # The page's heading already names the schedule.
            edit_error = error.unprefixed_message or str(error)

    return render_page(
        request,
        "schedule.html",
        schedule=schedule,
        current_preview=current_preview,
        skips=schedules.skips(schedule.name, _SKIP_RECORD_LIMIT),
        form={name: fields.get(name, value) for name, value in _get_editable_values(schedule).items()},
        edit_preview=edit_preview,
        edit_error=edit_error,
        choices={"misfire": get_args(Misfire.__value__), "overlap": get_args(Overlap.__value__)},
    )


def parse_schedule_changes(schedule: ScheduleRecord, fields: Mapping[str, str]) -> dict[str, Any]:
    """Return the edit form's `fields` that differ from `schedule`, as keyword arguments for `Schedules.edit`.

    Unchanged options are omitted, so that they do not become overrides and keep following the declaration in code.
    """
    changes: dict[str, Any] = {}
    for name, current_value in _get_editable_values(schedule).items():
        submitted_value = fields.get(name, "").strip()
        if submitted_value and submitted_value != current_value:
            changes[name] = submitted_value
    if "when" in changes:
        changes["when"] = parse_expression(changes["when"])
        changes.setdefault("tz", schedule.tz)
    return changes


def _get_editable_values(schedule: ScheduleRecord) -> dict[str, str | None]:
    return {"when": schedule.expression, "tz": schedule.tz, "misfire": schedule.misfire, "overlap": schedule.overlap}


def render_queues(admin: Admin, request: Request) -> Response:
    return render_page(request, "queues.html", queues=admin.queues.list(), backlogs=admin.list_backlogs())


def render_batches(admin: Admin, request: Request) -> Response:
    query = parse_fields(request.query_params, schemas.BatchQuery)
    batches = admin.batches.list(after=query.after, limit=query.limit + 1)
    return render_page(request, "batches.html", batches=batches[: query.limit], has_more=len(batches) > query.limit)


def render_workers(admin: Admin, request: Request) -> Response:
    workers = admin.list_workers()
    running_jobs = admin.jobs.page(state="running", limit=_RUNNING_JOB_LIMIT).jobs
    return render_page(
        request,
        "workers.html",
        workers=workers,
        running_jobs=running_jobs,
        is_job_list_truncated=len(running_jobs) >= _RUNNING_JOB_LIMIT,
    )


def render_alerts(admin: Admin, request: Request) -> Response:
    return render_page(request, "alerts.html", alerts=admin.list_alerts())


def render_audit_log(admin: Admin, request: Request) -> Response:
    query = parse_fields(request.query_params, schemas.AuditQuery)
    entries = admin.list_audit_entries(_PAGE_SIZE + 1, query.before)
    return render_page(request, "audit.html", entries=entries[:_PAGE_SIZE], has_more=len(entries) > _PAGE_SIZE)


# The keys are URL paths, relative to the dashboard's root.
PAGES: dict[str, Callable[[Admin, Request], Response]] = {
    "": render_overview,
    "jobs": render_jobs,
    "job": render_job,
    "failures": render_failures,
    "schedules": render_schedules,
    "schedule": render_schedule,
    "queues": render_queues,
    "batches": render_batches,
    "workers": render_workers,
    "alerts": render_alerts,
    "audit": render_audit_log,
}
