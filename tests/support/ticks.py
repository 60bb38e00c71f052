"""Lists and formats the ticks of triggers, and bounds the cost of computing them."""

import sys
from datetime import datetime
from zoneinfo import ZoneInfo

from stoker.schedules.spec import build_spec

HOUR_SECONDS = 3600
DAY_SECONDS = 24 * HOUR_SECONDS
# In 2027, the clocks in this zone skip 02:00 to 03:00 on March 28, and repeat that hour on October 31.
BERLIN = ZoneInfo("Europe/Berlin")


def parse_berlin_time(text):
    """Parse "MM-DD" or "MM-DD HH:MM" as a wall time in Berlin in 2027."""
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=BERLIN)


def list_next_ticks(trigger, after, limit):
    """Return up to `limit` ticks that follow the datetime `after`."""
    ticks = []
    while len(ticks) < limit:
        after = trigger.next_after(after)
        if after is None:
            break
        ticks.append(after)
    return ticks


def list_berlin_ticks(trigger, after, limit):
    """Like `list_next_ticks`, with `after` and the ticks in the format of `parse_berlin_time`."""
    ticks = list_next_ticks(trigger, parse_berlin_time(after), limit)
    return [f"{tick.astimezone(BERLIN):%m-%d %H:%M}" for tick in ticks]


def create_schedule_spec(when, **options):
    return build_spec(job="job", args="{}", queue="default", priority=0, when=when, options=options)


def assert_call_count_below(function, max_count):
    """Fail as soon as `function` has made `max_count` Python calls or generator steps."""
    call_count = 0

    def record_call(frame, event, argument):
        nonlocal call_count
        if event == "call":
            call_count += 1
            assert call_count < max_count

    sys.setprofile(record_call)
    try:
        function()
    finally:
        sys.setprofile(None)
