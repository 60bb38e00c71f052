"""The `Every` trigger, and the arithmetic of ticks at a fixed interval from an anchor."""

from datetime import datetime

from stoker.durations import Duration, to_seconds, to_timestamp
from stoker.errors import ScheduleError
from stoker.schedules.trigger import Trigger, TriggerSpec

_MIN_INTERVAL_SECONDS = 0.1
# A database round trip can round a tick down. Without this tolerance, the same tick would be found again.
ROUNDING_TOLERANCE_SECONDS = 1e-5


class Every(Trigger):
    """A trigger that fires at a fixed interval of elapsed time, unaffected by daylight saving transitions.

    Args:
        interval: The time between ticks, at least 0.1 seconds: a number of seconds, a `timedelta`, or a string such
            as `"1h30m"`.
        anchor: The timezone-aware time of the first tick. Defaults to the schedule's `start`, or else to one interval
            after the schedule was stored.
        end: No tick is later than this timezone-aware datetime.

    Raises:
        ScheduleError: If `interval` is shorter than 0.1 seconds.
        ConfigurationError: If `interval` is not a valid duration, or `anchor` or `end` is not timezone-aware.
    """

    def __init__(self, interval: Duration | str, anchor: datetime | None = None, end: datetime | None = None) -> None:
        self._interval_seconds = to_seconds(interval, "interval")
        if self._interval_seconds < _MIN_INTERVAL_SECONDS:
            raise ScheduleError(f"interval must be at least {_MIN_INTERVAL_SECONDS} s, got {interval!r}.")
        self.spec = TriggerSpec(
            every=self._interval_seconds,
            anchor=to_timestamp(anchor, "anchor") if anchor else None,
            end=to_timestamp(end, "end") if end else None,
        )

    def find_next_tick(self, after: float) -> float | None:
        anchor = after if self.spec.anchor is None else self.spec.anchor
        tick = find_next_interval_tick(anchor, self._interval_seconds, after)
        return tick if self.spec.end is None or tick <= self.spec.end else None

    def list_ticks(self, after: float, until: float, limit: int) -> list[float]:
        anchor = after if self.spec.anchor is None else self.spec.anchor
        if self.spec.end is not None:
            until = min(until, self.spec.end)
        return list_interval_ticks(anchor, self._interval_seconds, after=after, until=until, limit=limit)


def find_next_interval_tick(anchor: float, interval: float, after: float) -> float:
    """Return the first value of `anchor + index * interval` later than `after`, for an index of 0 or more."""
    return anchor + _find_next_index(anchor, interval, after) * interval


def list_interval_ticks(anchor: float, interval: float, *, after: float, until: float, limit: int) -> list[float]:
    """Return the first `limit` values of `anchor + index * interval` in `(after, until]`."""
    start_index = _find_next_index(anchor, interval, after)
    stop_index = min(_find_next_index(anchor, interval, until), start_index + limit)
    ticks = [anchor + index * interval for index in range(start_index, stop_index)]
    if ticks and ticks[-1] > until:  # The rounding tolerance can admit a tick just after `until`.
        ticks.pop()
    return ticks


def _find_next_index(anchor: float, interval: float, after: float) -> int:
    return max(int((after - anchor + ROUNDING_TOLERANCE_SECONDS) // interval) + 1, 0)
