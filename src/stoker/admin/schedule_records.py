"""The records that describe schedules to users, and the text form of a schedule's expression."""

from collections.abc import Mapping
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from stoker.durations import to_datetime, to_duration_string
from stoker.errors import ScheduleError
from stoker.jobs import redaction
from stoker.schedules.descriptions import describe_timetable
from stoker.schedules.interval import Every
from stoker.schedules.schedule import Schedule, ScheduleState
from stoker.schedules.time_zones import resolve_zone
from stoker.schedules.timetable import Timetable
from stoker.store.reporting.job_records import to_optional_datetime
from stoker.store.schedules.operations import ScheduleRow
from stoker.store.schedules.repository import BrokenSchedule

_INTERVAL_PREFIX = "every "
_PREVIEW_TICK_COUNT = 5


class RecentRun(Struct, frozen=True):
    """A finished run of a schedule.

    Attributes:
        job: The job's id.
        state: The job's final state: "succeeded", "failed" or "cancelled".
    """

    job: int
    state: str


class ScheduleRecord(Struct, frozen=True):
    """A snapshot of a schedule. If the stored schedule cannot be decoded, the fields after `in_code` have defaults.

    Attributes:
        name: The schedule's name, which is unique within its app.
        app: The app whose workers fire the schedule.
        state: "active", "paused", "disabled" (by `disable_after`), "ended" (it has no further tick), "retired" (no
            live worker declares it) or "broken" (it cannot be read or fired).
        reason: Why the schedule is paused, disabled or broken, or None.
        in_code: Whether the schedule is declared in code, rather than added at run time.
        overridden: The names of the options that an operator has made differ from the code.
        job: The name of the job that the schedule enqueues.
        args: The job's arguments, as JSON types, with redacted values replaced by a placeholder.
        when: An English description of when the schedule fires.
        expression: The cron expression or interval, such as "every 90s". None for any other trigger, or for several.
        tz: The name of the schedule's time zone.
        misfire: The policy for missed ticks: "latest", "skip" or "all".
        overlap: The policy for a tick while an earlier run is unfinished: "skip", "queue", "allow" or "replace".
        next_run_at: When the next run is due, including jitter, or None if there is no next run.
        last_run_at: When the latest finished run ended, or None.
        last_success_at: When the latest successful run ended, or None.
        last_job: The job id of the latest finished run, or None.
        last_state: The final state of that job, or None.
        last_error: The error of the latest failed run, or None. A later success does not clear it.
        failures: The number of consecutive failed runs.
        recent: The latest finished runs, at most 12, oldest first.
    """

    name: str
    app: str
    state: ScheduleState
    reason: str | None
    in_code: bool
    overridden: list[str] = []
    job: str | None = None
    args: Any = None
    when: str = ""
    expression: str | None = None
    tz: str | None = None
    misfire: str | None = None
    overlap: str | None = None
    next_run_at: datetime | None = None
    last_run_at: datetime | None = None
    last_success_at: datetime | None = None
    last_job: int | None = None
    last_state: str | None = None
    last_error: str | None = None
    failures: int = 0
    recent: list[RecentRun] = []


class SkipRecord(Struct, frozen=True):
    """Consecutive ticks of a schedule that created no job.

    Attributes:
        reason: "missed" if the `misfire` policy dropped the ticks, or "overlap" if an earlier run was unfinished.
        first: The first skipped tick.
        last: The last skipped tick.
        ticks: The number of skipped ticks. Above 10,000 it is an estimate.
    """

    reason: Literal["missed", "overlap"]
    first: datetime
    last: datetime
    ticks: int


class Preview(Struct, frozen=True):
    """When a schedule would fire.

    Attributes:
        when: An English description of when the schedule fires.
        next: The next ticks, at most 5, in the schedule's time zone and without jitter.
    """

    when: str
    next: list[datetime]


def parse_expression(text: str) -> str | Every:
    """Return an `Every` for an interval such as "every 90s". Return any other text unchanged, as a cron expression."""
    stripped_text = text.strip()
    if stripped_text.lower().startswith(_INTERVAL_PREFIX):
        return Every(stripped_text[len(_INTERVAL_PREFIX) :])
    return text


def build_preview(timetable: Timetable, now: float, since: float) -> Preview:
    """List the ticks after `now` of a timetable that took effect at `since`."""
    zone = resolve_zone(_get_zone_name(timetable))
    ticks = [
        to_datetime(tick).astimezone(zone) for tick in islice(timetable.iterate_ticks(now, since), _PREVIEW_TICK_COUNT)
    ]
    return Preview(when=describe_timetable(timetable), next=ticks)


def build_schedule_record(row: ScheduleRow, redaction_paths: Mapping[str, list[str]]) -> ScheduleRecord:
    """Convert a stored schedule, redacting its arguments with the `redaction_paths` of its job's name."""
    schedule = row.schedule
    error = row.error
    if isinstance(schedule, BrokenSchedule):
        return ScheduleRecord(
            name=schedule.name, app=schedule.app, state="broken", reason=error, in_code=schedule.in_code
        )
    spec = schedule.spec
    status = schedule.status
    try:
        description = describe_timetable(spec.timetable)
    except ScheduleError as timetable_error:
        description = ""
        error = error or str(timetable_error)
    redacted_args, _ = redaction.redact_arguments(spec.args, redaction_paths.get(spec.job, []))
    return ScheduleRecord(
        name=schedule.name,
        app=schedule.app,
        state="broken" if error else schedule.state,
        reason=error or status.reason,
        in_code=schedule.in_code,
        overridden=_list_overridden_options(schedule),
        job=spec.job,
        args=redacted_args,
        when=description,
        expression=_format_expression(spec.timetable),
        tz=_get_zone_name(spec.timetable),
        misfire=spec.misfire,
        overlap=spec.overlap,
        next_run_at=to_optional_datetime(status.next_run_at),
        last_run_at=to_optional_datetime(status.last_run_at),
        last_success_at=to_optional_datetime(status.last_success_at),
        last_job=status.last_job_id,
        last_state=status.last_state,
        last_error=status.last_error,
        failures=status.consecutive_failures,
        recent=[RecentRun(job=job_id, state=state) for job_id, state in status.recent_runs],
    )


def _list_overridden_options(schedule: Schedule) -> list[str]:
    if not schedule.in_code:
        return []
    option_names = [
        "when" if field_name == "timetable" else field_name
        for field_name in schedule.override
        if getattr(schedule.spec, field_name, None) != getattr(schedule.declared, field_name, None)
    ]
    if schedule.status.paused not in (None, schedule.declared.paused):
        option_names.append("paused")
    return option_names


def _get_zone_name(timetable: Timetable) -> str:
    """Return the time zone of the first trigger that has one, or else that of the timetable."""
    return next((trigger.tz for trigger in timetable.triggers if trigger.tz), timetable.tz)


def _format_expression(timetable: Timetable) -> str | None:
    """Return the text that `parse_expression` accepts, if the timetable is one cron expression or one interval."""
    if len(timetable.triggers) != 1:
        return None
    (trigger,) = timetable.triggers
    return f"{_INTERVAL_PREFIX}{to_duration_string(trigger.every)}" if trigger.every else trigger.cron
