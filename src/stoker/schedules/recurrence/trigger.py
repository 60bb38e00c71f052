"""The `Recurrence` trigger: the occurrences of a rule in a time zone, with optional repeats after each."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import chain

from stoker.durations import Duration, to_seconds, to_timestamp
from stoker.errors import ScheduleError
from stoker.schedules.interval import find_next_interval_tick, list_interval_ticks
from stoker.schedules.recurrence.occurrences import Occurrences
from stoker.schedules.recurrence.rule import FREQUENCIES, split_rule
from stoker.schedules.time_zones import (
    Zone,
    get_latest_wall_time,
    get_zone_name,
    resolve_wall_time,
    resolve_zone,
    to_wall_time,
)
from stoker.schedules.trigger import Trigger, TriggerSpec
from stoker.schedules.wall_times import get_ordinal_range, list_timestamps

_MIN_REPEAT_SECONDS = 0.001
_FIRST_BATCH_SIZE = 16
_RULE_PATTERN = re.compile(r"[A-Z\d=;,+-]{1,1000}")


class Recurrence(Trigger):
    """A trigger that follows an RFC 5545 recurrence rule, for what cron cannot express, such as every third day.

    An occurrence that a daylight saving transition skips fires at the end of the gap. In a repeated hour, an
    occurrence fires once.

    Args:
        rule: A rule such as `"FREQ=WEEKLY;INTERVAL=2;BYDAY=TU"`, in any case, with an optional `RRULE:` prefix. `FREQ`
            must be `DAILY`, `WEEKLY`, `MONTHLY` or `YEARLY`. Use `end` instead of `UNTIL`.
        anchor: The timezone-aware start of the rule (`DTSTART`). `INTERVAL` and `COUNT` count from it, and it supplies
            the time of day and the day if the rule has none. With `COUNT`, its year must be 1900 or later.
        tz: The time zone of the rule: an IANA name, a `ZoneInfo`, or an offset such as `"+09:00"`. Defaults to the
            time zone of `anchor`.
        end: No tick is later than this timezone-aware datetime.
        repeat_every: The interval, at least 1 millisecond, of additional ticks after each occurrence. The repeats
            stop at the next occurrence.
        repeat_for: The maximum time from an occurrence to its last repeat, inclusive. Defaults to no limit.

    Raises:
        ScheduleError: If `rule` is invalid or unsupported, `tz` is unknown, or `repeat_every` is under 1 millisecond.
        ConfigurationError: If `anchor` or `end` is not timezone-aware, or a duration is invalid.
    """

    def __init__(
        self,
        rule: str,
        anchor: datetime,
        tz: Zone | None = None,
        *,
        end: datetime | None = None,
        repeat_every: Duration | str | None = None,
        repeat_for: Duration | str | None = None,
    ) -> None:
        anchor_timestamp = to_timestamp(anchor, "anchor")
        self.zone = resolve_zone(tz or anchor.tzinfo or "UTC")
        rule_text = _normalize_rule(rule)
        anchor_wall_time = _get_anchor_wall_time(anchor, anchor_timestamp, self.zone)
        self._occurrences = Occurrences(rule_text, anchor_wall_time)
        self.spec = TriggerSpec(
            rrule=rule_text,
            tz=get_zone_name(self.zone),
            anchor=anchor_wall_time.replace(tzinfo=UTC).timestamp(),
            end=to_timestamp(end, "end") if end else None,
            repeat_every=None if repeat_every is None else to_seconds(repeat_every, "repeat_every", positive=True),
            repeat_for=None if repeat_for is None else to_seconds(repeat_for, "repeat_for"),
        )
        if self.spec.repeat_every is not None and self.spec.repeat_every < _MIN_REPEAT_SECONDS:
            raise ScheduleError(f"repeat_every must be at least {_MIN_REPEAT_SECONDS} s, got {repeat_every!r}.")

    def find_next_tick(self, after: float) -> float | None:
        candidates = (self._find_next_occurrence(after), self._find_next_repeat(after))
        end = math.inf if self.spec.end is None else self.spec.end
        return min((tick for tick in candidates if tick is not None and tick <= end), default=None)

    def list_ticks(self, after: float, until: float, limit: int) -> list[float]:
        if self.spec.end is not None:
            until = min(until, self.spec.end)
        repeat_every = self.spec.repeat_every
        if repeat_every is None:
            return self._list_occurrences(after, until, limit)

        repeat_for = math.inf if self.spec.repeat_for is None else self.spec.repeat_for
        ticks: list[float] = []
        previous = self._find_previous_occurrence(after)
        # Each iteration adds the repeats of the previous occurrence, so a sentinel follows the last one.
        for occurrence in chain(self._iterate_occurrences(after, until), [math.inf]):
            if previous is not None and previous + repeat_every < occurrence and repeat_every <= repeat_for:
                repeat_until = min(previous + repeat_for, math.nextafter(occurrence, -math.inf), until)
                ticks += list_interval_ticks(
                    previous, repeat_every, after=max(previous, after), until=repeat_until, limit=limit
                )
            if occurrence > until or len(ticks) >= limit:
                break
            ticks.append(occurrence)
            previous = occurrence
        return ticks[:limit]

    def _find_next_occurrence(self, after: float) -> float | None:
        wall_time = self._occurrences.find_next(get_latest_wall_time(after, self.zone))
        return None if wall_time is None else resolve_wall_time(wall_time, self.zone)[0]

    def _find_previous_occurrence(self, timestamp: float) -> float | None:
        wall_time = self._occurrences.find_previous(get_latest_wall_time(timestamp, self.zone))
        return None if wall_time is None else resolve_wall_time(wall_time, self.zone)[0]

    def _find_next_repeat(self, after: float) -> float | None:
        """Return the next repeat of the last occurrence up to `after`, ignoring later occurrences and `end`."""
        spec = self.spec
        if not spec.repeat_every:
            return None
        occurrence = self._find_previous_occurrence(after)
        if occurrence is None:
            return None
        tick = find_next_interval_tick(occurrence, spec.repeat_every, after)
        return tick if spec.repeat_for is None or tick <= occurrence + spec.repeat_for else None

    def _list_occurrences(self, after: float, until: float, limit: int) -> list[float]:
        days = self._occurrences.iterate_days(*get_ordinal_range(after, until))
        return list_timestamps(days, self.zone, after=after, until=until, limit=limit, both_folds=False)

    def _iterate_occurrences(self, after: float, until: float) -> Iterator[float]:
        """Generate occurrences in growing batches, as the repeats of the first few may reach the caller's limit."""
        batch_size = _FIRST_BATCH_SIZE
        while batch := self._list_occurrences(after, until, batch_size):
            yield from batch
            after = batch[-1]
            batch_size *= 2


def _normalize_rule(rule: str) -> str:
    """Return `rule` in upper case without its prefix. Raise `ScheduleError` if it is unsupported."""
    text = rule.strip().upper().removeprefix("RRULE:")
    parts = split_rule(text)
    if parts.get("FREQ") not in FREQUENCIES or not _RULE_PATTERN.fullmatch(text):
        raise ScheduleError(
            f"the rule {rule!r:.80} needs FREQ=DAILY, WEEKLY, MONTHLY or YEARLY. For shorter intervals, use Every."
        )
    if "UNTIL" in parts:
        raise ScheduleError(f"the rule {rule!r:.80} has UNTIL, which is not supported. Pass end= instead.")
    return text


def _get_anchor_wall_time(anchor: datetime, anchor_timestamp: float, zone: tzinfo) -> datetime:
    if anchor.replace(tzinfo=zone).utcoffset() == anchor.utcoffset():
        # Keep the wall time as written. If it is in a gap, conversion would shift the time of every occurrence.
        return anchor.replace(tzinfo=None, microsecond=0)
    return to_wall_time(anchor_timestamp, zone).replace(microsecond=0)
