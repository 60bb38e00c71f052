"""Detecting cron expressions that the dialects interpret differently."""

import re

from stoker.schedules.cron.fields import WEEKDAY_NAMES, RawFields, abbreviate_name


def find_ambiguity(fields: RawFields, *, has_seconds: bool) -> str | None:
    """Return how the dialects disagree on a valid expression, with the remedy, or None if they agree."""
    if any("?" in text for text in (fields.second, fields.minute, fields.hour, fields.month)):
        return (
            "? is outside the day-of-month and day-of-week fields. Six fields start with the second here, but with "
            'the minute in AWS. For an AWS expression, remove the year; otherwise write *, or pass dialect="cronos".'
        )
    if fields.restricts_both_day_fields:
        return (
            "day-of-month and day-of-week are both restricted. Either must match in Unix cron, and both in Cronos. "
            'Pass dialect="unix" or dialect="cronos", or write MON#1 for the first Monday.'
        )
    # A number after / or # is a step or an occurrence, and not a weekday.
    if has_seconds and (weekday_match := re.search(r"(?<![/#\d])\d+", fields.day_of_week)):
        return _describe_numeric_weekday(int(weekday_match[0]))
    if fields.year != "*":
        return 'only Quartz has a year field. Set the schedule\'s start and end, or pass dialect="quartz".'
    if has_seconds and re.search(r"[A-Z]/", f"{fields.month} {fields.day_of_week}"):
        return 'Quartz ignores a step after a month or day-of-week name. List the names, or pass dialect="cronos".'
    if re.search(r"(?:^|,)\w+/", fields.day_of_week):
        return 'the dialects end an open day-of-week step on different days. List the days, or pass dialect="cronos".'
    if re.fullmatch(r"(29|30|31)W", fields.day_of_month):
        return (
            f"in a month without that day-of-month, {fields.day_of_month} can fire in Quartz but not in Cronos. "
            'Write LW, or pass dialect="cronos".'
        )
    return None


def _describe_numeric_weekday(weekday: int) -> str:
    if weekday == 0:
        return 'weekday 0 is Sunday in Cronos and an error in Quartz. Write SUN, or pass dialect="cronos".'
    cronos_name = WEEKDAY_NAMES[weekday % 7]
    quartz_name = WEEKDAY_NAMES[weekday - 1]
    return (
        f"weekday {weekday} is {cronos_name} in Cronos and {quartz_name} in Quartz. "
        f'Write {abbreviate_name(cronos_name)} or {abbreviate_name(quartz_name)}, or pass dialect="cronos".'
    )
