"""Generates random triggers for the tests that compare ticks with a reference implementation."""

from datetime import timedelta

from stoker import Cron, Every, Recurrence
from support.ticks import DAY_SECONDS, HOUR_SECONDS

WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
# Each time zone with a date near a change of its UTC offset. The changes include an hour, half an hour and a whole
# day, at midnight and across midnight.
ZONE_TRANSITIONS = [
    ("UTC", "2027-12-31"),
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("America/Sao_Paulo", "2017-10-15"),
    ("America/Sao_Paulo", "2018-02-18"),
    ("America/Nuuk", "2027-03-28"),
    ("America/St_Johns", "2006-10-29"),
    ("Pacific/Apia", "2011-12-31"),
]
_OPTIONAL_PART_PROBABILITY = 0.4


def join_values(values):
    return ",".join(map(str, values))


def generate_rule(rng):
    """Return a random RFC 5545 recurrence rule."""

    def sample_values(values, max_count=3):
        return join_values(rng.sample(values, rng.randint(1, max_count)))

    frequency = rng.choice(["DAILY", "WEEKLY", "MONTHLY", "YEARLY"])
    day_parts = [
        f"BYDAY={sample_values(WEEKDAYS, max_count=7)}",
        f"BYDAY={sample_values(['1MO', '-1FR', '2TU', '4SU'])}",
        f"BYMONTHDAY={sample_values([1, 2, 15, 28, -1, -3])}",
    ]
    if frequency == "YEARLY":
        day_parts += [f"BYWEEKNO={sample_values([1, 20, 52, 53, -1])}", "BYYEARDAY=1,100,-1", "BYEASTER=-2,1"]
    optional_parts = [
        f"INTERVAL={rng.choice([2, 3, 5])}",
        rng.choice(day_parts),
        f"BYHOUR={sample_values([0, 1, 2, 3, 12, 23])}",
        f"BYMINUTE={sample_values([0, 1, 30, 59])}",
        f"BYSECOND={sample_values([0, 20, 59], max_count=2)}",
        f"BYSETPOS={rng.choice([1, -1])},{sample_values([2, 3, 7, -2, -5])}",
        f"COUNT={rng.choice([1, 7, 60, 900])}",
        f"WKST={rng.choice(WEEKDAYS)}",
        "BYMONTH=1,3,4,10,12",
    ]
    selected_parts = [part for part in optional_parts if rng.random() < _OPTIONAL_PART_PROBABILITY]
    return ";".join([f"FREQ={frequency}", *selected_parts])


def generate_trigger(rng, reference_time):
    """Return a random trigger whose anchor, if any, is before `reference_time` and whose end, if any, is after it."""
    anchor = reference_time - timedelta(seconds=rng.randrange(40 * DAY_SECONDS))
    end = rng.choice([None, None, reference_time + timedelta(hours=5)])
    trigger_class = rng.choice([Cron, Cron, Every, Recurrence, Recurrence])
    if trigger_class is Cron:
        second_field = rng.choice(["0", "0", "0,59", "*/20"])
        minute_field = rng.choice(["0", "1,30", "*/7", "*"])
        hour_field = rng.choice(["*", "*", "0,2,23", "1-3", "2"])
        date_fields = rng.choice(["* * *", "* * *", "* * SAT,SUN", "L * *"])
        return Cron(f"{second_field} {minute_field} {hour_field} {date_fields}")
    if trigger_class is Every:
        interval_seconds = rng.choice([0.1, 0.3, 60, 90.7, HOUR_SECONDS])
        return Every(interval_seconds, anchor=rng.choice([None, anchor]), end=end)
    repeat_every = rng.choice([None, 20, 90.7, HOUR_SECONDS, 2 * DAY_SECONDS])
    repeat_for = rng.choice([None, 0, HOUR_SECONDS])
    return Recurrence(generate_rule(rng), anchor, end=end, repeat_every=repeat_every, repeat_for=repeat_for)
