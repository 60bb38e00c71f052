"""The ticks of `Recurrence`, and the cost of computing them."""

import random
from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from stoker import Recurrence
from stoker.schedules.time_zones import resolve_wall_time
from support.random_triggers import WEEKDAYS, ZONE_TRANSITIONS, generate_rule, join_values
from support.ticks import DAY_SECONDS, HOUR_SECONDS, assert_call_count_below, list_berlin_ticks, parse_berlin_time

NOW = datetime(2027, 7, 15, 12, tzinfo=UTC)
EVERY_SECOND = f"BYHOUR={join_values(range(24))};BYMINUTE={join_values(range(60))};BYSECOND={join_values(range(60))}"
EVERY_DAY = f"BYDAY={join_values(WEEKDAYS)}"


def test_occurrence_in_gap_fires_at_end_of_gap():
    trigger = Recurrence("FREQ=DAILY;INTERVAL=3", parse_berlin_time("03-22 02:30"))

    assert list_berlin_ticks(trigger, after="03-23", limit=3) == ["03-25 02:30", "03-28 03:00", "03-31 02:30"]


def test_occurrence_in_repeated_hour_fires_once():
    trigger = Recurrence("FREQ=DAILY", parse_berlin_time("01-01 02:30"))

    assert list_berlin_ticks(trigger, after="10-31", limit=2) == ["10-31 02:30", "11-01 02:30"]


def test_rule_for_nonexistent_date_has_no_tick():
    anchor = parse_berlin_time("01-01")

    assert Recurrence("FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30", anchor).next_after(anchor) is None


def test_interval_is_counted_from_distant_anchor():
    anchor = parse_berlin_time("01-05 07:00") - timedelta(weeks=1000)
    trigger = Recurrence("RRULE:freq=weekly;interval=2;byday=TU,FR", anchor, end=parse_berlin_time("01-19 07:00"))

    assert list_berlin_ticks(trigger, after="01-01", limit=9) == ["01-05 07:00", "01-08 07:00", "01-19 07:00"]


def test_each_occurrence_repeats_for_given_duration():
    trigger = Recurrence(
        "FREQ=MONTHLY;BYDAY=-1FR", parse_berlin_time("01-01 18:00"), repeat_every=1800, repeat_for=3600
    )

    ticks = list_berlin_ticks(trigger, after="01-01", limit=4)

    assert ticks == ["01-29 18:00", "01-29 18:30", "01-29 19:00", "02-26 18:00"]


def test_repeats_continue_years_after_last_occurrence():
    anchor = datetime(2020, 1, 1, tzinfo=UTC)
    trigger = Recurrence("FREQ=DAILY;BYMONTH=2;BYMONTHDAY=29", anchor, repeat_every=HOUR_SECONDS)

    assert trigger.next_after(NOW) == NOW + timedelta(hours=1)


def test_ticks_match_dateutil():
    rng = random.Random(1)
    for _ in range(250):
        zone_name, _transition_date = rng.choice(ZONE_TRANSITIONS)
        zone = ZoneInfo(zone_name)
        anchor = datetime(2003, 1, 1, tzinfo=zone) + timedelta(seconds=rng.randrange(25 * 365 * DAY_SECONDS))
        rule = generate_rule(rng)
        wall_times = islice(rrulestr(rule, dtstart=anchor.replace(tzinfo=None)), 300)
        expected_ticks = sorted({resolve_wall_time(wall_time, zone)[0] for wall_time in wall_times})

        trigger = Recurrence(rule, anchor)

        start = anchor.timestamp() - 2 * DAY_SECONDS
        assert trigger.list_ticks(start, until=expected_ticks[-1], limit=1000) == expected_ticks, (rule, anchor)
        for tick in rng.sample(expected_ticks, min(len(expected_ticks), 5)):
            after = tick - rng.choice([0.5, 1, HOUR_SECONDS, 40 * DAY_SECONDS])
            expected_tick = expected_ticks[bisect_right(expected_ticks, after)]
            assert trigger.find_next_tick(after) == expected_tick, (rule, anchor, after)
        has_listed_all_ticks = "COUNT" in rule and "COUNT=900" not in rule
        if has_listed_all_ticks:
            assert trigger.find_next_tick(expected_ticks[-1]) is None


@pytest.mark.parametrize(
    "rule",
    [
        pytest.param(f"FREQ=MONTHLY;{EVERY_DAY};{EVERY_SECOND}", id="dense"),
        pytest.param(f"FREQ=YEARLY;{EVERY_DAY};{EVERY_SECOND};BYSETPOS=1,-1", id="set_positions"),
        pytest.param(f"FREQ=DAILY;{EVERY_SECOND};COUNT=2000000000", id="count"),
        pytest.param("FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30", id="no_occurrence"),
    ],
)
def test_next_tick_is_found_without_iterating_from_distant_anchor(rule):
    anchor = datetime(1980, 1, 1, tzinfo=UTC)
    assert_call_count_below(lambda: Recurrence(rule, anchor, repeat_every=0.5).next_after(NOW), max_count=80_000)

    trigger = Recurrence(rule, anchor, repeat_every=0.5)
    trigger.next_after(NOW)  # Later calls reuse this call's work.
    assert_call_count_below(lambda: trigger.next_after(NOW + timedelta(days=1)), max_count=200)
