"""Parsing an RFC 5545 rule into the parts that select days, times of day and periods."""

import re
from calendar import isleap
from datetime import MAXYEAR, date, datetime, time
from functools import lru_cache
from typing import NamedTuple

from stoker.schedules.wall_times import TimesOfDay

FREQUENCIES = ("DAILY", "WEEKLY", "MONTHLY", "YEARLY")
_WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_DAY_PARTS = ("BYDAY", "BYMONTHDAY", "BYYEARDAY", "BYWEEKNO", "BYEASTER")
_TIME_PARTS = ("BYHOUR", "BYMINUTE", "BYSECOND")
_DAY_FILTER_CACHE_SIZE = 1024
_MIN_YEAR_WITH_COUNT = 1900  # COUNT is applied by adding up the occurrences of each year since the anchor.


class DayFilter:
    """The days that pass a rule's BYMONTH, BYDAY and similar parts, before INTERVAL, BYSETPOS and COUNT apply."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._offsets_by_calendar: dict[object, tuple[int, ...]] = {}

    def list_ordinals(self, year: int) -> list[int]:
        """Return the matching days of `year`, as from `date.toordinal`."""
        from dateutil.easter import easter
        from dateutil.rrule import rrulestr

        new_year = date(year, 1, 1)
        new_year_ordinal = new_year.toordinal()
        easter_offset = easter(year) - new_year if "BYEASTER" in self._text else None
        # Years with the same key select the same days. Week numbers depend on the length of the previous year.
        calendar_key = (new_year.weekday(), isleap(year), isleap(year - 1), easter_offset)
        offsets = self._offsets_by_calendar.get(calendar_key)
        if offsets is None:
            # The INTERVAL ends the iteration after one year. UNTIL would not, if no later day matched.
            days = rrulestr(f"FREQ=YEARLY;INTERVAL={MAXYEAR};{self._text}", dtstart=datetime.combine(new_year, time()))
            offsets = tuple(day.toordinal() - new_year_ordinal for day in days)
            self._offsets_by_calendar[calendar_key] = offsets
        return [new_year_ordinal + offset for offset in offsets]


class RecurrenceRule(NamedTuple):
    frequency: str
    interval: int
    week_start: int  # Monday is 0.
    day_filter: DayFilter
    times: TimesOfDay
    set_positions: tuple[int, ...]  # BYSETPOS.
    max_count: int | None  # COUNT.


def split_rule(text: str) -> dict[str, str]:
    """Return the values of the `NAME=value` parts of a rule, by name."""
    parts = {}
    for part in text.split(";"):
        name, _, value = part.partition("=")
        parts[name] = value
    return parts


def parse_rule(text: str, anchor: datetime) -> RecurrenceRule:
    """Parse an upper-case rule, with defaults from `anchor`. Raise `ValueError` if it is malformed."""
    from dateutil.rrule import rrulestr

    # dateutil validates all but the time parts, for which it would allocate each time of day.
    date_parts = [part for part in text.split(";") if part.partition("=")[0] not in _TIME_PARTS]
    rrulestr(";".join(date_parts), dtstart=anchor)

    parts = split_rule(text.replace("BYWEEKDAY", "BYDAY"))
    interval = int(parts.get("INTERVAL", 1))
    if interval < 1:
        raise ValueError(f"INTERVAL must be at least 1, got {interval}")
    if "COUNT" in parts and anchor.year < _MIN_YEAR_WITH_COUNT:
        raise ValueError(f"with COUNT, the anchor's year must be at least {_MIN_YEAR_WITH_COUNT}, got {anchor.year}")
    return RecurrenceRule(
        frequency=parts["FREQ"],
        interval=interval,
        week_start=_WEEKDAYS.index(parts.get("WKST", "MO")),
        day_filter=_get_day_filter(_format_day_filter(parts, anchor)),
        times=TimesOfDay(
            hours=_parse_time_part(parts, "BYHOUR", default=anchor.hour, maximum=23),
            minutes=_parse_time_part(parts, "BYMINUTE", default=anchor.minute, maximum=59),
            seconds=_parse_time_part(parts, "BYSECOND", default=anchor.second, maximum=59),
        ),
        set_positions=_parse_integers(parts["BYSETPOS"]) if "BYSETPOS" in parts else (),
        max_count=int(parts["COUNT"]) if "COUNT" in parts else None,
    )


def _parse_integers(text: str) -> tuple[int, ...]:
    return tuple(sorted({int(value) for value in text.split(",")}))


def _parse_time_part(parts: dict[str, str], name: str, default: int, maximum: int) -> tuple[int, ...]:
    values = _parse_integers(parts[name]) if name in parts else (default,)
    if values[0] < 0 or values[-1] > maximum:
        raise ValueError(f"{name} must be between 0 and {maximum}, got {parts[name]:.80}")
    return values


def _format_day_filter(parts: dict[str, str], anchor: datetime) -> str:
    """Return the parts of a YEARLY rule that selects the same days."""
    frequency = parts["FREQ"]
    filters = {name: parts[name] for name in (*_DAY_PARTS, "BYMONTH") if name in parts}
    filters["WKST"] = parts.get("WKST", "MO")
    if filters.keys().isdisjoint(_DAY_PARTS):
        if frequency == "DAILY":
            filters["BYDAY"] = ",".join(_WEEKDAYS)
        elif frequency == "WEEKLY":
            filters["BYDAY"] = _WEEKDAYS[anchor.weekday()]
        else:
            filters["BYMONTHDAY"] = str(anchor.day)
        if frequency == "YEARLY":
            filters.setdefault("BYMONTH", str(anchor.month))
    if frequency == "MONTHLY":
        # With BYMONTH, a numbered weekday such as 2TU counts within the month.
        filters.setdefault("BYMONTH", ",".join(str(month) for month in range(1, 13)))
    elif frequency != "YEARLY" and "BYDAY" in filters:
        filters["BYDAY"] = re.sub(r"[\d+-]", "", filters["BYDAY"])  # The number has no effect at these frequencies.
    return ";".join(f"{name}={value}" for name, value in filters.items())


@lru_cache(_DAY_FILTER_CACHE_SIZE)  # Rules that differ only in anchor, zone or times share evaluated years.
def _get_day_filter(text: str) -> DayFilter:
    return DayFilter(text)
