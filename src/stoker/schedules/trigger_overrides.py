"""Detecting a trigger that behaves differently from its `spec`, which is all that a schedule stores of it."""

from inspect import getattr_static, isfunction

from stoker.errors import ScheduleError
from stoker.schedules.cron.trigger import Cron
from stoker.schedules.interval import Every
from stoker.schedules.recurrence.trigger import Recurrence
from stoker.schedules.time_zones import get_zone_name
from stoker.schedules.trigger import Trigger

_STORED_TYPES = (Cron, Every, Recurrence)
_REMEDY = (
    "A schedule is stored as data, and workers compute its ticks without this class. "
    "Pass a Cron, Every or Recurrence, or a list of them; to omit some ticks, return early from the job."
)


def check_stored_type(trigger: Trigger) -> None:
    """Raise `ScheduleError` unless `trigger` is of a type that a worker can rebuild from a spec."""
    if not isinstance(trigger, _STORED_TYPES):
        raise ScheduleError(f"{type(trigger).__name__} is a custom trigger. {_REMEDY}")


def check_no_overrides(trigger: Trigger, rebuilt_trigger: Trigger) -> None:
    """Raise `ScheduleError` if `trigger` differs from `rebuilt_trigger`, which a worker builds from its spec."""
    stored_type = type(rebuilt_trigger)
    overridden_names = []
    for name in dir(stored_type):
        if name.startswith("__"):
            continue
        attribute = getattr(stored_type, name)
        if isfunction(attribute) and getattr_static(trigger, name) is not attribute:
            overridden_names.append(name)
    if get_zone_name(trigger.zone) != get_zone_name(rebuilt_trigger.zone):
        overridden_names.append("zone")
    if isinstance(trigger, Cron) and isinstance(rebuilt_trigger, Cron) and trigger.pattern != rebuilt_trigger.pattern:
        overridden_names.append("pattern")
    if overridden_names:
        names = ", ".join(overridden_names)
        raise ScheduleError(f"{type(trigger).__name__} overrides {names} of {stored_type.__name__}. {_REMEDY}")
