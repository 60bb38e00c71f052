"""Reading typed values from Task Scheduler XML. An empty element is treated as a missing one."""

import re
from datetime import datetime, timedelta, tzinfo
from xml.etree.ElementTree import Element

import msgspec

from stoker.errors import ScheduleError


def read_text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def read_boolean(element: Element, path: str, *, default: bool) -> bool:
    value = _read_value(element, path, bool, example="true")
    return default if value is None else value


def read_integer(element: Element, path: str, *, default: int) -> int:
    value = _read_value(element, path, int, example="1")
    return default if value is None else value


def read_duration(element: Element, path: str) -> float | None:
    """Return an ISO 8601 duration in seconds."""
    value = _read_value(element, path, timedelta, example="PT1H30M")
    return None if value is None else value.total_seconds()


def read_datetime(element: Element, path: str, default_zone: tzinfo) -> datetime | None:
    """Return a timezone-aware datetime. As on Windows, an explicit UTC offset applies all year."""
    text = read_text(element, path)
    if not text:
        return None
    try:
        value = datetime.fromisoformat(text)
    except ValueError:
        raise ScheduleError(f"{path} must be a time such as 2027-01-31T09:00:00, got {text!r:.80}.") from None
    return value.replace(microsecond=0, tzinfo=value.tzinfo or default_zone)


def _read_value[T](element: Element, path: str, value_type: type[T], *, example: str) -> T | None:
    text = read_text(element, path)
    if not text:
        return None
    if value_type is timedelta:  # Years and months have no fixed length, so they are accepted only if zero.
        text = re.sub(r"^P(0+Y)?(0+M)?(?=.)", "P", text)
    try:
        return msgspec.convert(text, value_type, strict=False)
    except msgspec.ValidationError:
        raise ScheduleError(f"{path} must be a value such as {example}, got {text!r:.80}.") from None
