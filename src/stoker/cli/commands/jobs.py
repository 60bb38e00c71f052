"""`stoker jobs` and its subcommands."""

import sys
import textwrap
from dataclasses import dataclass
from typing import Annotated, cast

from cyclopts import App, Parameter
from msgspec.structs import asdict

from stoker.admin.display import (
    describe_bulk_result,
    format_confirmation,
    format_progress,
    format_relative_time,
    get_display_time,
    summarize_job,
    truncate_text,
)
from stoker.admin.jobs import BulkAction, JobFilters, Jobs, describe_filters
from stoker.cli.arguments import JsonOption, UrlOption
from stoker.cli.output import (
    format_compact_json,
    format_instant,
    print_blocks,
    print_fields,
    print_json,
    print_table,
    style_state,
)
from stoker.cli.target import open_admin
from stoker.errors import ConfigurationError, StokerError, WrongState
from stoker.formatting import format_duration
from stoker.jobs.states import State
from stoker.store.reporting.job_records import RunRecord

_COUNT_TIMEOUT_SECONDS = 2  # After this long, a bulk action stops counting its jobs and uses a lower bound.

command_group = App(name="jobs", help="List jobs, show one, or retry, cancel or delete one or many.")

YesOption = Annotated[bool, Parameter(name=("--yes", "-y"), help="Do not ask for confirmation.")]


@Parameter(name="*")
@dataclass(kw_only=True)
class FilterOptions:
    state: State | None = None
    "Only jobs in this state."
    name: str | None = None
    "Only jobs of this name."
    app: str | None = None
    "Only jobs of this app."
    queue: str | None = None
    "Only jobs in this queue."
    batch: str | None = None
    "Only jobs in this batch."
    cause: str | None = None
    "Only jobs that failed with this cause, as `stoker failures` lists it."
    search: str | None = None
    "Only jobs with this text in their name, key or arguments."


def _to_job_filters(options: FilterOptions | None) -> JobFilters:
    return cast(JobFilters, vars(options or FilterOptions()))


@command_group.default
@command_group.command(name="list")
def list_jobs(
    *,
    filters: FilterOptions | None = None,
    limit: int = 50,
    before: int | None = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """List jobs, newest first.

    Parameters
    ----------
    limit
        The maximum number of rows.
    before
        Only jobs with a lower id, for the next page.
    """
    admin = open_admin(url)
    jobs = admin.jobs.list(limit=limit, before=before, **_to_job_filters(filters))
    if json:
        print_json(jobs)
        return
    rows = [
        (
            str(job.id),
            job.name,
            style_state(job.state),
            job.queue,
            job.attempt,
            format_relative_time(get_display_time(job)),
            truncate_text(summarize_job(job)),
        )
        for job in jobs
    ]
    headings = ("ID", "JOB", "STATE", "QUEUE", "ATTEMPT", "WHEN", "DETAIL")
    print_table(headings, rows, empty_message=f"No such jobs in {admin.context.store_provider.settings.url}.")


@command_group.command(name="show")
def show_job(id: int, /, *, url: UrlOption = None, json: JsonOption = False) -> None:
    """Show one job, with each error's traceback."""
    detail = open_admin(url).get_job_detail(id)
    job = detail.job
    if json:
        print_json(
            {
                **asdict(job),
                "why_waiting": detail.why_waiting,
                "prerequisites": detail.prerequisites,
                "dependants": detail.dependants,
            }
        )
        return
    print_fields(
        {
            "job": f"{job.id} {job.name}",
            "state": style_state(job.state),
            "reason": detail.why_waiting or job.reason,
            "after": ", ".join(str(prerequisite.id) for prerequisite in detail.prerequisites),
            "key": job.key,
            "batch": job.batch,
            "stopping": job.stopping,
            "progress": format_progress(job),
            "queue": f"{job.queue}, priority {job.priority}",
            "schedule": f"{job.schedule}, for {format_instant(job.scheduled_for)}" if job.schedule else None,
            "arguments": format_compact_json(job.args),
            "result": None if job.result is None else format_compact_json(job.result),
            "attempt": job.attempt,
            "lost runs": job.lost or None,
            "enqueued": format_instant(job.created_at),
            "due": format_instant(job.run_at) if job.state == "scheduled" else None,
            "started": format_instant(job.started_at),
            "finished": format_instant(job.finished_at),
            "took": None if job.seconds is None else format_duration(job.seconds),
        }
    )
    for run in job.runs:
        _print_run(run)


def _print_run(run: RunRecord) -> None:
    heading = f"attempt {run.attempt} {run.kind} at {format_instant(run.finished_at)}"
    if run.type:
        heading += f": {run}"
    print_blocks("", heading)
    print_blocks(*(textwrap.indent(text.rstrip(), "    ") for text in (run.traceback, run.output) if text))


@command_group.command(name="retry")
def retry_jobs(
    id: int | None = None, /, *, filters: FilterOptions | None = None, yes: YesOption = False, url: UrlOption = None
) -> None:
    """Run failed or cancelled jobs again, or scheduled ones now: one by its id, or all that match."""
    jobs = open_admin(url).jobs
    if id is None or filters:
        # Only running scheduled jobs early needs confirmation.
        selects_scheduled = filters is not None and filters.state == "scheduled"
        _run_bulk_action(jobs, "retry", job_id=id, options=filters, should_confirm=selects_scheduled and not yes)
        return
    jobs.retry(id)
    print_blocks(f"Job {id} is ready.")


@command_group.command(name="cancel")
def cancel_jobs(
    id: int | None = None, /, *, filters: FilterOptions | None = None, yes: YesOption = False, url: UrlOption = None
) -> None:
    """Cancel waiting jobs, or stop running ones: one by its id, or all that match."""
    jobs = open_admin(url).jobs
    if id is None or filters:
        _run_bulk_action(jobs, "cancel", job_id=id, options=filters, should_confirm=not yes)
        return
    if not jobs.cancel(id):
        raise WrongState(f"job {id} has ended already: it is {jobs.get(id).state}.")
    status = "being stopped" if jobs.get(id).state == "running" else "cancelled"
    print_blocks(f"Job {id} is {status}.")


@command_group.command(name="delete")
def delete_jobs(
    id: int | None = None, /, *, filters: FilterOptions | None = None, yes: YesOption = False, url: UrlOption = None
) -> None:
    """Delete jobs permanently: one by its id, or all that match."""
    jobs = open_admin(url).jobs
    if id is None or filters:
        _run_bulk_action(jobs, "delete", job_id=id, options=filters, should_confirm=not yes)
        return
    job = jobs.get(id)  # Raises `NotFound` for an unknown id.
    if not jobs.apply_to_ids("delete", [job.id]):
        raise WrongState(f"job {id} is running, or another job waits for it. Cancel that first.")
    print_blocks(f"Job {id} is deleted.")


def _run_bulk_action(
    jobs: Jobs, action: BulkAction, *, job_id: int | None, options: FilterOptions | None, should_confirm: bool
) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    if job_id is not None:
        raise ConfigurationError(f"the id {job_id} and a filter are mutually exclusive. Give one.")
    filters = _to_job_filters(options)
    job_count, is_count_exact = jobs.count_targets(action, filters, timeout=_COUNT_TIMEOUT_SECONDS)
    if should_confirm and (job_count or not is_count_exact):
        _require_confirmation(format_confirmation(action, job_count, is_count_exact, describe_filters(filters)))

    description_column, bar_column, *_ = Progress.get_default_columns()
    progress = Progress(
        description_column,
        bar_column,
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    changed_count = 0
    with progress:
        task_id = progress.add_task(action, total=job_count if is_count_exact else None)
        try:
            for batch_count in jobs.apply_in_batches(action, filters):
                changed_count += batch_count
                progress.update(task_id, completed=changed_count)
        finally:  # Report after Ctrl-C too, since the batches so far have been committed.
            progress.stop()
            print_blocks(describe_bulk_result(action, changed_count))


def _require_confirmation(question: str) -> None:
    if not sys.stdin.isatty():
        raise ConfigurationError(f"{question} There is no terminal to ask on. Give --yes.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise StokerError("nothing was changed.")
