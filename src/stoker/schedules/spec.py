"""The stored definition of a schedule, and the validation of the options that set its fields."""

from collections.abc import Mapping
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from stoker.durations import to_seconds, to_timestamp
from stoker.errors import ScheduleError
from stoker.jobs.definition import check_options
from stoker.schedules.options import SCHEDULE_OPTIONS, Misfire, Overlap
from stoker.schedules.timetable import Timetable, When, build_timetable, parse_triggers

_TIMETABLE_OPTIONS = frozenset({"tz", "start", "end"})
_POLICY_CHOICES = {"misfire": get_args(Misfire.__value__), "overlap": get_args(Overlap.__value__)}


class ScheduleSpec(Struct, frozen=True, omit_defaults=True):
    """The job that a schedule enqueues, when, and under which policies. See `ScheduleOptions`; durations are seconds.

    Stored as JSON. The field names are also the keys of a stored `Schedule.override`.
    """

    job: str
    args: str  # JSON.
    queue: str
    priority: int
    timetable: Timetable
    jitter: float = 0
    misfire: Misfire = "latest"
    overlap: Overlap = "skip"
    disable_after: int | None = None
    expect_success_within: float | None = None
    paused: bool = False
    job_app: str | None = None  # The app that runs the job. If None, the app is looked up in the job catalog.


def build_spec(job: str, args: str, queue: str, priority: int, when: When, options: Mapping[str, Any]) -> ScheduleSpec:
    """Validate `when` and `options`, and return the spec of a new schedule."""
    base_spec = ScheduleSpec(job=job, args=args, queue=queue, priority=priority, timetable=Timetable(triggers=()))
    # None would mean "keep the current triggers". A new schedule has none, so pass a value that fails validation.
    changes = parse_spec_changes(base_spec.timetable, () if when is None else when, options)
    return replace(base_spec, **changes)


def parse_spec_changes(timetable: Timetable, when: When | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `when` and `options`, and return the `ScheduleSpec` fields that they set.

    The current `timetable` supplies the triggers, time zone, start and end that the arguments omit.
    """
    check_options(options, SCHEDULE_OPTIONS)
    changes: dict[str, Any] = {}
    if when is not None or not _TIMETABLE_OPTIONS.isdisjoint(options):
        changes["timetable"] = _update_timetable(timetable, when, options)
    for name, choices in _POLICY_CHOICES.items():
        if name in options:
            if options[name] not in choices:
                raise ScheduleError(f"{name}={options[name]!r} is invalid. Give one of: {', '.join(choices)}.")
            changes[name] = options[name]
    if "paused" in options:
        changes["paused"] = bool(options["paused"])
    if "jitter" in options:
        changes["jitter"] = to_seconds(options["jitter"] or 0, "jitter")
    if "disable_after" in options:
        failure_limit = options["disable_after"]
        if failure_limit is not None and (type(failure_limit) is not int or failure_limit < 1):
            raise ScheduleError(f"disable_after must be an integer of at least 1, got {failure_limit!r}.")
        changes["disable_after"] = failure_limit
    if "expect_success_within" in options:
        success_window = options["expect_success_within"]
        if success_window is not None:
            success_window = to_seconds(success_window, "expect_success_within", positive=True)
        changes["expect_success_within"] = success_window
    return changes


def _update_timetable(timetable: Timetable, when: When | None, options: Mapping[str, Any]) -> Timetable:
    if when is not None:
        triggers = parse_triggers(when, options.get("dialect"))
    elif options.get("tz"):
        # A trigger's own time zone would take precedence over the new one.
        triggers = tuple(replace(trigger, tz=None) for trigger in timetable.triggers)
    else:
        triggers = timetable.triggers
    return build_timetable(
        triggers,
        tz=options.get("tz") or timetable.tz,
        start=_parse_boundary(options, "start", default=timetable.start),
        end=_parse_boundary(options, "end", default=timetable.end),
    )


def _parse_boundary(options: Mapping[str, Any], name: str, default: float | None) -> float | None:
    """Return the `start` or `end` option as a timestamp. An explicit None removes the boundary."""
    if name not in options:
        return default
    boundary = options[name]
    return to_timestamp(boundary, name) if boundary else boundary
