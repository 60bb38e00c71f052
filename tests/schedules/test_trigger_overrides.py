"""Subclasses of triggers are rejected if storing the trigger would discard their behaviour."""

import pytest

from stoker import Cron, Every, Recurrence, ScheduleError, Stoker
from stoker.schedules.timetable import parse_triggers
from stoker.schedules.trigger import Trigger
from support.ticks import BERLIN, parse_berlin_time


@pytest.mark.parametrize("method_name", ["next_after", "find_next_tick", "list_ticks"])
@pytest.mark.parametrize(
    ("base_class", "arguments"),
    [(Cron, ["0 9 * * *"]), (Every, [60]), (Recurrence, ["FREQ=DAILY", parse_berlin_time("01-01")])],
)
def test_subclass_that_overrides_method_is_rejected(sqlite_url, base_class, arguments, method_name):
    mixin = type("Mixin", (), {method_name: lambda *args: None})

    class BusinessDays(mixin, base_class): ...

    trigger = BusinessDays(*arguments)
    app = Stoker(sqlite_url)
    job = app.job(lambda: None, name="digest")

    with pytest.raises(ScheduleError, match=f"BusinessDays overrides {method_name} of {base_class.__name__}"):
        app.schedule(job, ["0 0 * * *", trigger])


def test_subclass_that_sets_state_outside_its_spec_is_rejected():
    class BerlinCron(Cron):
        def __init__(self, expression):
            super().__init__(expression)
            self.zone = BERLIN

    with pytest.raises(ScheduleError, match="BerlinCron overrides zone"):
        parse_triggers(BerlinCron("0 9 * * *"), None)


def test_custom_trigger_is_rejected():
    class Sunrise(Trigger):
        def find_next_tick(self, timestamp): ...

        def list_ticks(self, after, until, limit): ...

    with pytest.raises(ScheduleError, match="Sunrise is a custom trigger"):
        parse_triggers(Sunrise(), None)


def test_subclass_that_presets_arguments_is_accepted():
    class Nightly(Cron):
        def __init__(self, hour):
            super().__init__(self.format_expression(hour), BERLIN)

        def format_expression(self, hour):
            return f"0 {hour} * * *"

        def __repr__(self):
            return "Nightly"

    assert parse_triggers(Nightly(2), None) == parse_triggers(Cron("0 2 * * *", BERLIN), None)
