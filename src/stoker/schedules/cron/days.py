"""Evaluating the day-of-month and day-of-week fields of a cron expression for one month.

`first_weekday` is the weekday of the 1st, numbered as in `calendar`: Monday is 0.
"""

from calendar import SATURDAY, SUNDAY, monthrange
from typing import NamedTuple

LAST_OCCURRENCE = -1


class DayOfMonthRule(NamedTuple):
    days: tuple[int, ...] = ()
    days_before_last: int | None = None  # `L` is 0, and `L-2` is 2. Replaces `days`.
    nearest_weekday: bool = False  # The `W` suffix.
    # In Quartz, if the day after the month's last would be a Saturday, `W` moves it back into the month.
    allows_overflow: bool = False

    def select_days(self, first_weekday: int, month_length: int) -> set[int]:
        days = self.days if self.days_before_last is None else (month_length - self.days_before_last,)
        if not self.nearest_weekday:
            return {day for day in days if 1 <= day <= month_length}

        day = days[0]
        weekday = (first_weekday + day - 1) % 7
        max_day = month_length + 1 if self.allows_overflow and weekday == SATURDAY else month_length
        if not 1 <= day <= max_day:
            return set()
        # The nearest weekday is never in another month.
        if weekday == SATURDAY:
            return {day + 2 if day == 1 else day - 1}
        if weekday == SUNDAY:
            return {day - 2 if day == month_length else day + 1}
        return {day}


class DayOfWeekRule(NamedTuple):
    weekdays: tuple[int, ...]  # Sunday is 0.
    occurrence: int | None = None  # `MON#2` is 2, and `MONL` is `LAST_OCCURRENCE`.

    def select_days(self, first_weekday: int, month_length: int) -> set[int]:
        days = [day for day in range(1, month_length + 1) if (first_weekday + day) % 7 in self.weekdays]
        if self.occurrence is None:
            return set(days)
        if self.occurrence == LAST_OCCURRENCE:
            return set(days[-1:])
        return set(days[self.occurrence - 1 : self.occurrence])


class DayRules(NamedTuple):
    """Both day fields. A rule is None if its field is a wildcard."""

    day_of_month: DayOfMonthRule | None
    day_of_week: DayOfWeekRule | None
    matches_either: bool  # Unix cron takes the union of the two fields. Cronos takes their intersection.

    def list_days(self, year: int, month: int) -> list[int]:
        first_weekday, month_length = monthrange(year, month)
        rules = [rule for rule in (self.day_of_month, self.day_of_week) if rule is not None]
        if not rules:
            return list(range(1, month_length + 1))
        day_sets = [rule.select_days(first_weekday, month_length) for rule in rules]
        return sorted(set.union(*day_sets) if self.matches_either else set.intersection(*day_sets))
