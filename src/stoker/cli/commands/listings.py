"""The read-only list commands: `stoker workers`, `failures`, `batches`, `alerts` and `audit`."""

from typing import Annotated

from cyclopts import Parameter
from rich.table import Table
from rich.text import Text

from stoker.admin.display import format_count, format_relative_time, truncate_text
from stoker.admin.workers import WorkerRecord
from stoker.cli.arguments import JsonOption, UrlOption
from stoker.cli.output import build_table, print_blocks, print_json, print_table, style_state
from stoker.cli.target import open_admin

_MAX_ERROR_CHARACTERS = 80
_MAX_ALERT_CHARACTERS = 200

LimitOption = Annotated[int, Parameter(help="The maximum number of rows.")]


def list_workers(*, url: UrlOption = None, json: JsonOption = False) -> None:
    """List worker processes."""
    workers = open_admin(url).list_workers()
    if json:
        print_json(workers)
    else:
        print_blocks(render_workers(workers))


def render_workers(workers: list[WorkerRecord]) -> Table | Text:
    if not workers:
        return Text("No worker is running.")
    rows = [
        (
            f"{worker.host}:{worker.pid}",
            worker.app,
            style_state(worker.state),
            f"{worker.running} of {worker.concurrency}",
            ", ".join(worker.queues or ["all"]),
            format_relative_time(worker.started_at),
        )
        for worker in workers
    ]
    return build_table(("WORKER", "APP", "STATE", "RUNNING", "QUEUES", "STARTED"), rows)


def list_failures(*, limit: LimitOption = 50, url: UrlOption = None, json: JsonOption = False) -> None:
    """List failed jobs by cause. Retry a group with: stoker jobs retry --cause CAUSE."""
    groups = open_admin(url).jobs.failures(limit)
    if json:
        print_json(groups)
        return
    rows = [
        (
            group.cause,
            group.name,
            format_count(group.jobs) + ("+" if group.has_more else ""),
            format_relative_time(group.failed_at),
            truncate_text(f"{group.type}: {group.message}", _MAX_ERROR_CHARACTERS),
        )
        for group in groups
    ]
    print_table(("CAUSE", "JOB", "FAILED", "LATEST", "ERROR"), rows, empty_message="No job has failed.")


def list_batches(
    *, after: str | None = None, limit: LimitOption = 50, url: UrlOption = None, json: JsonOption = False
) -> None:
    """List batches by name, with their progress.

    Parameters
    ----------
    after
        Only batches after this name, for the next page.
    """
    batches = open_admin(url).batches.list(after=after, limit=limit)
    if json:
        print_json(batches)
        return
    rows = [
        (
            batch.name,
            f"{int(batch.progress * 100)}%",
            format_count(batch.total, batch.estimated),
            batch.counts["running"],
            batch.counts["failed"],
        )
        for batch in batches
    ]
    print_table(("BATCH", "DONE", "JOBS", "RUNNING", "FAILED"), rows, empty_message="No job is in a batch.")


def list_alerts(*, limit: LimitOption = 50, url: UrlOption = None, json: JsonOption = False) -> None:
    """List the latest alert about each subject."""
    alerts = open_admin(url).list_alerts(limit)
    if json:
        print_json(alerts)
        return
    rows = [
        (format_relative_time(alert.raised_at), alert.kind, truncate_text(alert.message, _MAX_ALERT_CHARACTERS))
        for alert in alerts
    ]
    print_table(("WHEN", "KIND", "MESSAGE"), rows, empty_message="No alerts.")


def list_audit_entries(
    *, before: int | None = None, limit: LimitOption = 50, url: UrlOption = None, json: JsonOption = False
) -> None:
    """List who changed what, the latest first.

    Parameters
    ----------
    before
        Only entries with a lower id, for the next page.
    """
    entries = open_admin(url).list_audit_entries(limit, before)
    if json:
        print_json(entries)
        return
    rows = [
        (
            str(entry.id),
            format_relative_time(entry.at),
            truncate_text(entry.actor),
            entry.action,
            truncate_text(entry.subject),
            truncate_text(entry.detail),
        )
        for entry in entries
    ]
    print_table(("ID", "WHEN", "WHO", "ACTION", "WHAT", "DETAIL"), rows, empty_message="No one has changed anything.")
