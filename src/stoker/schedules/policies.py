"""The misfire and overlap policies: which due ticks of a schedule run, are queued, or are skipped."""

from typing import Literal, NamedTuple

from stoker.schedules.spec import ScheduleSpec
from stoker.schedules.timetable import Timetable

MISFIRE_THRESHOLD_SECONDS = 60.0  # A tick that is later than this counts as missed.
_MAX_QUEUED_RUNS = 100  # Per schedule.
_MAX_COUNTED_TICKS = 10_000  # A larger count of missed ticks is estimated.
_LATEST_TICK_COUNT = _MAX_QUEUED_RUNS + 1  # All ticks that can become jobs, and the last skipped tick.
_MAX_LISTED_TICKS = _MAX_COUNTED_TICKS + _LATEST_TICK_COUNT
_MAX_RECENT_TICKS = 1000


class SkippedTicks(NamedTuple):
    """Consecutive ticks that created no job."""

    reason: Literal["missed", "overlap"]
    first_tick: float
    last_tick: float
    tick_count: int


class FiringDecision(NamedTuple):
    ticks_to_run: list[float]
    ticks_to_queue: list[float]  # These become blocked jobs, which start one at a time once no other run is active.
    cancel_active_runs: bool
    skips: list[SkippedTicks]
    next_tick: float | None


class DueTicks(NamedTuple):
    """The ticks of one schedule that are due at one instant."""

    latest: list[float]  # Oldest first.
    earlier_count: int  # The number of due ticks before `latest`.
    next_tick: float | None


def apply_policies(
    spec: ScheduleSpec, due_ticks: DueTicks, first_tick: float, due_at: float, now: float, active_run_count: int
) -> FiringDecision:
    """Apply the misfire policy of `spec` to `due_ticks`, and then the overlap policy to the ticks that remain.

    Args:
        spec: The schedule's effective spec.
        due_ticks: The result of `find_due_ticks`.
        first_tick: The oldest due tick.
        due_at: When `first_tick` became due, including its jitter.
        now: The current timestamp.
        active_run_count: The number of the schedule's runs that have not finished, including queued runs.
    """
    latest_ticks = due_ticks.latest
    has_backlog = len(latest_ticks) > 1
    lateness = now - (latest_ticks[-1] if has_backlog else due_at)
    is_late = lateness > MISFIRE_THRESHOLD_SECONDS
    is_catching_up = spec.misfire == "all" and (has_backlog or is_late)
    if is_catching_up:
        max_kept_count = max(_MAX_QUEUED_RUNS - active_run_count, 0)
    elif spec.misfire == "skip" and is_late:
        max_kept_count = 0
    else:
        max_kept_count = 1

    missed_count = max(len(latest_ticks) - max_kept_count, 0)
    kept_ticks = latest_ticks[missed_count:]
    skips = []
    if missed_count:
        last_missed_tick = latest_ticks[missed_count - 1]
        total_count = missed_count + due_ticks.earlier_count
        skips.append(SkippedTicks("missed", first_tick=first_tick, last_tick=last_missed_tick, tick_count=total_count))

    ticks_to_run = []
    ticks_to_queue = []
    cancel_active_runs = False
    if is_catching_up:  # Catch-up runs are sequential under every overlap policy.
        ticks_to_queue = kept_ticks
    elif not kept_ticks or not active_run_count or spec.overlap == "allow":
        ticks_to_run = kept_ticks
    elif spec.overlap == "replace":
        ticks_to_queue = kept_ticks
        cancel_active_runs = True
    elif spec.overlap == "queue" and active_run_count < _MAX_QUEUED_RUNS:
        ticks_to_queue = kept_ticks
    else:
        (tick,) = kept_ticks
        skips.append(SkippedTicks("overlap", first_tick=tick, last_tick=tick, tick_count=1))
    return FiringDecision(
        ticks_to_run=ticks_to_run,
        ticks_to_queue=ticks_to_queue,
        cancel_active_runs=cancel_active_runs,
        skips=skips,
        next_tick=due_ticks.next_tick,
    )


def find_due_ticks(spec: ScheduleSpec, effective_since: float, first_tick: float, now: float) -> DueTicks:
    """Return the ticks from `first_tick` to `now`. This is the expensive step of firing a schedule."""
    timetable = spec.timetable
    next_tick = timetable.find_next_tick(first_tick, effective_since)
    if next_tick is None or next_tick > now:
        return DueTicks(latest=[first_tick], earlier_count=0, next_tick=next_tick)

    ticks = [first_tick, *timetable.list_ticks(first_tick, now, effective_since, limit=_MAX_LISTED_TICKS)]
    due_count = len(ticks)
    if due_count > _MAX_LISTED_TICKS:
        last_listed_tick = ticks[-1]
        mean_interval = (last_listed_tick - first_tick) / (due_count - 1)
        window_start, recent_ticks = _find_recent_ticks(
            timetable, effective_since, earliest=last_listed_tick, now=now, mean_interval=mean_interval
        )
        if window_start > last_listed_tick:
            # The ticks between the two lists are not generated, so their count is an estimate.
            due_count += max(round((recent_ticks[0] - last_listed_tick) / mean_interval) - 1, 0)
        due_count += len(recent_ticks)
        ticks += recent_ticks
    latest_ticks = ticks[-_LATEST_TICK_COUNT:]
    return DueTicks(
        latest=latest_ticks,
        earlier_count=due_count - len(latest_ticks),
        next_tick=timetable.find_next_tick(latest_ticks[-1], effective_since),
    )


def _find_recent_ticks(
    timetable: Timetable, effective_since: float, *, earliest: float, now: float, mean_interval: float
) -> tuple[float, list[float]]:
    """Return the start of a window that ends at `now`, and all ticks in the window.

    The window has at least `_LATEST_TICK_COUNT` ticks, or else starts at `earliest`. Its length doubles until it has
    enough ticks, and is bisected if it then has too many.
    """
    window_seconds = mean_interval * _LATEST_TICK_COUNT * 2
    too_short_seconds = 0.0
    too_long_seconds: float | None = None
    while True:
        window_start = max(now - window_seconds, earliest)
        ticks = timetable.list_ticks(window_start, now, effective_since, limit=_MAX_RECENT_TICKS)
        if len(ticks) == _MAX_RECENT_TICKS:
            too_long_seconds = now - window_start
        elif len(ticks) >= _LATEST_TICK_COUNT or window_start == earliest:
            return window_start, ticks
        else:
            too_short_seconds = window_seconds
        window_seconds = window_seconds * 2 if too_long_seconds is None else (too_short_seconds + too_long_seconds) / 2
