"""English descriptions of timetables, such as "at 09:00, on Monday to Friday (UTC)"."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from stoker.durations import to_duration_string
from stoker.schedules.cron.days import LAST_OCCURRENCE, DayOfMonthRule, DayOfWeekRule, DayRules
from stoker.schedules.cron.fields import HOUR, MINUTE, MONTH_NAMES, SECOND, WEEKDAY_NAMES
from stoker.schedules.cron.parser import CronPattern, parse_cron
from stoker.schedules.time_zones import resolve_zone
from stoker.schedules.timetable import Timetable
from stoker.schedules.trigger import TriggerSpec

_OCCURRENCE_NAMES = {LAST_OCCURRENCE: "last", 1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth"}
_ORDINAL_SUFFIXES = {1: "st", 2: "nd", 3: "rd"}
_MAX_LISTED_TIMES = 6  # A pattern with more times of day is described field by field.
_MIN_RANGE_LENGTH = 3  # Fewer consecutive values are listed individually.
_DATETIME_FORMAT = "%Y-%m-%d %H:%M:%S"


def describe_timetable(timetable: Timetable) -> str:
    """Return a lower-case phrase for `timetable`. Raise `ScheduleError` if an expression or time zone is invalid."""
    clauses = ["; and ".join(_describe_trigger(spec, timetable.tz) for spec in timetable.triggers)]
    if timetable.start is not None:
        clauses.append(f"from {_format_timestamp(timetable.start, timetable.tz)}")
    if timetable.end is not None:
        clauses.append(f"until {_format_timestamp(timetable.end, timetable.tz)}")
    return ", ".join(clauses)


def _describe_trigger(spec: TriggerSpec, default_tz: str) -> str:
    tz = spec.tz or default_tz
    if spec.cron:
        return f"{_describe_cron_pattern(parse_cron(spec.cron, spec.dialect))} ({tz})"

    if spec.every:
        clauses = [f"every {to_duration_string(spec.every)}"]
        if spec.anchor is not None:
            clauses.append(f"from {_format_timestamp(spec.anchor, tz)}")
    else:
        clauses = [f"by the rule {spec.rrule}"]
        if spec.anchor is not None:
            anchor_wall_time = datetime.fromtimestamp(spec.anchor, UTC)
            clauses.append(f"from {anchor_wall_time:{_DATETIME_FORMAT}} ({tz})")
    if spec.repeat_every:
        repeat_clause = f"again every {to_duration_string(spec.repeat_every)}"
        if spec.repeat_for:
            repeat_clause += f" for {to_duration_string(spec.repeat_for)}"
        clauses.append(repeat_clause)
    if spec.end is not None:
        clauses.append(f"until {_format_timestamp(spec.end, tz)}")
    return ", ".join(clauses)


def _format_timestamp(timestamp: float, tz: str) -> str:
    return f"{datetime.fromtimestamp(timestamp, resolve_zone(tz)):{_DATETIME_FORMAT} %Z}"


def _describe_cron_pattern(pattern: CronPattern) -> str:
    lists_times = len(pattern.seconds) * len(pattern.minutes) * len(pattern.hours) <= _MAX_LISTED_TIMES
    time_clause = _describe_times_of_day(pattern) if lists_times else _describe_time_fields(pattern)
    clauses = [time_clause]
    if day_clause := _describe_days(pattern.days):
        clauses.append(day_clause)
    elif time_clause.startswith("at") and ":" in time_clause:  # Such as "at 09:00", but not "at minute 5".
        clauses.append("every day")
    if len(pattern.months) < len(MONTH_NAMES):
        clauses.append(f"in {_format_values(pattern.months, lambda month: MONTH_NAMES[month - 1])}")
    if pattern.years:
        clauses.append(f"in {_format_values(pattern.years, str)}")
    return ", ".join(clauses)


def _describe_times_of_day(pattern: CronPattern) -> str:
    times = [f"{hour:02}:{minute:02}" for hour in pattern.hours for minute in pattern.minutes]
    if pattern.seconds != (0,):
        times = [f"{time}:{second:02}" for time in times for second in pattern.seconds]
    return f"at {_join_terms(times)}"


def _describe_time_fields(pattern: CronPattern) -> str:
    """Describe the second, minute and hour fields in turn, as in "at minute 5 of every hour"."""
    phrases: list[str] = []
    for values, field in ((pattern.seconds, SECOND), (pattern.minutes, MINUTE), (pattern.hours, HOUR)):
        is_first_phrase = not phrases
        if is_first_phrase and values == (0,):
            continue
        unit = field.name
        field_size = field.maximum + 1
        step = field_size // len(values)
        if len(values) == field_size:
            if is_first_phrase:
                phrases.append(f"every {unit}")
            elif phrases[-1].startswith(("at", "in")):  # After "every second", "of every minute" is redundant.
                phrases.append(f"of every {unit}")
        elif len(values) > 1 and values == tuple(range(0, field_size, step)):
            phrases.append(f"every {step} {unit}s" if is_first_phrase else f"in every {_format_ordinal(step)} {unit}")
        elif field is HOUR and not is_first_phrase and values == tuple(range(values[0], values[-1] + 1)):
            phrases.append(f"between {values[0]:02}:00 and {values[-1]:02}:59")
        else:
            if not is_first_phrase:
                preposition = "in"
            elif field is HOUR:
                preposition = "at the start of"
            else:
                preposition = "at"
            noun = f"{unit}s" if len(values) > 1 else unit
            phrases.append(f"{preposition} {noun} {_format_values(values, str)}")
    return " ".join(phrases)


def _describe_days(rules: DayRules) -> str | None:
    """Describe the day fields, or return None if neither is restricted."""
    phrases = []
    if rules.day_of_month is not None:
        phrases.append(_describe_day_of_month(rules.day_of_month))
    if rules.day_of_week is not None:
        phrases.append(_describe_day_of_week(rules.day_of_week))
    if not phrases:
        return None
    conjunction = " and also on " if rules.matches_either else " if that is "
    return f"on {conjunction.join(phrases)}"


def _describe_day_of_month(rule: DayOfMonthRule) -> str:
    if rule.days_before_last is None:
        phrase = f"the {_format_values(rule.days, _format_ordinal)}"
    elif rule.days_before_last == 0:
        phrase = "the last day"
    else:
        phrase = f"the {_format_ordinal(rule.days_before_last)} day before the last day"
    if rule.nearest_weekday:
        phrase = f"the weekday nearest {phrase}"
    return f"{phrase} of the month"


def _describe_day_of_week(rule: DayOfWeekRule) -> str:
    iso_weekdays = sorted(weekday or 7 for weekday in rule.weekdays)  # Sunday is listed last.
    names = _format_values(iso_weekdays, lambda weekday: WEEKDAY_NAMES[weekday % 7])
    if rule.occurrence is None:
        return names
    return f"the {_OCCURRENCE_NAMES[rule.occurrence]} {names} of the month"


def _format_values(values: Sequence[int], format_value: Callable[[int], str]) -> str:
    """List ascending `values`, with consecutive values as a range: "1, 3 to 5 and 9"."""
    consecutive_groups: list[list[int]] = []
    for value in values:
        if consecutive_groups and value == consecutive_groups[-1][-1] + 1:
            consecutive_groups[-1].append(value)
        else:
            consecutive_groups.append([value])
    terms = []
    for group in consecutive_groups:
        if len(group) >= _MIN_RANGE_LENGTH:
            terms.append(f"{format_value(group[0])} to {format_value(group[-1])}")
        else:
            terms.extend(map(format_value, group))
    return _join_terms(terms)


def _join_terms(terms: list[str]) -> str:
    *leading_terms, last_term = terms
    return f"{', '.join(leading_terms)} and {last_term}" if leading_terms else last_term


def _format_ordinal(number: int) -> str:
    suffix = "th" if 11 <= number <= 13 else _ORDINAL_SUFFIXES.get(number % 10, "th")
    return f"{number}{suffix}"
