"""The ticks of random cron expressions, compared with reference implementations."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim

from stoker import Cron
from support.random_triggers import join_values
from support.ticks import DAY_SECONDS, list_next_ticks

START = datetime(2027, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
# The minimum and maximum of the minute, hour, day-of-month, month and day-of-week fields.
FIELD_RANGES = [(0, 59), (0, 23), (1, 28), (1, 12), (0, 7)]
ZONE_TRANSITIONS = [
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("Europe/Dublin", "2027-03-28"),
    ("Europe/Dublin", "2027-10-31"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("America/Santiago", "2027-04-04"),
    ("America/Santiago", "2027-09-05"),
    ("Antarctica/Troll", "2027-10-31"),
    ("Pacific/Apia", "2011-12-30"),
]


class DailyCron(NamedTuple):
    """A cron expression that fires every day, with the values that it matches."""

    expression: str
    minutes: list[int]
    hours: list[int]
    is_interval: bool  # An expression with a step or a range fires again in a repeated hour.


def generate_field(rng, minimum, maximum):
    first, last = sorted(rng.sample(range(minimum, maximum + 1), 2))
    step = rng.randint(2, max(maximum // 2, 2))
    return rng.choice(
        ["*", "*", str(first), f"{first},{last}", f"{first}-{last}", f"*/{step}", f"{first}-{last}/{step}"]
    )


def generate_daily_cron(rng):
    """Return an expression that fires in the hours in which time zones change their UTC offset."""
    minutes = sorted(rng.sample(range(0, 60, 5), rng.randint(1, 3)))
    hours = rng.sample([23, 0, 1, 2, 3], 2)
    syntax = rng.choice(["lists", "minute_step", "hour_range", "lists"])
    if syntax == "minute_step":
        return DailyCron(f"*/20 {join_values(hours)} * * *", minutes=[0, 20, 40], hours=hours, is_interval=True)
    if syntax == "hour_range":
        return DailyCron(f"{join_values(minutes)} 1-2 * * *", minutes=minutes, hours=[1, 2], is_interval=True)
    expression = f"{join_values(minutes)} {join_values(hours)} * * *"
    return DailyCron(expression, minutes=minutes, hours=hours, is_interval=False)


def list_ticks_by_brute_force(daily_cron, zone, start, end):
    """Return the ticks between the timestamps `start` and `end`, by testing the wall time of each elapsed minute."""
    ticks = []
    seen_wall_times = set()

    def is_due(wall_time):
        if wall_time.minute not in daily_cron.minutes or wall_time.hour not in daily_cron.hours:
            return False
        return daily_cron.is_interval or wall_time not in seen_wall_times

    previous_wall_time = datetime.fromtimestamp(start, zone).replace(tzinfo=None)
    for timestamp in range(start + 60, end, 60):
        wall_time = datetime.fromtimestamp(timestamp, zone).replace(tzinfo=None)
        # The wall times in a gap are due at the end of the gap.
        elapsed_minutes = (wall_time - previous_wall_time) // MINUTE
        skipped_wall_times = [previous_wall_time + MINUTE * offset for offset in range(1, elapsed_minutes)]
        elapsed_wall_times = [*skipped_wall_times, wall_time]
        if any(map(is_due, elapsed_wall_times)):
            ticks.append(timestamp)
        seen_wall_times.update(elapsed_wall_times)
        previous_wall_time = wall_time
    return ticks


@pytest.mark.parametrize("seed", range(3))
def test_unix_dialect_matches_cronsim(seed):
    rng = random.Random(seed)
    for _ in range(200):
        expression = " ".join(generate_field(rng, minimum, maximum) for minimum, maximum in FIELD_RANGES)
        after = START + timedelta(minutes=rng.randrange(10**6))
        expected_ticks = list(islice(CronSim(expression, after), 4))

        assert len(expected_ticks) == 4
        assert list_next_ticks(Cron(expression, dialect="unix"), after, limit=4) == expected_ticks, expression


@pytest.mark.parametrize(("zone_name", "transition_date"), ZONE_TRANSITIONS)
def test_ticks_match_brute_force_across_offset_transition(zone_name, transition_date):
    rng = random.Random(zone_name + transition_date)
    zone = ZoneInfo(zone_name)
    start = int(datetime.fromisoformat(f"{transition_date}T00:00Z").timestamp()) - DAY_SECONDS
    end = start + 2 * DAY_SECONDS
    assert datetime.fromtimestamp(start, zone).utcoffset() != datetime.fromtimestamp(end, zone).utcoffset()

    for _ in range(25):
        daily_cron = generate_daily_cron(rng)
        trigger = Cron(daily_cron.expression, tz=zone_name)
        expected_ticks = list_ticks_by_brute_force(daily_cron, zone, start, end)
        random_timestamps = [rng.randrange(start, expected_ticks[-1]) for _ in range(20)]

        for after in [start, *expected_ticks[:-1], *random_timestamps]:
            expected_tick = next(tick for tick in expected_ticks if tick > after)
            assert trigger.find_next_tick(after) == expected_tick, (trigger, after)
