"""Validation of a `Recurrence`'s rule and arguments."""

from datetime import UTC, datetime

import pytest

from stoker import Recurrence, ScheduleError

ANCHOR = datetime(2027, 7, 15, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "rule", ["FREQ=SECONDLY", "FREQ=DAILY;INTERVAL=0", "FREQ=DAILY;BYDAY=XX", "FREQ=DAILY;X=1", ""]
)
def test_invalid_rule_is_rejected(rule):
    with pytest.raises(ScheduleError, match="the rule"):
        Recurrence(rule, ANCHOR)


def test_hour_out_of_range_is_rejected():
    with pytest.raises(ScheduleError, match="BYHOUR must be between 0 and 23"):
        Recurrence("FREQ=DAILY;BYHOUR=24", ANCHOR)


def test_anchor_before_minimum_year_is_rejected():
    with pytest.raises(ScheduleError, match="at least 1900, got 1899"):
        Recurrence("FREQ=DAILY;COUNT=5", ANCHOR.replace(year=1899))


def test_repeat_interval_below_minimum_is_rejected():
    with pytest.raises(ScheduleError, match=r"repeat_every must be at least 0\.001 s"):
        Recurrence("FREQ=DAILY", ANCHOR, repeat_every=0.0001)
