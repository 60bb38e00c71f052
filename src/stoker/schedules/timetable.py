"""The timetable of a schedule: its triggers, merged, between an optional start and end."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stoker.durations import to_datetime
from stoker.errors import ScheduleError
from stoker.schedules.cron.trigger import Cron
from stoker.schedules.interval import ROUNDING_TOLERANCE_SECONDS, Every
from stoker.schedules.options import Dialect
from stoker.schedules.recurrence.trigger import Recurrence
from stoker.schedules.time_zones import Zone, get_zone_name, resolve_zone
from stoker.schedules.trigger import Trigger, TriggerSpec
from stoker.schedules.trigger_overrides import check_no_overrides, check_stored_type

type When = str | Trigger | Sequence[str | Trigger]

_CACHE_SIZE = 4096
# Searches exclude their lower bound, so they begin this long before `start` to include a tick at `start`.
_START_MARGIN_SECONDS = 0.001


class NeverFiresError(ScheduleError):
    """A trigger matches no date, or a timetable has no tick between its start and its end."""


class Timetable(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """Stored as JSON, inside a `ScheduleSpec`.

    An interval trigger with no anchor counts from `start`, or else from the methods' `effective_since` argument: the
    timestamp at which this timetable took effect.
    """

    triggers: tuple[TriggerSpec, ...]
    tz: str = "UTC"  # For triggers that have no time zone.
    start: float | None = None
    end: float | None = None

    def find_next_tick(self, after: float, effective_since: float) -> float | None:
        """Return the first tick later than `after`, or None if there is none."""
        if self.start is not None:
            after = max(after, self.start - _START_MARGIN_SECONDS)
            effective_since = self.start
        ticks = []
        for spec in self.triggers:
            # Only intervals depend on `effective_since`. A constant lets other triggers share cache entries.
            cached_since = effective_since if spec.every else 0
            tick = _find_trigger_tick(spec, self.tz, after=after, effective_since=cached_since, start=self.start)
            if tick is not None and (self.end is None or tick <= self.end):
                ticks.append(tick)
        return min(ticks, default=None)

    def iterate_ticks(self, after: float, effective_since: float) -> Iterator[float]:
        while (tick := self.find_next_tick(after, effective_since)) is not None:
            yield tick
            after = tick

    def list_ticks(self, after: float, until: float, effective_since: float, limit: int) -> list[float]:
        """Return the first `limit` values of `iterate_ticks` that are not later than `until`."""
        if self.start is not None:
            after = max(after, self.start - _START_MARGIN_SECONDS)
        if self.end is not None:
            until = min(until, self.end)
        ticks: list[float] = []
        for spec in self.triggers:
            trigger = _build_anchored_trigger(spec, self.tz, effective_since=effective_since, start=self.start)
            ticks = _merge_ticks(ticks, trigger.list_ticks(after, until, limit))[:limit]
            if len(ticks) == limit:
                until = ticks[-1]
        return ticks


def parse_triggers(when: When, dialect: Dialect | None) -> tuple[TriggerSpec, ...]:
    """Validate a `when` argument, and return its stored form. `dialect` applies to plain strings."""
    triggers: Sequence[Any] = when if isinstance(when, list | tuple) else [when]
    if not triggers or not all(isinstance(trigger, str | Trigger) for trigger in triggers):
        raise ScheduleError(
            f"when must be a cron expression, Cron, Every, Recurrence or a non-empty list of them, got {when!r:.80}."
        )
    return tuple(
        _parse_cron_spec(trigger, dialect) if isinstance(trigger, str) else _get_validated_spec(trigger)
        for trigger in triggers
    )


def build_timetable(
    triggers: tuple[TriggerSpec, ...], tz: Zone, start: float | None = None, end: float | None = None
) -> Timetable:
    """Return a timetable, or raise `NeverFiresError`. A timetable whose ticks are all in the past is valid."""
    timetable = Timetable(triggers=triggers, tz=get_zone_name(tz), start=start, end=end)
    for spec in triggers:
        if _find_trigger_tick(replace(spec, end=None), timetable.tz, after=0, effective_since=0, start=None) is None:
            raise NeverFiresError(f'"{spec.cron or spec.rrule}" never fires: no date matches. Check the day and month.')
    if start is not None and end is not None and timetable.find_next_tick(start - 1, start) is None:
        raise NeverFiresError("the schedule never fires between its start and its end. Change start or end.")
    return timetable


def _merge_ticks(left_ticks: list[float], right_ticks: list[float]) -> list[float]:
    """Merge two ascending lists. Ticks that coincide count once."""
    if not left_ticks:
        return right_ticks
    if not right_ticks:
        return left_ticks
    merged = sorted(left_ticks + right_ticks)
    return [merged[0], *[tick for previous, tick in pairwise(merged) if tick - previous > ROUNDING_TOLERANCE_SECONDS]]


@lru_cache(_CACHE_SIZE)  # Many schedules share an expression, and are therefore due together.
def _find_trigger_tick(
    spec: TriggerSpec, default_tz: str, *, after: float, effective_since: float, start: float | None
) -> float | None:
    trigger = _build_anchored_trigger(spec, default_tz, effective_since=effective_since, start=start)
    return trigger.find_next_tick(after)


def _build_anchored_trigger(
    spec: TriggerSpec, default_tz: str, *, effective_since: float, start: float | None
) -> Trigger:
    """Build the trigger of `spec`, supplying the default anchor of an interval."""
    if spec.every and spec.anchor is None:
        spec = replace(spec, anchor=effective_since + spec.every if start is None else start)
    return _build_trigger(spec, default_tz)


@lru_cache(_CACHE_SIZE)
def _build_trigger(spec: TriggerSpec, default_tz: str) -> Trigger:
    anchor = None if spec.anchor is None else to_datetime(spec.anchor)
    end = None if spec.end is None else to_datetime(spec.end)
    tz = spec.tz or default_tz
    if spec.cron is not None:
        return Cron(spec.cron, tz=tz, dialect=spec.dialect)
    if spec.every is not None:
        return Every(spec.every, anchor=anchor, end=end)
    if spec.rrule is not None and anchor is not None:
        return Recurrence(
            spec.rrule,
            anchor=anchor.replace(tzinfo=resolve_zone(tz)),
            end=end,
            repeat_every=spec.repeat_every,
            repeat_for=spec.repeat_for,
        )
    raise ScheduleError("a trigger needs cron, every, or rrule with anchor.")


def _get_validated_spec(trigger: Trigger) -> TriggerSpec:
    check_stored_type(trigger)
    check_no_overrides(trigger, _build_trigger(trigger.spec, "UTC"))
    return trigger.spec


@lru_cache(_CACHE_SIZE)
def _parse_cron_spec(expression: str, dialect: Dialect | None) -> TriggerSpec:
    return Cron(expression, dialect=dialect).spec
