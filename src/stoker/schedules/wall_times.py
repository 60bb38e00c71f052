"""Converting whole days of wall times to timestamps, with one time zone lookup per day instead of one per tick."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, tzinfo
from typing import NamedTuple, overload

from stoker.schedules.time_zones import find_transition

SECONDS_PER_DAY = 86_400
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_MAX_ORDINAL = date.max.toordinal()
_START_OF_DAY = time(0, 0, 0, fold=0)
_END_OF_DAY = time(23, 59, 59, fold=1)


class TimesOfDay(Sequence[int]):
    """The Cartesian product of sorted hours, minutes and seconds, as seconds since midnight.

    The sequence can have 86,400 items, so they are computed on access.
    """

    def __init__(self, hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int]) -> None:
        self._minute_starts = array("i", [hour * 3600 + minute * 60 for hour in hours for minute in minutes])
        self._seconds = seconds

    def __len__(self) -> int:
        return len(self._minute_starts) * len(self._seconds)

    @overload
    def __getitem__(self, index: int) -> int: ...

    @overload
    def __getitem__(self, index: slice) -> list[int]: ...

    def __getitem__(self, index: int | slice) -> int | list[int]:
        times_per_minute = len(self._seconds)
        if isinstance(index, int):
            minute_index, second_index = divmod(index, times_per_minute)
            return self._minute_starts[minute_index] + self._seconds[second_index]
        start, stop, step = index.indices(len(self))
        first_minute, skipped_count = divmod(start, times_per_minute)
        minute_starts = self._minute_starts[first_minute : stop // times_per_minute + 1]
        times = [minute_start + second for minute_start in minute_starts for second in self._seconds]
        return times[skipped_count : stop - first_minute * times_per_minute : step]


class DayTimes(NamedTuple):
    """The wall-clock times at which a trigger fires on one day."""

    ordinal: int  # As from `date.toordinal`.
    times: Sequence[int]  # Seconds since midnight, ascending.


def get_ordinal_range(after: float, until: float) -> tuple[int, int]:
    """Return the ordinals of the first and last day that can have a time in `(after, until]`, in any time zone."""
    first_ordinal = int(after // SECONDS_PER_DAY) + _EPOCH_ORDINAL - 2
    last_ordinal = int(until // SECONDS_PER_DAY) + _EPOCH_ORDINAL + 1
    return max(first_ordinal, 1), min(last_ordinal, _MAX_ORDINAL)


def list_timestamps(
    days: Iterable[DayTimes], zone: tzinfo, *, after: float, until: float, limit: int, both_folds: bool
) -> list[float]:
    """Return the first `limit` distinct timestamps of `days` in `(after, until]`.

    A time in a gap maps to the end of the gap. A repeated time maps to its first fold, or with `both_folds` to both.
    """
    timestamps: list[float] = []
    has_transition = False
    gap_count = 0  # The end of each gap can be a duplicate, which does not count towards `limit`.

    def add_range(times: Sequence[int], midnight: float, start_time: float, stop_time: float) -> None:
        """Add the `times` in `[start_time, stop_time)`, as offsets from the timestamp `midnight`."""
        start_time = max(start_time, (after - midnight) // 1 + 1)
        stop_time = min(stop_time, (until - midnight) // 1 + 1)
        if start_time >= stop_time:
            return
        start_index = 0 if start_time <= 0 else bisect_left(times, start_time)
        stop_index = len(times) if stop_time >= SECONDS_PER_DAY else bisect_left(times, stop_time)
        stop_index = min(stop_index, start_index + limit)
        timestamps.extend([midnight + seconds for seconds in times[start_index:stop_index]])

    for ordinal, times in days:
        old_offset, new_offset = _get_offsets(ordinal, zone)
        wall_midnight = (ordinal - _EPOCH_ORDINAL) * SECONDS_PER_DAY
        old_midnight = wall_midnight - old_offset
        if old_offset == new_offset:
            # Stop only on a day with no transition: a fold that spans midnight interleaves two days' timestamps.
            if len(timestamps) >= limit + gap_count:
                break
            add_range(times, old_midnight, 0, SECONDS_PER_DAY)
            continue

        has_transition = True
        new_midnight = wall_midnight - new_offset
        earliest = min(old_midnight, new_midnight)
        latest = max(old_midnight, new_midnight) + SECONDS_PER_DAY - 1
        transition = find_transition(earliest, latest, zone)
        old_stop_time = transition - old_midnight
        new_start_time = transition - new_midnight
        add_range(times, old_midnight, 0, old_stop_time)
        has_time_in_gap = bisect_left(times, old_stop_time) < bisect_left(times, new_start_time)
        if has_time_in_gap and after < transition <= until:
            timestamps.append(transition)
            gap_count += 1
        if not both_folds:
            new_start_time = max(new_start_time, old_stop_time)
        add_range(times, new_midnight, new_start_time, SECONDS_PER_DAY)

    if has_transition:
        timestamps = list(dict.fromkeys(sorted(timestamps)))
    return timestamps[:limit]


def _get_offsets(ordinal: int, zone: tzinfo) -> tuple[float, float]:
    """Return the UTC offsets at the start and end of a day. They differ if any part of it is in a gap or a fold."""
    day = date.fromordinal(ordinal)
    start_offset = zone.utcoffset(datetime.combine(day, _START_OF_DAY))
    end_offset = zone.utcoffset(datetime.combine(day, _END_OF_DAY))
    assert start_offset is not None and end_offset is not None
    return start_offset.total_seconds(), end_offset.total_seconds()
