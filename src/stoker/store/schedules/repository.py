"""Reads and writes rows of the `schedules` table."""

from collections.abc import Collection, Iterable
from string.templatelib import Template
from typing import Any, NamedTuple

import msgspec

from stoker.jobs.failure import describe_error
from stoker.schedules.schedule import Schedule, ScheduleStatus
from stoker.schedules.spec import ScheduleSpec
from stoker.store.sql.dialect import to_json
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.templates import Rows

_decode_spec = msgspec.json.Decoder(ScheduleSpec).decode
_decode_status = msgspec.json.Decoder(ScheduleStatus).decode
_decode_override = msgspec.json.Decoder(dict[str, Any]).decode


class BrokenSchedule(NamedTuple):
    """A row that cannot be decoded, or whose last firing raised an error."""

    id: int
    app: str
    name: str
    in_code: bool
    error: str


class LoadedSchedules(NamedTuple):
    """A row that can be decoded, but whose last firing raised an error, is in both lists."""

    schedules: list[Schedule]
    broken: list[BrokenSchedule]


def load_schedules(reader: Reader, clause: Template, *, index_name: str | None = None) -> LoadedSchedules:
    """Load the rows that match `clause`, a SQL condition that may end with ORDER BY, LIMIT and locking clauses.

    A locking read passes `index_name`, as a scan of another index could lock rows that do not match.
    """
    index_hint = t"" if index_name is None else reader.dialect.use_index(index_name)
    rows = reader.query(
        t"""SELECT id, app, name, is_in_code, declared, override, status, error
        FROM stoker.schedules {index_hint} WHERE {clause}"""
    )
    schedules: list[Schedule] = []
    broken: list[BrokenSchedule] = []
    for schedule_id, app, name, in_code, declared_json, override_json, status_json, error in rows:
        try:
            schedules.append(
                Schedule(
                    id=schedule_id,
                    app=app,
                    name=name,
                    in_code=bool(in_code),
                    declared=_decode_spec(declared_json),
                    override=_decode_override(override_json or "{}"),
                    status=_decode_status(status_json),
                )
            )
        except msgspec.MsgspecError as decode_error:
            error = str(describe_error(decode_error))
        if error:
            broken.append(BrokenSchedule(id=schedule_id, app=app, name=name, in_code=bool(in_code), error=error))
    return LoadedSchedules(schedules, broken)


def save_schedules(transaction: Transaction, schedules: Collection[Schedule]) -> None:
    """Save the declaration, override and status of each schedule, and clear its error."""
    rows = Rows(
        "saved",
        {"id": int, "is_in_code": bool, "declared": str, "override": str, "status": str, "due_at": float},
        [
            (
                schedule.id,
                schedule.in_code,
                to_json(schedule.declared),
                to_json(schedule.override) if schedule.override else None,
                to_json(schedule.status),
                schedule.due_at,
            )
            for schedule in schedules
        ],
    )
    assignments = {
        "is_in_code": t"saved.is_in_code",
        "declared": t"saved.declared",
        "override": t"saved.override",
        "status": t"saved.status",
        "due_at": t"saved.due_at",
        "error": None,
    }
    transaction.update_from_rows("schedules", assignments, rows=rows, key={"id": "id"})


def save_status(transaction: Transaction, schedules: Collection[Schedule]) -> None:
    """Save only the status of each schedule, and clear its error."""
    rows = Rows(
        "saved",
        {"id": int, "status": str, "due_at": float},
        [(schedule.id, to_json(schedule.status), schedule.due_at) for schedule in schedules],
    )
    assignments = {"status": t"saved.status", "due_at": t"saved.due_at", "error": None}
    transaction.update_from_rows("schedules", assignments, rows=rows, key={"id": "id"})


def build_new_schedule(app: str, name: str, spec: ScheduleSpec, *, in_code: bool, now: float) -> Schedule:
    """Return a schedule that starts at `now` and has not been stored, so that its id is 0."""
    schedule = Schedule(
        id=0,
        app=app,
        name=name,
        in_code=in_code,
        declared=spec,
        override={},
        status=ScheduleStatus(effective_since=now),
    )
    schedule.start(now)
    return schedule


def create_schedules(
    transaction: Transaction, app: str, specs: Iterable[tuple[str, ScheduleSpec]], in_code: bool, now: float
) -> None:
    """Insert a schedule for each (name, spec) pair, replacing any schedule of `app` with the same name."""
    schedules = [build_new_schedule(app, name, spec, in_code=in_code, now=now) for name, spec in specs]
    rows = Rows(
        "new_schedule",
        {"name": str, "is_in_code": bool, "declared": str, "status": str, "due_at": float},
        [
            (schedule.name, schedule.in_code, to_json(schedule.declared), to_json(schedule.status), schedule.due_at)
            for schedule in schedules
        ],
    )
    assignments = {
        "is_in_code": t"excluded.is_in_code",
        "declared": t"excluded.declared",
        "override": None,
        "status": t"excluded.status",
        "due_at": t"excluded.due_at",
        "error": None,
    }
    transaction.upsert("schedules", {"app": app}, rows=rows, key=["name", "app"], assignments=assignments)
