"""Time zone lookup, and conversion between timestamps and wall times (naive local datetimes).

As in PEP 495, a transition of the UTC offset leaves a gap (skipped wall times) or a fold (repeated wall times).
"""

import math
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from stoker.errors import ScheduleError

type Zone = str | tzinfo

_FIXED_OFFSET_PATTERN = r"(?:UTC)?(?P<sign>[+-])(?P<hours>[01]\d|2[0-3]):(?P<minutes>[0-5]\d)"


def resolve_zone(zone: Zone) -> tzinfo:
    """Return the `tzinfo` of an IANA name or a fixed offset such as `+09:00`, or raise `ScheduleError`."""
    name = str(zone)
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo  # Slow to import, and many applications use only UTC.

    if isinstance(zone, ZoneInfo | timezone):
        return zone
    if match := re.fullmatch(_FIXED_OFFSET_PATTERN, name):
        offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"]))
        return timezone(-offset if match["sign"] == "-" else offset)
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ScheduleError(f"there is no time zone {name!r:.80}. {_suggest_zone(name)}") from None


def _suggest_zone(unknown_name: str) -> str:
    from difflib import get_close_matches
    from zoneinfo import available_timezones

    known_names = available_timezones()
    city_suffix = "/" + unknown_name.lower().replace(" ", "_")
    city_matches = sorted(name for name in known_names if name.lower().endswith(city_suffix))
    suggestions = city_matches or get_close_matches(unknown_name, known_names, n=1)
    if suggestions:
        return f'Did you mean "{suggestions[0]}"?'
    return 'Use an IANA name, such as "Europe/Berlin".'


def get_zone_name(zone: Zone) -> str:
    """Return the name under which `zone` is stored, and which `resolve_zone` accepts."""
    resolved_zone = resolve_zone(zone)
    if isinstance(resolved_zone, timezone):
        return str(timezone(resolved_zone.utcoffset(None)))  # Drops a custom name, which could not be resolved.
    return str(resolved_zone)


def to_wall_time(timestamp: float, zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(timestamp, zone).replace(tzinfo=None, fold=0)


def get_latest_wall_time(timestamp: float, zone: tzinfo) -> datetime:
    """Return the maximum wall time, in whole seconds, of all timestamps up to `timestamp`.

    In the second pass through a fold, this is the last second before the transition.
    """
    whole_timestamp = math.floor(timestamp)
    wall_time = to_wall_time(whole_timestamp, zone)
    first_fold = resolve_wall_time(wall_time, zone)[0]
    if first_fold == whole_timestamp:
        return wall_time
    return to_wall_time(find_transition(first_fold, whole_timestamp, zone) - 1, zone)


def resolve_wall_time(wall_time: datetime, zone: tzinfo) -> tuple[float, ...]:
    """Return the timestamp of `wall_time`, or both in a fold. A time in a gap maps to the end of the gap."""
    first_fold = wall_time.replace(tzinfo=zone, fold=0).timestamp()
    second_fold = wall_time.replace(tzinfo=zone, fold=1).timestamp()
    if first_fold == second_fold:
        return (first_fold,)
    if first_fold < second_fold:
        return (first_fold, second_fold)
    return (find_transition(second_fold, first_fold, zone),)


def find_transition(before: float, after: float, zone: tzinfo) -> float:
    """Bisect for the first second of the new UTC offset, between two timestamps whose offsets differ."""
    low = int(before)
    high = int(after)
    new_offset = datetime.fromtimestamp(high, zone).utcoffset()
    while high - low > 1:
        middle = (low + high) // 2
        if datetime.fromtimestamp(middle, zone).utcoffset() == new_offset:
            high = middle
        else:
            low = middle
    return float(high)
