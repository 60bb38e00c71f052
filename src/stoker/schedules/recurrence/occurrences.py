"""Expanding an RFC 5545 rule to wall times from any date, whereas dateutil must iterate from the anchor."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import MAXYEAR, date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from stoker.errors import ScheduleError
from stoker.schedules.recurrence.rule import parse_rule
from stoker.schedules.wall_times import DayTimes

_MAX_SEARCH_YEARS = 400  # One cycle of the Gregorian calendar. A rule with a longer gap counts as ended.
_YEAR_CACHE_SIZE = 512  # One cache for all rules bounds the memory: a year takes up to 35 kB.
_MAX_WEEK_OVERHANG_DAYS = 6  # The part of a week that can be in an adjacent year.
_get_ordinal = attrgetter("ordinal")


class Occurrences:
    """Expands a rule one year at a time. Times of day stay unexpanded, so a dense rule costs no more than another."""

    def __init__(self, text: str, anchor: datetime) -> None:
        self._text = text
        self._anchor = anchor
        try:
            self._rule = parse_rule(text, anchor)
        except (ValueError, TypeError, OverflowError) as error:
            raise ScheduleError(f"the rule {text!r:.80} is invalid: {error}.") from None
        self._anchor_period = self._get_period_index(anchor.toordinal())
        self._positions_by_day_count: dict[int, list[tuple[int, list[int]]]] = {}
        self._count_before_year = {anchor.year: 0}
        # Found once, so that a rule which never fires is not searched again.
        search_years = range(anchor.year, min(anchor.year + _MAX_SEARCH_YEARS, MAXYEAR) + 1)
        self._first_year = next((year for year in search_years if _get_cached_days(self, year)), MAXYEAR + 1)

    def find_next(self, wall_time: datetime) -> datetime | None:
        """Return the first occurrence after `wall_time`."""
        last_year = min(max(wall_time.year, self._first_year) + _MAX_SEARCH_YEARS, MAXYEAR)
        for ordinal, times in self.iterate_days(wall_time.toordinal(), date(last_year, 12, 31).toordinal()):
            index = bisect_right(times, _get_time_of_day(wall_time)) if ordinal == wall_time.toordinal() else 0
            if index < len(times):
                return _build_wall_time(ordinal, times[index])
        return None

    def find_previous(self, wall_time: datetime) -> datetime | None:
        """Return the last occurrence that is not after `wall_time`."""
        wall_ordinal = wall_time.toordinal()
        for year in range(wall_time.year, max(self._first_year, wall_time.year - _MAX_SEARCH_YEARS) - 1, -1):
            if self._is_exhausted(year):
                continue
            days = _get_cached_days(self, year)
            day_count = bisect_right(days, wall_ordinal, key=_get_ordinal)
            for ordinal, times in reversed(days[:day_count]):
                time_count = bisect_right(times, _get_time_of_day(wall_time)) if ordinal == wall_ordinal else len(times)
                if time_count:
                    return _build_wall_time(ordinal, times[time_count - 1])
        return None

    def iterate_days(self, first_ordinal: int, last_ordinal: int) -> Iterator[DayTimes]:
        first_year = max(date.fromordinal(first_ordinal).year, self._first_year)
        for year in range(first_year, date.fromordinal(last_ordinal).year + 1):
            if self._is_exhausted(year):
                return
            days = _get_cached_days(self, year)
            start_index = bisect_left(days, first_ordinal, key=_get_ordinal)
            stop_index = bisect_right(days, last_ordinal, key=_get_ordinal)
            yield from days[start_index:stop_index]

    def list_days(self, year: int) -> list[DayTimes]:
        """Return the days of `year` that have an occurrence."""
        days = self._expand_year(year)
        if self._rule.max_count is None:
            return days
        remaining_count = self._rule.max_count - self._count_before(year)
        counted_days = []
        for day in days:
            if remaining_count <= 0:
                break
            if remaining_count < len(day.times):
                day = DayTimes(day.ordinal, array("i", day.times[:remaining_count]))
            counted_days.append(day)
            remaining_count -= len(day.times)
        return counted_days

    def _is_exhausted(self, year: int) -> bool:
        """Return whether the rule has reached its COUNT before `year`."""
        return self._rule.max_count is not None and self._count_before(year) >= self._rule.max_count

    def _count_before(self, year: int) -> int:
        """Count the occurrences before `year`, stopping once they reach COUNT."""
        assert self._rule.max_count is not None
        # The keys are consecutive. Threads that extend the cache at once write the same values.
        known_year = min(year, self._anchor.year + len(self._count_before_year) - 1)
        count = self._count_before_year[known_year]
        while known_year < year and count < self._rule.max_count:
            count += sum(len(day.times) for day in self._expand_year(known_year))
            known_year += 1
            self._count_before_year[known_year] = count
        return count

    def _expand_year(self, year: int) -> list[DayTimes]:
        """Return the days of `year` that the rule selects, before COUNT is applied."""
        rule = self._rule
        first_ordinal = max(date(year, 1, 1).toordinal(), self._anchor.toordinal())
        last_ordinal = date(year, 12, 31).toordinal()
        ordinals = self._list_matching_ordinals(year)
        if rule.set_positions and rule.frequency == "WEEKLY":
            # A week can span two years. As in dateutil, the first week starts at the anchor.
            if year > self._anchor.year:
                ordinals = self._list_matching_ordinals(year - 1)[-_MAX_WEEK_OVERHANG_DAYS:] + ordinals
            if year < MAXYEAR:
                ordinals = ordinals + self._list_matching_ordinals(year + 1)[:_MAX_WEEK_OVERHANG_DAYS]
            ordinals = [ordinal for ordinal in ordinals if ordinal >= self._anchor.toordinal()]
        if rule.interval > 1:
            phase = self._anchor_period % rule.interval
            ordinals = [ordinal for ordinal in ordinals if self._get_period_index(ordinal) % rule.interval == phase]

        if rule.set_positions:
            days = [day for day in self._apply_set_positions(ordinals) if first_ordinal <= day.ordinal <= last_ordinal]
        else:
            days = [DayTimes(ordinal, rule.times) for ordinal in ordinals if ordinal >= first_ordinal]
        if days and days[0].ordinal == self._anchor.toordinal():
            ordinal, times = days.pop(0)
            before_anchor_count = bisect_left(times, _get_time_of_day(self._anchor))
            if before_anchor_count:
                times = array("i", times[before_anchor_count:])
            if times:
                days.insert(0, DayTimes(ordinal, times))
        return days

    def _list_matching_ordinals(self, year: int) -> list[int]:
        try:
            return self._rule.day_filter.list_ordinals(year)
        except IndexError:
            message = f"the rule {self._text!r:.80} has a BYDAY number beyond the end of its period. Lower the number."
            raise ScheduleError(message) from None
        except (ValueError, OverflowError) as error:
            raise ScheduleError(f"the rule {self._text!r:.80} is invalid: {error}.") from None

    def _get_period_index(self, ordinal: int) -> int:
        """Return the sequence number of the day, week, month or year (by FREQ) that contains `ordinal`."""
        frequency = self._rule.frequency
        if frequency == "DAILY":
            return ordinal
        if frequency == "WEEKLY":
            return (ordinal - 1 - self._rule.week_start) // 7  # Ordinal 1 is a Monday.
        day = date.fromordinal(ordinal)
        return day.year if frequency == "YEARLY" else day.year * 12 + day.month

    def _apply_set_positions(self, ordinals: list[int]) -> Iterator[DayTimes]:
        for _, group in groupby(ordinals, self._get_period_index):
            period = list(group)
            for day_index, times in self._resolve_set_positions(len(period)):
                yield DayTimes(period[day_index], times)

    def _resolve_set_positions(self, day_count: int) -> list[tuple[int, list[int]]]:
        """Return the day indexes and times that BYSETPOS selects from a period with `day_count` matching days."""
        if day_count not in self._positions_by_day_count:
            times = self._rule.times
            occurrence_count = day_count * len(times)
            positions = self._rule.set_positions
            indexes = {position - 1 if position > 0 else occurrence_count + position for position in positions}
            times_by_day: dict[int, list[int]] = {}
            for index in sorted(indexes):
                if 0 <= index < occurrence_count:
                    day_index, time_index = divmod(index, len(times))
                    times_by_day.setdefault(day_index, []).append(times[time_index])
            self._positions_by_day_count[day_count] = list(times_by_day.items())
        return self._positions_by_day_count[day_count]


@lru_cache(_YEAR_CACHE_SIZE)
def _get_cached_days(occurrences: Occurrences, year: int) -> Sequence[DayTimes]:
    return occurrences.list_days(year)


def _get_time_of_day(wall_time: datetime) -> int:
    return wall_time.hour * 3600 + wall_time.minute * 60 + wall_time.second


def _build_wall_time(ordinal: int, time_of_day: int) -> datetime:
    return datetime.combine(date.fromordinal(ordinal), time()) + timedelta(seconds=time_of_day)
