"""Catching up after an outage: which ticks are due or skipped, and the cost of finding them."""

from datetime import UTC, datetime, timedelta

import pytest

from stoker import Every, Recurrence
from stoker.schedules.policies import SkippedTicks, apply_policies, find_due_ticks
from support.ticks import DAY_SECONDS, assert_call_count_below, create_schedule_spec

NOW = datetime(2027, 7, 15, 12, tzinfo=UTC)
MAX_QUEUED_TICKS = 100


@pytest.mark.parametrize("due_count", [2, 100, 101, 102, 10_000, 10_101, 10_102, 10_150, 10_400, 5_000_000])
@pytest.mark.parametrize("when", ["* * * * *", Every(60), Recurrence("FREQ=DAILY", NOW, repeat_every=60)])
def test_misfire_all_skips_ticks_beyond_catch_up_limit(when, due_count):
    spec = create_schedule_spec(when, misfire="all")
    first_tick = NOW.timestamp()
    ticks = range(int(first_tick), int(first_tick) + 60 * due_count, 60)
    now = ticks[-1] + 30
    missed_ticks = ticks[:-MAX_QUEUED_TICKS]
    expected_skips = []
    if missed_ticks:
        expected_skips.append(SkippedTicks("missed", missed_ticks[0], missed_ticks[-1], len(missed_ticks)))

    due_ticks = find_due_ticks(spec, effective_since=first_tick, first_tick=first_tick, now=now)
    decision = apply_policies(spec, due_ticks, first_tick=first_tick, due_at=first_tick, now=now, active_run_count=0)

    assert decision.ticks_to_queue == list(ticks[-MAX_QUEUED_TICKS:])
    assert decision.skips == expected_skips
    assert decision.next_tick == ticks[-1] + 60


def test_latest_due_ticks_are_found_months_before_now():
    spec = create_schedule_spec("* * * * JAN *")
    first_tick = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    january_seconds = 31 * DAY_SECONDS
    latest_count = MAX_QUEUED_TICKS + 1

    due_ticks = find_due_ticks(spec, effective_since=first_tick, first_tick=first_tick, now=NOW.timestamp())

    assert due_ticks.latest == [first_tick + january_seconds - offset for offset in range(latest_count, 0, -1)]
    assert due_ticks.earlier_count == january_seconds - latest_count
    assert due_ticks.next_tick == datetime(2028, 1, 1, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("outage_days", [3, 300])
@pytest.mark.parametrize(
    "when",
    [
        "* * * * *",
        "* * * * JAN,SEP *",
        Every(0.1),
        ["*/2 * * * *", Every(45)],
        Recurrence("FREQ=DAILY", NOW - timedelta(days=9000), repeat_every=60),
    ],
)
def test_call_count_of_finding_due_ticks_is_bounded(when, outage_days):
    spec = create_schedule_spec(when, tz="Europe/Berlin")
    outage_start = NOW.timestamp() - outage_days * DAY_SECONDS
    first_tick = spec.timetable.find_next_tick(outage_start, effective_since=outage_start)

    assert_call_count_below(lambda: find_due_ticks(spec, outage_start, first_tick, NOW.timestamp()), max_count=4000)
