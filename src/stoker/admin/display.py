"""Formats values for the dashboard and the command line, so that both show the same text."""

from datetime import UTC, datetime

from stoker.admin.jobs import BulkAction
from stoker.formatting import format_duration, pluralize
from stoker.store.reporting.job_records import JobRecord

_ESTIMATE_SIGNIFICANT_DIGITS = 2
_PAST_TENSE_BY_ACTION: dict[BulkAction, str] = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}


def truncate_text(value: str, limit: int = 60) -> str:
    """Return `value` on one line of at most `limit` characters."""
    line = " ".join(value.split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def format_sentence(text: str) -> str:
    """Capitalize `text`, and end it with a period."""
    starts_with_url = "://" in text.partition(" ")[0]
    first_letter = text[:1] if starts_with_url else text[:1].upper()
    return f"{first_letter}{text[1:].removesuffix('.')}."


def format_count(count: int, estimated: bool = False) -> str:
    """Format a count as "12,345", or as "~12,000" if it is estimated."""
    if not estimated:
        return f"{count:,}"
    return f"~{round(count, _ESTIMATE_SIGNIFICANT_DIGITS - len(str(count))):,}"


def format_relative_time(instant: datetime | None) -> str:
    """Format an instant as "in 5m" or "5m ago", and None as an empty string."""
    if instant is None:
        return ""
    offset_seconds = (instant - datetime.now(UTC)).total_seconds()
    duration = format_duration(max(round(abs(offset_seconds)), 1))
    return f"in {duration}" if offset_seconds > 0 else f"{duration} ago"


def describe_bulk_result(action: BulkAction, count: int) -> str:
    return f"{_PAST_TENSE_BY_ACTION[action]} {pluralize(count, 'job')}."


def format_confirmation(action: BulkAction, count: int, is_exact: bool, filter_description: str) -> str:
    """Return the prompt before a bulk action. Unless `is_exact`, `count` is a lower bound."""
    qualifier = "" if is_exact else "at least "
    return f"{action.capitalize()} {qualifier}{pluralize(count, 'job')} with {filter_description}?"


def get_display_time(job: JobRecord) -> datetime | None:
    """Return when a finished job finished, when a running job started, or when any other job is due."""
    if job.finished_at:
        return job.finished_at
    return job.started_at if job.state == "running" else job.run_at


def format_progress(job: JobRecord) -> str | None:
    """Format a job's progress as "3 of 10", or as "3" if it has no total. Return None if it has no progress."""
    progress = job.progress
    if progress is None or progress.done is None:
        return None
    if progress.total:
        return f"{progress.done:,.15g} of {progress.total:,.15g}"
    return f"{progress.done:,.15g}"


def summarize_job(job: JobRecord) -> str:
    """Return the most relevant detail for a listing: the stop reason, progress, `reason` or last error."""
    if job.state == "running":
        if job.stopping:
            return f"stopping: {job.stopping}"
        return format_progress(job) or ""
    if job.reason:
        return job.reason
    if job.errors and job.state != "succeeded":
        return str(job.errors[-1])
    return ""
