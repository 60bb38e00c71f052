"""The fields of a cron expression: their order, ranges and value names."""

from typing import NamedTuple

MONTH_NAMES = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
WILDCARDS = ("*", "?")


class FieldDefinition(NamedTuple):
    name: str
    minimum: int
    maximum: int
    value_names: tuple[str, ...] = ()  # The first name stands for `minimum`.


SECOND = FieldDefinition("second", minimum=0, maximum=59)
MINUTE = FieldDefinition("minute", minimum=0, maximum=59)
HOUR = FieldDefinition("hour", minimum=0, maximum=23)
DAY_OF_MONTH = FieldDefinition("day-of-month", minimum=1, maximum=31)
MONTH = FieldDefinition("month", minimum=1, maximum=12, value_names=MONTH_NAMES)
DAY_OF_WEEK = FieldDefinition("day-of-week", minimum=0, maximum=7, value_names=WEEKDAY_NAMES)
QUARTZ_DAY_OF_WEEK = FieldDefinition("day-of-week", minimum=1, maximum=7, value_names=WEEKDAY_NAMES)
YEAR = FieldDefinition("year", minimum=1970, maximum=2199)


class RawFields(NamedTuple):
    """The upper-case text of each field of an expression, with defaults for an omitted second and year."""

    second: str
    minute: str
    hour: str
    day_of_month: str
    month: str
    day_of_week: str
    year: str = "*"

    @property
    def restricts_both_day_fields(self) -> bool:
        return self.day_of_month not in WILDCARDS and self.day_of_week not in WILDCARDS


def abbreviate_name(name: str) -> str:
    """Return the cron spelling of a month or weekday name, such as `JAN`."""
    return name[:3].upper()
