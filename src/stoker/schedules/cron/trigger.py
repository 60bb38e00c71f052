"""The `Cron` trigger: finding the ticks of a parsed cron expression in a time zone."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from datetime import MAXYEAR, date, datetime, time, timedelta
from functools import cached_property

from stoker.schedules.cron.parser import parse_cron
from stoker.schedules.options import Dialect
from stoker.schedules.time_zones import (
    Zone,
    find_transition,
    get_latest_wall_time,
    get_zone_name,
    resolve_wall_time,
    resolve_zone,
    to_wall_time,
)
from stoker.schedules.trigger import Trigger, TriggerSpec
from stoker.schedules.wall_times import DayTimes, TimesOfDay, get_ordinal_range, list_timestamps

_ONE_SECOND = timedelta(seconds=1)
# The rarest date, 29 February on a specific weekday, recurs within 40 years.
_MAX_SEARCH_YEARS = 41


class Cron(Trigger):
    """A trigger that fires at the times that match a cron expression.

    A time that a daylight saving transition skips fires at the end of the gap. In a repeated hour, a fixed time fires
    once, and an expression with `*`, `-` or `/` in a time field fires in both passes.

    Args:
        expression: Five fields (`minute hour day-of-month month day-of-week`), six with a leading second, seven with
            a trailing year, or a macro such as `@daily`.
        tz: The time zone of the expression: an IANA name, a `ZoneInfo`, or an offset such as `"+09:00"`. Defaults to
            the schedule's time zone, or to UTC outside a schedule.
        dialect: `"unix"`, `"cronos"` or `"quartz"`. Required only if the dialects interpret `expression` differently.

    Raises:
        ScheduleError: If `expression` is invalid, or is ambiguous with no `dialect`, or if `tz` or `dialect` is
            unknown.
    """

    def __init__(self, expression: str, tz: Zone | None = None, dialect: Dialect | None = None) -> None:
        self.pattern = parse_cron(expression, dialect)
        self.zone = resolve_zone(tz or "UTC")
        self.spec = TriggerSpec(
            cron=" ".join(expression.split()),
            tz=get_zone_name(tz) if tz else None,
            dialect=dialect,
        )

    def find_next_tick(self, after: float) -> float | None:
        after = math.floor(after)
        if not self.pattern.is_interval:
            # A fixed time does not fire in the second pass of a fold, so the search starts after the repeated hour.
            return self._find_tick_from(get_latest_wall_time(after, self.zone), after)

        wall_time = to_wall_time(after, self.zone)
        candidates = [self._find_tick_from(wall_time, after)]
        second_fold = resolve_wall_time(wall_time, self.zone)[-1]
        if after < second_fold:
            # `after` is in the first pass of a fold, so earlier wall times recur after the transition.
            transition = find_transition(after, second_fold, self.zone)
            candidates.append(self._find_tick_from(to_wall_time(transition, self.zone) - _ONE_SECOND, transition - 1))
        return min((tick for tick in candidates if tick is not None), default=None)

    def list_ticks(self, after: float, until: float, limit: int) -> list[float]:
        days = self._iterate_days(*get_ordinal_range(after, until))
        return list_timestamps(
            days, self.zone, after=after, until=until, limit=limit, both_folds=self.pattern.is_interval
        )

    @cached_property
    def _times_of_day(self) -> TimesOfDay:
        return TimesOfDay(self.pattern.hours, self.pattern.minutes, self.pattern.seconds)

    def _iterate_days(self, first_ordinal: int, last_ordinal: int) -> Iterator[DayTimes]:
        pattern = self.pattern
        first_date = date.fromordinal(first_ordinal)
        last_date = date.fromordinal(last_ordinal)
        for year in range(first_date.year, last_date.year + 1):
            if pattern.years and year not in pattern.years:
                continue
            for month in pattern.months:
                if not (first_date.year, first_date.month) <= (year, month) <= (last_date.year, last_date.month):
                    continue
                month_offset = date(year, month, 1).toordinal() - 1
                for day in pattern.days.list_days(year, month):
                    if first_ordinal <= month_offset + day <= last_ordinal:
                        yield DayTimes(month_offset + day, self._times_of_day)

    def _find_tick_from(self, wall_time: datetime, after: float) -> float | None:
        """Return the tick of the first matching wall time after `wall_time` that has one later than `after`."""
        fold_count = 2 if self.pattern.is_interval else 1
        while (match := self._find_matching_wall_time(wall_time + _ONE_SECOND)) is not None:
            for tick in resolve_wall_time(match, self.zone)[:fold_count]:
                if tick > after:
                    return tick
            wall_time = match
        return None

    def _find_matching_wall_time(self, start: datetime) -> datetime | None:
        """Return the first wall time at or after `start` that matches the pattern."""
        pattern = self.pattern
        for year in pattern.years or range(start.year, min(start.year + _MAX_SEARCH_YEARS, MAXYEAR)):
            for month in pattern.months:
                if (year, month) < (start.year, start.month):
                    continue
                for day in pattern.days.list_days(year, month):
                    if (year, month, day) < (start.year, start.month, start.day):
                        continue
                    matching_date = date(year, month, day)
                    matching_time = self._find_matching_time(start.time() if matching_date == start.date() else time())
                    if matching_time is not None:
                        return datetime.combine(matching_date, matching_time)
        return None

    def _find_matching_time(self, start: time) -> time | None:
        """Return the first time of day at or after `start` that matches the pattern."""
        pattern = self.pattern
        hour_index = bisect_left(pattern.hours, start.hour)
        for hour in pattern.hours[hour_index:]:
            minute_index = bisect_left(pattern.minutes, start.minute) if hour == start.hour else 0
            for minute in pattern.minutes[minute_index:]:
                is_start_minute = hour == start.hour and minute == start.minute
                second_index = bisect_left(pattern.seconds, start.second) if is_start_minute else 0
                if second_index < len(pattern.seconds):
                    return time(hour, minute, pattern.seconds[second_index])
        return None
