"""Converts between the durations and datetimes of the public API and the float seconds that are used internally."""

import re
from datetime import UTC, datetime, timedelta

from stoker.errors import ConfigurationError

type Duration = float | timedelta

MAX_DURATION_SECONDS = 100 * 365 * 86400.0
_SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_TERM_PATTERN = r"\s*(\d+(?:\.\d+)?)\s*(ms|[dhms]|$)\s*"  # A number and its unit. The last term may omit the unit.
_DURATION_PATTERN = f"(?:{_TERM_PATTERN}){{1,{len(_SECONDS_BY_UNIT)}}}"

# One year inside the range of `datetime`, so that converting to any time zone cannot overflow.
_MIN_YEAR = 2
_MAX_YEAR = 9998


def to_seconds(value: Duration | str, option: str, *, positive: bool = False) -> float:
    """Convert seconds, a `timedelta`, or a string such as `90s`, `5m` or `1h30m` to seconds.

    Args:
        value: The duration, from 0 to 100 years.
        option: The name of the option that received `value`, for error messages.
        positive: Whether to reject 0.

    Raises:
        ConfigurationError: `value` is not a duration, or is out of range.
    """
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str) and re.fullmatch(_DURATION_PATTERN, value.lower()):
        terms = re.findall(_TERM_PATTERN, value.lower())
        value = sum(float(number) * _SECONDS_BY_UNIT[unit or "s"] for number, unit in terms)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ConfigurationError(
            f"{option}={value!r} is not a duration. Pass seconds, a timedelta, or a string such as 90s, 5m, 2h or 7d."
        )
    if not 0 <= value <= MAX_DURATION_SECONDS or (positive and value == 0):
        lower_bound = "more than 0" if positive else "at least 0"
        raise ConfigurationError(
            f"{option}={value!r} is out of range. Pass {lower_bound} seconds and at most 100 years."
        )
    return float(value)


def to_duration_string(seconds: float) -> str:
    """Return `seconds` in the syntax that `to_seconds` parses, keeping every unit: 90 becomes `1m30s`."""
    text = ""
    for unit in ("d", "h", "m"):
        count, seconds = divmod(seconds, _SECONDS_BY_UNIT[unit])
        if count:
            text += f"{count:.0f}{unit}"
    if seconds or not text:
        text += f"{seconds:g}s"
    return text


def to_timestamp(value: datetime, option: str) -> float:
    """Convert an aware `datetime` to a Unix timestamp. `option` names it in a `ConfigurationError`."""
    if not isinstance(value, datetime):
        raise ConfigurationError(f"{option}={value!r} is not a datetime. Pass a datetime with a time zone.")
    if value.utcoffset() is None:
        raise ConfigurationError(
            f"{option}={value.isoformat()} has no time zone, so its meaning would depend on the machine. "
            "Add a time zone, such as tzinfo=UTC in Python or a trailing Z in a string."
        )
    if not _MIN_YEAR <= value.year <= _MAX_YEAR:
        raise ConfigurationError(
            f"{option}={value.isoformat()} is out of range. Pass a year from {_MIN_YEAR} to {_MAX_YEAR}."
        )
    return value.timestamp()


def to_datetime(timestamp: float) -> datetime:
    """Convert a Unix timestamp to a `datetime` in UTC."""
    return datetime.fromtimestamp(timestamp, UTC)
