"""The dashboard's POST handlers, which apply its forms.

Each form has a `back` field with the URL of its page. A handler returns either a flash message, which is shown after a
redirect to that URL, or a complete response such as a confirmation page.
"""

from collections.abc import Callable

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response

from stoker.admin import display
from stoker.admin.admin import Admin
from stoker.admin.jobs import BulkAction, describe_filters
from stoker.errors import ConfigurationError
from stoker.formatting import pluralize
from stoker.web import schemas
from stoker.web.pages import parse_schedule_changes
from stoker.web.requests import parse_fields, read_form
from stoker.web.responses import redirect_with_flash, render_page, sanitize_return_url
from stoker.web.templating import build_url

type FormHandler = Callable[[Admin, Request, QueryParams], Response | str]

_COUNT_TIMEOUT_SECONDS = 0.1


async def handle_form(handler: FormHandler, admin: Admin, request: Request) -> Response:
    """Read the form, and run `handler` in a thread, as it blocks on the database."""
    form = await read_form(request)
    result = await run_in_threadpool(handler, admin, request, form)
    if isinstance(result, str):
        return redirect_with_flash(form.get("back", ""), result)
    return result


def change_selected_jobs(admin: Admin, request: Request, form: QueryParams) -> Response | str:
    """Retry, cancel or delete the jobs in the form's `id` fields. Deleting requires confirmation."""
    action = _parse_bulk_action(form)
    job_ids = msgspec.convert(form.getlist("id"), list[int], strict=False)
    if not job_ids:
        return "No job was selected."
    if action == "delete" and "confirmed" not in form:
        return _render_confirmation(request, form, action, question=f"Delete {pluralize(len(job_ids), 'job')}?")

    changed_count = admin.jobs.apply_to_ids(action, job_ids)
    if not changed_count:
        return f"Nothing changed: {action} does not apply in that state."
    message = display.describe_bulk_result(action, changed_count)
    if changed_count < len(job_ids):
        message += f" It does not apply to the other {len(job_ids) - changed_count:,}."
    if action == "delete" and form.get("back", "").startswith("./job?"):
        # The deleted job's page no longer exists.
        return redirect_with_flash(build_url("jobs"), message)
    return message


def change_matching_jobs(admin: Admin, request: Request, form: QueryParams) -> Response | str:
    """Retry, cancel or delete all jobs that match the form's filters, after confirmation."""
    action = _parse_bulk_action(form)
    filters = parse_fields(form, schemas.JobFilters).to_dict()
    if "confirmed" in form:
        changed_count = sum(admin.jobs.apply_in_batches(action, filters))
        return display.describe_bulk_result(action, changed_count)

    target_count, is_exact = admin.jobs.count_targets(action, filters, _COUNT_TIMEOUT_SECONDS)
    if is_exact and not target_count:
        return f"There is no such job to {action}."
    question = display.format_confirmation(action, target_count, is_exact, describe_filters(filters))
    return _render_confirmation(request, form, action, question)


def change_schedule(admin: Admin, request: Request, form: QueryParams) -> Response | str:
    schedules = admin.get_schedules(form.get("app") or None)
    name = form.get("name", "")
    match form.get("action"):
        case "trigger":
            job_id = schedules.trigger(name)
            return f'Schedule "{name}" made job {job_id}.'
        case "pause":
            schedules.pause(name, reason=form.get("reason", "").strip() or None)
        case "resume":
            schedules.resume(name)
        case "reset":
            schedules.reset(name)
        case "save":
            changes = parse_schedule_changes(schedules.get(name), form)
            if not changes:
                return "Nothing changed."
            schedules.edit(name, **changes)
            return f'Schedule "{name}" is saved.'
        case "remove":
            if "confirmed" not in form:
                return _render_confirmation(request, form, "remove", question=f'Remove the schedule "{name}"?')
            schedules.remove(name)
            return redirect_with_flash(build_url("schedules"), f'Schedule "{name}" is removed.')
        case _:
            return "Nothing changed."
    return f'Schedule "{name}" is {schedules.get(name).state}.'


def change_queue(admin: Admin, request: Request, form: QueryParams) -> str:
    name = form.get("name", "")
    match form.get("action"):
        case "pause":
            admin.queues.pause(name)
            return f'Queue "{name}" is paused.'
        case "resume":
            admin.queues.resume(name)
            return f'Queue "{name}" is active.'
        case _:
            raise ConfigurationError("a queue can be paused or resumed.")


def _parse_bulk_action(form: QueryParams) -> BulkAction:
    return msgspec.convert(form.get("action"), BulkAction)  # type: ignore[no-any-return]


def _render_confirmation(request: Request, form: QueryParams, action: str, question: str) -> Response:
    """Render a page that submits `form` again, with the field `confirmed` added."""
    return render_page(
        request,
        "confirm.html",
        question=question,
        action=action,
        fields=form.multi_items(),
        return_url=sanitize_return_url(form.get("back", "")),
    )


# The keys are URL paths, relative to the dashboard's root.
ACTIONS: dict[str, FormHandler] = {
    "change-jobs": change_selected_jobs,
    "change-matching": change_matching_jobs,
    "change-schedule": change_schedule,
    "change-queue": change_queue,
}
