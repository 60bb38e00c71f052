"""Finds the problems with workers, queues, schedules and alerts that need an operator's attention."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from stoker.admin.workers import Backlog, WorkerRecord
from stoker.formatting import format_duration, pluralize
from stoker.schedules.schedule import Schedule
from stoker.store.cluster import alerts
from stoker.store.cluster.alerts import AlertRecord
from stoker.store.schedules import operations
from stoker.store.schedules.operations import ScheduleRow
from stoker.store.store import Store

type Level = Literal["error", "warning"]

_SCHEDULE_OVERDUE_SECONDS = 60
_BACKLOG_WARNING_SECONDS = 300
_MIN_SKIPS_FOR_WARNING = 3
_MAX_FINDINGS_PER_CHECK = 20
_MAX_INSPECTED_ALERTS = 200


class Finding(Struct, frozen=True):
    """A problem that needs an operator's attention.

    Attributes:
        level: "error" or "warning".
        kind: An identifier for the type of problem, such as "no_worker".
        message: What is wrong.
        remedy: What to do about it. Its name in JSON is `cure`.
        subject: The name of the affected queue, job or schedule, or None.
        app: The app of the affected schedule, or None.
    """

    level: Level
    kind: str
    message: str
    remedy: str = msgspec.field(name="cure")
    subject: str | None = None
    app: str | None = None


def run_health_checks(store: Store, backlogs: list[Backlog], workers: list[WorkerRecord]) -> list[Finding]:
    """Return the findings of all checks, errors first."""
    latest_alerts = alerts.list_latest_alerts(store, _MAX_INSPECTED_ALERTS)
    return sort_findings(
        [
            *_find_silent_workers(workers),
            *_find_unhealthy_workers(workers),
            *_find_paused_queues(backlogs),
            *_find_backlog_problems(backlogs, workers),
            *_find_schedule_problems(store, latest_alerts),
            *_find_undelivered_alerts(latest_alerts),
        ]
    )


def sort_findings(findings: list[Finding]) -> list[Finding]:
    """Return `findings` with errors before warnings, and otherwise in the same order."""
    return sorted(findings, key=lambda finding: finding.level != "error")


def _find_silent_workers(workers: list[WorkerRecord]) -> Iterator[Finding]:
    silent_workers = [worker for worker in workers if worker.state == "silent"]
    for worker in silent_workers[:_MAX_FINDINGS_PER_CHECK]:
        message = f"worker {worker.pid} on {worker.host} has been silent for {format_duration(worker.seen_ago)}"
        if worker.running:
            message += f", and holds {pluralize(worker.running, 'job')}"
        remedy = "It is dead, frozen or disconnected. Start a worker, which recovers its jobs and removes its lease."
        yield Finding("error", "worker_stale", message, remedy)


def _find_unhealthy_workers(workers: list[WorkerRecord]) -> Iterator[Finding]:
    unhealthy_workers = [worker for worker in workers if worker.health_error and worker.state != "silent"]
    for worker in unhealthy_workers[:_MAX_FINDINGS_PER_CHECK]:
        message = f"worker {worker.pid} on {worker.host} is unhealthy: {worker.health_error}"
        yield Finding("error", "worker_unhealthy", message, "Fix that error. The worker keeps retrying meanwhile.")


def _find_paused_queues(backlogs: list[Backlog]) -> Iterator[Finding]:
    for queue in sorted({backlog.queue for backlog in backlogs if backlog.paused}):
        queue_backlogs = [backlog for backlog in backlogs if backlog.queue == queue]
        message = f'queue "{queue}" is paused, with {_describe_total_backlog(queue_backlogs)}'
        yield Finding("warning", "queue_paused", message, "Resume it when its jobs may run.", subject=queue)


def _find_backlog_problems(backlogs: list[Backlog], workers: list[WorkerRecord]) -> Iterator[Finding]:
    """Check the backlogs of the queues that are not paused."""
    longest_wait_first = sorted(
        (backlog for backlog in backlogs if not backlog.paused), key=lambda backlog: -backlog.waited
    )
    if longest_wait_first and all(worker.state == "silent" for worker in workers):
        message = f"no worker is running, with {_describe_total_backlog(longest_wait_first)}"
        yield Finding("error", "no_worker", message, "Start one with: stoker run TARGET")
        return
    yield from _find_unserved_jobs(longest_wait_first, workers)
    yield from _find_delayed_queues(longest_wait_first)


def _find_unserved_jobs(backlogs: list[Backlog], workers: list[WorkerRecord]) -> Iterator[Finding]:
    apps = {backlog.app for backlog in backlogs if backlog.app} | {worker.app for worker in workers}
    unserved_backlogs = [backlog for backlog in backlogs if not backlog.served]
    for backlog in unserved_backlogs[:_MAX_FINDINGS_PER_CHECK]:
        job_label = f'job "{backlog.name}"'
        if backlog.app and len(apps) > 1:
            job_label += f' of app "{backlog.app}"'
        summary = _describe_backlog(backlog)
        if backlog.is_rejected:
            message = f"the stored arguments of {job_label} fit no live worker's signature: {summary}"
            remedy = (
                "Deploy code that accepts them, or they will fail. `stoker check TARGET --url URL` says what differs."
            )
        else:
            message = f'no worker serves {job_label} in queue "{backlog.queue}": {summary}'
            remedy = "Start a worker that has this job's code and serves that queue, or cancel the jobs."
        yield Finding("error", "unserved", message, remedy, subject=backlog.name)


def _find_delayed_queues(longest_wait_first: list[Backlog]) -> Iterator[Finding]:
    # In reverse order, each queue's longest wait is assigned last.
    oldest_backlog_by_queue = {
        backlog.queue: backlog
        for backlog in reversed(longest_wait_first)
        if backlog.served and backlog.waited > _BACKLOG_WARNING_SECONDS
    }
    for backlog in list(oldest_backlog_by_queue.values())[:_MAX_FINDINGS_PER_CHECK]:
        message = f'queue "{backlog.queue}" is behind on job "{backlog.name}": {_describe_backlog(backlog)}'
        if backlog.blocked > backlog.jobs:
            remedy = "Most wait for a key, a limit or a rate, so more workers would not help. Raise the limit or rate."
        else:
            remedy = "Add workers, or raise --concurrency."
        yield Finding("warning", "backlog", message, remedy, subject=backlog.queue)


def _find_schedule_problems(store: Store, latest_alerts: list[AlertRecord]) -> Iterator[Finding]:
    now = store.read_time()
    scans = (
        operations.scan_broken_disabled_or_overdue(store, _SCHEDULE_OVERDUE_SECONDS),
        _scan_overdue_schedules(store, latest_alerts),
        operations.scan_failing(store),
    )
    reported_ids: set[int] = set()
    for rows in scans:
        finding_count = 0  # Each scan has its own limit, and only rows with a new finding count towards it.
        for row in rows:
            finding = _diagnose_schedule(row, now)
            if finding is None or row.schedule.id in reported_ids:
                continue
            reported_ids.add(row.schedule.id)
            yield finding
            finding_count += 1
            if finding_count == _MAX_FINDINGS_PER_CHECK:
                break


def _scan_overdue_schedules(store: Store, latest_alerts: list[AlertRecord]) -> Iterator[ScheduleRow]:
    for alert in latest_alerts:
        if alert.kind == "schedule_overdue":
            yield from operations.read_schedules(store, alert.app, alert.subject)


def _diagnose_schedule(row: ScheduleRow, now: float) -> Finding | None:
    """Return the schedule's most serious problem, if it has one."""
    schedule = row.schedule

    def build_finding(level: Level, kind: str, problem: str, remedy: str) -> Finding:
        message = f'schedule "{schedule.name}" {problem}'
        return Finding(level, kind, message, remedy, subject=schedule.name, app=schedule.app)

    if row.error or not isinstance(schedule, Schedule):
        remedy = "Edit it, or remove it and add it again."
        return build_finding("error", "schedule_broken", f"is broken: {row.error}", remedy)
    if schedule.state == "retired":
        return None
    status = schedule.status
    if schedule.state == "disabled":
        problem = f"is disabled: {status.last_error or status.reason}"
        return build_finding("error", "schedule_disabled", problem, "Fix the cause, then resume it.")
    if status.next_run_at is not None and now - status.next_run_at > _SCHEDULE_OVERDUE_SECONDS:
        problem = f"was due {format_duration(now - status.next_run_at)} ago"
        return build_finding("error", "schedule_overdue", problem, f'Start a worker of the app "{schedule.app}".')
    seconds_since_success = now - (status.last_success_at or status.effective_since)
    if schedule.spec.expect_success_within and seconds_since_success > schedule.spec.expect_success_within:
        problem = f"has had no success for {format_duration(seconds_since_success)}"
        return build_finding("error", "schedule_overdue", problem, "See its latest runs.")
    if status.consecutive_failures and schedule.is_ticking:
        occasions = f"the last {status.consecutive_failures} times" if status.consecutive_failures > 1 else "last time"
        problem = f"failed {occasions}: {status.last_error}"
        return build_finding("warning", "schedule_failing", problem, "Fix the cause, then trigger it.")
    if status.consecutive_skips >= _MIN_SKIPS_FOR_WARNING and schedule.is_ticking:
        remedy = "Its last run may have hung. Cancel that run, or give the job a timeout."
        return build_finding(
            "warning", "schedule_skipping", f"has skipped {status.consecutive_skips:,} ticks in a row", remedy
        )
    return None


def _find_undelivered_alerts(latest_alerts: list[AlertRecord]) -> Iterator[Finding]:
    # `tries` includes an attempt that is in progress, so only a second one shows that delivery has failed.
    if undelivered_count := sum(alert.undelivered for alert in latest_alerts if alert.tries > 1):
        message = f"{pluralize(undelivered_count, 'alert')} could not be delivered"
        yield Finding("warning", "alerts_undelivered", message, "The workers' logs say why delivery fails.")


def _describe_total_backlog(backlogs: list[Backlog]) -> str:
    ready_count = sum(backlog.jobs for backlog in backlogs)
    blocked_count = sum(backlog.blocked for backlog in backlogs)
    if not ready_count:
        return f"{pluralize(blocked_count, 'job')} waiting"
    if not blocked_count:
        return f"{pluralize(ready_count, 'job')} ready"
    return f"{pluralize(ready_count, 'job')} ready and {blocked_count:,} more waiting"


def _describe_backlog(backlog: Backlog) -> str:
    count_phrases = []
    if backlog.jobs:
        count_phrases.append(f"{backlog.jobs:,} ready")
    if backlog.blocked:
        count_phrases.append(f"{backlog.blocked:,} blocked")
    prefix = "about " if backlog.estimated else ""
    return f"{prefix}{' and '.join(count_phrases)}, for up to {format_duration(backlog.waited)}"
