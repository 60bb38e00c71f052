"""The ticks of a `Timetable`, which combines stored triggers with a time zone, a start and an end."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from stoker import Every, Recurrence
from stoker.schedules.timetable import Timetable, parse_triggers
from support.random_triggers import ZONE_TRANSITIONS, generate_trigger
from support.ticks import DAY_SECONDS, HOUR_SECONDS, create_schedule_spec, parse_berlin_time


def list_ticks_by_iteration(timetable, after, until, effective_since, limit):
    ticks = takewhile(lambda tick: tick <= until, timetable.iterate_ticks(after, effective_since))
    return list(islice(ticks, limit))


def test_stored_anchor_in_gap_keeps_its_wall_time():
    trigger = Recurrence("FREQ=DAILY", parse_berlin_time("03-28 02:30"))
    timetable = Timetable(parse_triggers(trigger, None))

    tick = timetable.find_next_tick(parse_berlin_time("06-01").timestamp(), effective_since=0)

    assert tick == parse_berlin_time("06-01 02:30").timestamp()


def test_combined_triggers_yield_each_tick_once_between_start_and_end():
    start = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    triggers = parse_triggers(["0 */3 * * *", Every(2 * HOUR_SECONDS)], None)
    timetable = Timetable(triggers, tz="UTC", start=start, end=start + 6 * HOUR_SECONDS)

    ticks = timetable.iterate_ticks(after=0, effective_since=0)

    assert [(tick - start) / HOUR_SECONDS for tick in ticks] == [0, 2, 3, 4, 6]


def test_list_ticks_matches_iteration_across_offset_transitions():
    rng = random.Random(2)
    for _ in range(400):
        zone_name, transition_date = rng.choice(ZONE_TRANSITIONS)
        reference_time = datetime.fromisoformat(transition_date).replace(tzinfo=ZoneInfo(zone_name))
        triggers = [generate_trigger(rng, reference_time) for _ in range(rng.choice([1, 1, 2, 3]))]
        start = rng.choice([None, None, reference_time - timedelta(hours=1)])
        timetable = create_schedule_spec(triggers, tz=zone_name, start=start).timetable
        after = reference_time.timestamp() + rng.uniform(-3 * HOUR_SECONDS, 3 * HOUR_SECONDS)
        after -= rng.choice([0, 0, DAY_SECONDS])
        until = after + rng.choice([HOUR_SECONDS, 3 * DAY_SECONDS, 400 * DAY_SECONDS])
        effective_since = after - 1000
        limit = rng.choice([1, 10, 200])

        ticks = timetable.list_ticks(after, until, effective_since, limit)

        assert ticks == list_ticks_by_iteration(timetable, after, until, effective_since, limit), (timetable, after)
