"""Converting the triggers of a Task Scheduler task to the schedule keys of one command table."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from stoker.durations import to_duration_string
from stoker.errors import ScheduleError
from stoker.schedules.cron.fields import MONTH_NAMES, WEEKDAY_NAMES, abbreviate_name
from stoker.schedules.importers.task_values import read_boolean, read_datetime, read_duration, read_integer
from stoker.schedules.time_zones import get_zone_name, resolve_zone
from stoker.schedules.wall_times import SECONDS_PER_DAY

_RRULE_WEEKDAYS = ("SU", "MO", "TU", "WE", "TH", "FR", "SA")  # In the order of `WEEKDAY_NAMES`.
_CRON_WEEKDAYS_BY_RRULE_WEEKDAY = dict(zip(_RRULE_WEEKDAYS, map(abbreviate_name, WEEKDAY_NAMES), strict=True))


class ConvertedTriggers(NamedTuple):
    schedule_keys: dict[str, Any]  # Empty if the task has no enabled time-based trigger.
    time_limit_seconds: float | None  # The longest ExecutionTimeLimit, or None unless every trigger has one.


def convert_triggers(task: Element, default_tz: str, notes: list[str]) -> ConvertedTriggers:
    """Convert the enabled time-based triggers of `task`. Append warnings to `notes`."""
    triggers = _select_time_triggers(task, notes)
    if not triggers:
        notes.append("the task has no enabled time-based trigger. The command is kept, with no schedule.")
        return ConvertedTriggers(schedule_keys={}, time_limit_seconds=None)

    schedule_keys: dict[str, Any]
    if len(triggers) == 1:
        schedule_keys = _convert_trigger(triggers[0], default_tz, allow_cron=True)
    else:
        # The cron form needs `start`, which would apply to all triggers of the schedule.
        schedule_keys = {"triggers": [_convert_trigger(trigger, default_tz, allow_cron=False) for trigger in triggers]}

    random_delays = _read_distinct_durations(triggers, "RandomDelay", notes)
    time_limits = _read_distinct_durations(triggers, "ExecutionTimeLimit", notes)
    if max(random_delays):
        schedule_keys["jitter"] = to_duration_string(max(random_delays))
    notes.extend(_list_repetition_notes(triggers))
    return ConvertedTriggers(schedule_keys, time_limit_seconds=max(time_limits) if all(time_limits) else None)


def _select_time_triggers(task: Element, notes: list[str]) -> list[Element]:
    triggers = []
    for trigger in task.findall("Triggers/*"):
        if trigger.tag not in ("TimeTrigger", "CalendarTrigger"):
            notes.append(f"the task's {trigger.tag} is an event on one machine, not a time, and does not carry over.")
        elif not read_boolean(trigger, "Enabled", default=True):
            notes.append(f"a disabled {trigger.tag} is omitted.")
        else:
            triggers.append(trigger)
    return triggers


def _read_distinct_durations(triggers: list[Element], path: str, notes: list[str]) -> set[float]:
    """Return the values of a per-trigger duration, with 0 for a missing one. Add a note if they differ."""
    durations = {read_duration(trigger, path) or 0 for trigger in triggers}
    if len(durations) > 1:
        notes.append(f"the task's triggers differ in {path}, but a schedule has only one value. The longest applies.")
    return durations


def _list_repetition_notes(triggers: list[Element]) -> list[str]:
    notes = []
    calendar_triggers = [trigger for trigger in triggers if trigger.tag == "CalendarTrigger"]
    if any((read_duration(trigger, "Repetition/Duration") or 0) > SECONDS_PER_DAY for trigger in calendar_triggers):
        notes.append("a repetition that lasts past its trigger's next start restarts there, and does not overlap it.")
    if any(read_boolean(trigger, "Repetition/StopAtDurationEnd", default=False) for trigger in triggers):
        notes.append("StopAtDurationEnd does not carry over: a run is stopped only by its timeout.")
    return notes


def _convert_trigger(trigger: Element, default_tz: str, *, allow_cron: bool) -> dict[str, Any]:
    """Return the keys of an `every`, `cron` or `rrule` trigger."""
    default_zone = resolve_zone(default_tz)
    start = read_datetime(trigger, "StartBoundary", default_zone)
    end = read_datetime(trigger, "EndBoundary", default_zone)
    if start is None:
        raise ScheduleError(f"a {trigger.tag} has no StartBoundary.")
    repeat_every = read_duration(trigger, "Repetition/Interval")
    repeat_for = read_duration(trigger, "Repetition/Duration")
    tz = get_zone_name(start.tzinfo or default_tz)

    trigger_keys: dict[str, Any]
    if trigger.tag == "TimeTrigger" and repeat_every:
        trigger_keys = {"every": to_duration_string(repeat_every), "anchor": start}
        if repeat_for:
            repetition_end = start.astimezone(UTC) + timedelta(seconds=repeat_for)
            end = repetition_end if end is None else min(end, repetition_end)
    else:
        rule = {"FREQ": "DAILY", "COUNT": "1"} if trigger.tag == "TimeTrigger" else _build_calendar_rule(trigger)
        if allow_cron and not repeat_every and (expression := _convert_rule_to_cron(rule, start)):
            trigger_keys = {"cron": expression, "tz": tz, "start": start}
        else:
            rule_text = ";".join(f"{name}={value}" for name, value in rule.items())
            trigger_keys = {"rrule": rule_text, "anchor": start, "tz": tz}
            if repeat_every:
                trigger_keys["repeat_every"] = to_duration_string(repeat_every)
                if repeat_for:
                    trigger_keys["repeat_for"] = to_duration_string(repeat_for)
    if end is not None:
        trigger_keys["end"] = end
    return trigger_keys


def _build_calendar_rule(trigger: Element) -> dict[str, str]:
    """Return the parts of the RFC 5545 rule that is equivalent to a CalendarTrigger."""
    schedule = next((child for child in trigger if child.tag.startswith("ScheduleBy")), None)
    if schedule is None:
        raise ScheduleError("a CalendarTrigger has no ScheduleBy element, such as <ScheduleByDay>.")
    weekdays = [_RRULE_WEEKDAYS[index] for index in _read_name_indexes(schedule, "DaysOfWeek", WEEKDAY_NAMES)]
    if schedule.tag == "ScheduleByDay":
        rule = {"FREQ": "DAILY", "INTERVAL": str(read_integer(schedule, "DaysInterval", default=1))}
    elif schedule.tag == "ScheduleByWeek":
        week_interval = read_integer(schedule, "WeeksInterval", default=1)
        rule = {"FREQ": "WEEKLY", "INTERVAL": str(week_interval), "BYDAY": ",".join(weekdays)}
        if week_interval != 1:
            rule["WKST"] = "SU"
    elif schedule.tag == "ScheduleByMonth":
        rule = {"FREQ": "MONTHLY", "BYMONTHDAY": ",".join(_read_positions(schedule, "DaysOfMonth"))}
    else:  # ScheduleByMonthDayOfWeek
        weeks = _read_positions(schedule, "Weeks")
        rule = {"FREQ": "MONTHLY", "BYDAY": ",".join(week + weekday for week in weeks for weekday in weekdays)}
    if not all(rule.values()):
        raise ScheduleError(f"a {schedule.tag} trigger specifies no day.")

    month_indexes = _read_name_indexes(schedule, "Months", MONTH_NAMES)
    if 0 < len(month_indexes) < len(MONTH_NAMES):
        rule["BYMONTH"] = ",".join(str(index + 1) for index in month_indexes)
    if rule.get("INTERVAL") == "1":
        del rule["INTERVAL"]
    return rule


def _read_name_indexes(schedule: Element, parent_tag: str, names: tuple[str, ...]) -> list[int]:
    """Return the sorted indexes in `names` of child tags such as `<Monday/>`."""
    tags = [child.tag for child in schedule.findall(f"{parent_tag}/*")]
    if unknown_tags := set(tags).difference(names):
        raise ScheduleError(f"{parent_tag} cannot contain <{min(unknown_tags)}>.")
    return sorted(map(names.index, tags))


def _read_positions(schedule: Element, parent_tag: str) -> list[str]:
    """Return day or week numbers as a rule writes them, with -1 for the last."""
    return [(child.text or "").strip().replace("Last", "-1") for child in schedule.findall(f"{parent_tag}/*")]


def _convert_rule_to_cron(rule: dict[str, str], start: datetime) -> str | None:
    """Return an equivalent cron expression, which is easier to read than `rule`, or None if there is none."""
    month_days = rule.get("BYMONTHDAY", "*")
    has_numbered_weekday = rule["FREQ"] == "MONTHLY" and "BYDAY" in rule
    lists_last_day_with_others = "-1" in month_days and month_days != "-1"
    if "INTERVAL" in rule or "COUNT" in rule or has_numbered_weekday or lists_last_day_with_others:
        return None

    day_of_week = "*"
    if "BYDAY" in rule:
        day_of_week = ",".join(_CRON_WEEKDAYS_BY_RRULE_WEEKDAY[weekday] for weekday in rule["BYDAY"].split(","))
    day_of_month = month_days.replace("-1", "L")
    month = rule.get("BYMONTH", "*")
    expression = f"{start.minute} {start.hour} {day_of_month} {month} {day_of_week}"
    return f"{start.second} {expression}" if start.second else expression
