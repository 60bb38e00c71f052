"""The ticks of `Every`."""

from datetime import timedelta

from stoker import Every
from support.ticks import list_berlin_ticks, parse_berlin_time


def test_interval_measures_elapsed_time_across_repeated_hour():
    trigger = Every(timedelta(minutes=45), anchor=parse_berlin_time("10-31 01:30"))

    ticks = list_berlin_ticks(trigger, after="01-01", limit=4)

    assert ticks == ["10-31 01:30", "10-31 02:15", "10-31 02:00", "10-31 02:45"]
