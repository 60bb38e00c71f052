"""A stored schedule: its declared spec, an operator's overrides, and its run-time status."""

import random
from typing import Any, Literal

import msgspec
from msgspec import Struct

from stoker.schedules.spec import ScheduleSpec

type ScheduleState = Literal["active", "paused", "disabled", "ended", "retired", "broken"]

# Jitter is limited to this fraction of the time until the following tick, so that runs stay in order.
_MAX_JITTER_FRACTION = 0.9


class ScheduleStatus(Struct, omit_defaults=True):
    """The mutable state of a schedule. Times are timestamps.

    Stored as JSON. SQL reads and writes the keys, and relies on defaults being omitted.
    """

    effective_since: float  # When the current timetable took effect.
    next_tick: float | None = None
    next_run_at: float | None = None  # `next_tick` plus jitter.
    overdue_at: float | None = None  # The deadline that `expect_success_within` sets.
    paused: bool | None = None  # Set by an operator. If None, the spec's `paused` applies.
    disabled: bool = False
    reason: str | None = None  # Why the schedule is paused or disabled.
    retired: bool = False
    last_job_id: int | None = None
    last_state: str | None = None
    last_run_at: float | None = None
    last_success_at: float | None = None
    last_error: str | None = None
    consecutive_failures: int = 0
    consecutive_skips: int = 0
    recent_runs: tuple[tuple[int, str], ...] = ()  # Job id and state, oldest first.
    # Set by the SQL functions that pause and resume a schedule, which cannot compute the next tick.
    needs_reschedule: bool = False


class Schedule:
    """One row of the `schedules` table. Methods change only this object; the caller saves it.

    Attributes:
        in_code: Whether application code declares the schedule, as opposed to a call at run time.
        declared: The spec as it was declared or added.
        override: The spec fields that an operator has edited, as JSON-compatible values.
        spec: The effective spec: `declared` with `override` applied.
    """

    def __init__(
        self,
        id: int,
        app: str,
        name: str,
        in_code: bool,
        declared: ScheduleSpec,
        override: dict[str, Any],
        status: ScheduleStatus,
    ) -> None:
        self.id = id
        self.app = app
        self.name = name
        self.in_code = in_code
        self.declared = declared
        self.override = override
        self.spec = _apply_override(declared, override)
        self.status = status

    @property
    def state(self) -> ScheduleState:
        status = self.status
        if status.retired:
            return "retired"
        if status.disabled:
            return "disabled"
        is_paused = self.spec.paused if status.paused is None else status.paused
        if is_paused:
            return "paused"
        if status.next_tick is None and not status.needs_reschedule:
            return "ended"
        return "active"

    @property
    def is_ticking(self) -> bool:
        """Whether the schedule follows its timetable: it is not paused, disabled or retired."""
        return self.state in ("active", "ended")

    @property
    def due_at(self) -> float | None:
        """The timestamp at which the scheduler must next process this schedule, or None for never."""
        status = self.status
        if status.needs_reschedule:
            return status.effective_since  # In the past, so the schedule is due immediately.
        deadlines = (status.next_run_at, status.overdue_at)
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def start(self, now: float) -> None:
        """Set the first tick and the success deadline of a new schedule."""
        self.reschedule_from(now)
        self.reset_success_deadline(now)

    def reschedule_from(self, now: float) -> None:
        """Set the next tick to the first one after `now`, or clear it if the schedule is not ticking."""
        tick = self.spec.timetable.find_next_tick(now, self.status.effective_since) if self.is_ticking else None
        self.set_next_tick(tick)

    def set_next_tick(self, tick: float | None) -> None:
        """Set the next tick, and its run time with random jitter."""
        status = self.status
        status.next_tick = tick
        status.next_run_at = tick
        status.needs_reschedule = False
        max_jitter = self.spec.jitter
        if tick is None or not max_jitter:
            return
        following_tick = self.spec.timetable.find_next_tick(tick, status.effective_since)
        if following_tick is not None:
            max_jitter = min(max_jitter, (following_tick - tick) * _MAX_JITTER_FRACTION)
        status.next_run_at = tick + random.uniform(0, max_jitter)

    def reset_success_deadline(self, now: float) -> None:
        success_window = self.spec.expect_success_within
        if success_window is None or self.status.retired:
            self.status.overdue_at = None
        else:
            self.status.overdue_at = now + success_window

    def apply_changes(
        self,
        now: float,
        declared: ScheduleSpec | None = None,
        override: dict[str, Any] | None = None,
        **status_changes: Any,
    ) -> None:
        """Replace `declared` and `override` unless None, and set the `ScheduleStatus` fields in `status_changes`.

        The next tick is recomputed from `now` only if the timetable changes, or the schedule starts or stops ticking.
        """
        old_spec = self.spec
        was_ticking = self.is_ticking
        was_retired = self.status.retired

        if declared is not None:
            self.declared = declared
        if override is not None:
            self.override = override
        self.spec = _apply_override(self.declared, self.override)
        self.status = msgspec.structs.replace(self.status, **status_changes)

        timetable_changed = self.spec.timetable != old_spec.timetable
        if timetable_changed:
            self.status.effective_since = now
        if timetable_changed or self.is_ticking != was_ticking:
            self.reschedule_from(now)
        if self.spec.expect_success_within != old_spec.expect_success_within or self.status.retired != was_retired:
            self.reset_success_deadline(now)


def _apply_override(declared: ScheduleSpec, override: dict[str, Any]) -> ScheduleSpec:
    if not override:
        return declared
    return msgspec.convert(msgspec.to_builtins(declared) | override, ScheduleSpec)
