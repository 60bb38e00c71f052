"""Parsing a cron expression, in one of three dialects, into the values that each field matches."""

import re
from typing import NamedTuple

from stoker.errors import ScheduleError
from stoker.schedules.cron.ambiguity import find_ambiguity
from stoker.schedules.cron.days import LAST_OCCURRENCE, DayOfMonthRule, DayOfWeekRule, DayRules
from stoker.schedules.cron.fields import (
    DAY_OF_MONTH,
    DAY_OF_WEEK,
    HOUR,
    MINUTE,
    MONTH,
    QUARTZ_DAY_OF_WEEK,
    SECOND,
    WILDCARDS,
    YEAR,
    FieldDefinition,
    RawFields,
    abbreviate_name,
)
from stoker.schedules.options import Dialect

_MACROS = {
    "@yearly": "0 0 0 1 1 *",
    "@annually": "0 0 0 1 1 *",
    "@monthly": "0 0 0 1 * *",
    "@weekly": "0 0 0 * * SUN",
    "@daily": "0 0 0 * * *",
    "@midnight": "0 0 0 * * *",
    "@hourly": "0 0 * * * *",
    "@every_minute": "0 * * * * *",
    "@every_second": "* * * * * *",
}
_FIELD_COUNTS_BY_DIALECT: dict[Dialect | None, tuple[int, ...]] = {
    None: (5, 6, 7),
    "unix": (5,),
    "cronos": (5, 6),
    "quartz": (6, 7),
}
_FIELD_COUNT_WITHOUT_SECONDS = 5
_MAX_EXPRESSION_LENGTH = 1000
_MAX_UNIX_STEP = 9999  # Unix cron accepts a step that exceeds the range of its field.
_TERM_PATTERN = re.compile(r"(?:[*?]|(?P<start>\w+)(?:-(?P<end>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_DAYS_BEFORE_LAST = FieldDefinition(DAY_OF_MONTH.name, minimum=0, maximum=30)  # The number in `L-2`.
_WEEKDAY_OCCURRENCE = FieldDefinition(DAY_OF_WEEK.name, minimum=1, maximum=5)  # The number in `MON#2`.


class CronPattern(NamedTuple):
    """A parsed expression. Each tuple of values is ascending."""

    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: DayRules
    months: tuple[int, ...]
    years: tuple[int, ...] | None  # None matches every year.
    # A time field has a wildcard, range or step. An interval fires in both passes of a fold, and a fixed time once.
    is_interval: bool


def parse_cron(expression: str, dialect: Dialect | None) -> CronPattern:
    """Parse `expression`, or raise `ScheduleError`. With no `dialect`, an ambiguous expression is an error."""
    if dialect not in _FIELD_COUNTS_BY_DIALECT:
        raise ScheduleError(f'dialect must be "unix", "cronos" or "quartz", got {dialect!r}.')
    if not isinstance(expression, str) or len(expression) > _MAX_EXPRESSION_LENGTH:
        raise ScheduleError(
            f"a cron expression must be a string of at most {_MAX_EXPRESSION_LENGTH} characters, "
            f"got {expression!r:.80}."
        )
    text = expression.strip()
    try:
        if not text.startswith("@"):
            return _CronParser(dialect).parse_fields(text.upper().split())
        if text.lower() not in _MACROS:
            raise ScheduleError(f"is not a macro. Use one of: {', '.join(_MACROS)}.")
        return _CronParser("cronos").parse_fields(_MACROS[text.lower()].split())
    except ScheduleError as error:
        printable_expression = "".join(character if character.isprintable() else " " for character in expression)
        raise ScheduleError(f'"{printable_expression}" {error}') from None


class _CronParser:
    """Parses the fields of one dialect. Error messages omit their subject, the expression, which `parse_cron` adds."""

    def __init__(self, dialect: Dialect | None) -> None:
        self._dialect = dialect
        self._day_of_week_field = QUARTZ_DAY_OF_WEEK if dialect == "quartz" else DAY_OF_WEEK

    def parse_fields(self, field_texts: list[str]) -> CronPattern:
        self._check_field_count(len(field_texts))
        has_seconds = len(field_texts) > _FIELD_COUNT_WITHOUT_SECONDS
        fields = RawFields(*field_texts) if has_seconds else RawFields("0", *field_texts)
        time_text = fields.second + fields.minute + fields.hour
        pattern = CronPattern(
            seconds=self._parse_values(fields.second, SECOND),
            minutes=self._parse_values(fields.minute, MINUTE),
            hours=self._parse_values(fields.hour, HOUR),
            days=self._parse_day_rules(fields),
            months=self._parse_values(fields.month, MONTH),
            years=None if fields.year in WILDCARDS else self._parse_values(fields.year, YEAR),
            is_interval=any(operator in time_text for operator in "*?-/"),
        )
        if self._dialect == "quartz" and fields.restricts_both_day_fields:
            raise ScheduleError("restricts day-of-month and day-of-week, which Quartz rejects. Write ? in one of them.")
        if self._dialect is None and (ambiguity := find_ambiguity(fields, has_seconds=has_seconds)):
            raise ScheduleError(f"is ambiguous: {ambiguity}")
        return pattern

    def _check_field_count(self, field_count: int) -> None:
        if field_count in _FIELD_COUNTS_BY_DIALECT[self._dialect]:
            return
        # With no dialect, a seventh field can only be `*`, so the message does not suggest one.
        suggested_counts = _FIELD_COUNTS_BY_DIALECT[self._dialect or "cronos"]
        raise ScheduleError(
            f"has a field count of {field_count}, and needs {' or '.join(map(str, suggested_counts))}: "
            "[second] minute hour day-of-month month day-of-week."
        )

    def _parse_day_rules(self, fields: RawFields) -> DayRules:
        starts_with_wildcard = fields.day_of_month.startswith(WILDCARDS) or fields.day_of_week.startswith(WILDCARDS)
        return DayRules(
            day_of_month=self._parse_day_of_month(fields.day_of_month),
            day_of_week=self._parse_day_of_week(fields.day_of_week),
            matches_either=self._dialect == "unix" and not starts_with_wildcard,
        )

    def _parse_day_of_month(self, text: str) -> DayOfMonthRule | None:
        if text in WILDCARDS:
            return None
        if match := re.fullmatch(r"L(?:-(?P<offset>\d+))?(?P<nearest_weekday>W)?", text):
            return DayOfMonthRule(
                days_before_last=self._parse_value(match["offset"] or "0", _DAYS_BEFORE_LAST),
                nearest_weekday=bool(match["nearest_weekday"]),
            )
        if match := re.fullmatch(r"(?P<day>\d+)W", text):
            day = self._parse_value(match["day"], DAY_OF_MONTH)
            return DayOfMonthRule(days=(day,), nearest_weekday=True, allows_overflow=self._dialect == "quartz")
        return DayOfMonthRule(days=self._parse_values(text, DAY_OF_MONTH))

    def _parse_day_of_week(self, text: str) -> DayOfWeekRule | None:
        if text in WILDCARDS:
            return None
        if text == "L" and self._dialect == "quartz":
            text = "SAT"
        occurrence = None
        if match := re.fullmatch(r"(?P<weekday>\w+)(?:L|#(?P<occurrence>\d+))", text):
            text = match["weekday"]
            if match["occurrence"]:
                occurrence = self._parse_value(match["occurrence"], _WEEKDAY_OCCURRENCE)
            else:
                occurrence = LAST_OCCURRENCE
        field = self._day_of_week_field
        weekdays = {(value - field.minimum) % 7 for value in self._parse_values(text, field)}
        return DayOfWeekRule(weekdays=tuple(sorted(weekdays)), occurrence=occurrence)

    def _parse_values(self, text: str, field: FieldDefinition) -> tuple[int, ...]:
        values: set[int] = set()
        for term in text.split(","):
            values.update(self._parse_term(term, field))
        return tuple(sorted(values))

    def _parse_term(self, term: str, field: FieldDefinition) -> list[int]:
        """Expand one item of a list: a wildcard, a value or a range, with an optional step."""
        match = _TERM_PATTERN.fullmatch(term)
        if match is None:
            raise _build_field_error(field, term, "is not a value, a range such as 1-5, or a step such as */15")
        start_text, end_text, step_text = match.groups()
        if self._dialect == "quartz" and start_text and start_text.isalpha():
            step_text = None  # Quartz ignores a step after a name.

        start = self._parse_value(start_text, field) if start_text else field.minimum
        if end_text:
            end = self._parse_value(end_text, field)
        elif start_text and not step_text:
            end = start
        else:
            end = field.maximum

        step = int(step_text) if step_text else 1
        max_step = _MAX_UNIX_STEP if self._dialect == "unix" else field.maximum
        if not 1 <= step <= max_step:
            problem = f"needs a step from 1 to {field.maximum}. For a longer interval, use Every"
            raise _build_field_error(field, term, problem)
        return _expand_range(start, end, field)[::step]

    def _parse_value(self, text: str, field: FieldDefinition) -> int:
        accepts_full_names = self._dialect != "cronos"
        for value, name in enumerate(field.value_names, start=field.minimum):
            if text == abbreviate_name(name) or (accepts_full_names and text == name.upper()):
                return value
        if text.isascii() and text.isdigit() and field.minimum <= int(text) <= field.maximum:
            return int(text)
        problem = f"is not a number from {field.minimum} to {field.maximum}"
        if field.value_names:
            problem += f", or a name such as {abbreviate_name(field.value_names[1])}"
        raise _build_field_error(field, text, problem)


def _expand_range(start: int, end: int, field: FieldDefinition) -> list[int]:
    """Return the values from `start` to `end`, wrapping around if `end` is smaller."""
    if start <= end:
        return list(range(start, end + 1))
    # Sunday is both 7 and 0, and must count once for a step to be correct.
    maximum = field.maximum - 1 if field is DAY_OF_WEEK else field.maximum
    return [*range(start, maximum + 1), *range(field.minimum, end + 1)]


def _build_field_error(field: FieldDefinition, text: str, problem: str) -> ScheduleError:
    return ScheduleError(f"has a bad {field.name} field: {text!r} {problem}.")
