"""The base class of triggers, and their stored form."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime, tzinfo

from msgspec import Struct

from stoker.durations import to_timestamp
from stoker.schedules.options import Dialect


class TriggerSpec(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, forbid_unknown_fields=True):
    """A trigger as stored in JSON. Exactly one of `cron`, `every` and `rrule` is set.

    Durations are seconds, and `anchor` and `end` are timestamps.
    """

    cron: str | None = None
    every: float | None = None
    rrule: str | None = None
    tz: str | None = None
    dialect: Dialect | None = None
    anchor: float | None = None  # With `rrule`, the anchor's wall time, encoded as if it were in UTC.
    end: float | None = None
    repeat_every: float | None = None
    repeat_for: float | None = None


class Trigger(ABC):
    """A generator of ticks. Two triggers are equal if their specs are."""

    spec: TriggerSpec
    zone: tzinfo = UTC

    @abstractmethod
    def find_next_tick(self, after: float) -> float | None:
        """Return the first tick later than the timestamp `after`, or None if there is none."""

    @abstractmethod
    def list_ticks(self, after: float, until: float, limit: int) -> list[float]:
        """Return the first `limit` ticks in `(after, until]`. Much faster than repeated `find_next_tick` calls."""

    def next_after(self, instant: datetime) -> datetime | None:
        """Return the first tick later than `instant`.

        Args:
            instant: A timezone-aware datetime. A tick at exactly this time is excluded.

        Returns:
            The tick in the trigger's time zone, or None if there is no further tick.

        Raises:
            ConfigurationError: If `instant` is not a timezone-aware datetime with a year from 2 to 9998.
        """
        tick = self.find_next_tick(to_timestamp(instant, "instant"))
        return None if tick is None else datetime.fromtimestamp(tick, self.zone)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trigger) and self.spec == other.spec

    def __hash__(self) -> int:
        return hash(self.spec)

    def __repr__(self) -> str:
        return type(self).__name__ + repr(self.spec).removeprefix(TriggerSpec.__name__)
