"""The audit log. Each entry is written in the transaction of the change that it records."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime

from msgspec import Struct

from stoker.durations import to_datetime
from stoker.jobs.failure import to_storable_text
from stoker.store.sql.executor import Transaction
from stoker.store.sql.templates import NOW
from stoker.store.store import Store

_DEFAULT_ACTOR = "code"
_MAX_ACTOR_LENGTH = 200
_MAX_TEXT_LENGTH = 1000

current_actor: ContextVar[str] = ContextVar("stoker.actor")


class AuditRecord(Struct, frozen=True):
    """One entry of the audit log.

    Attributes:
        id: The entry's id. A later entry has a higher id.
        at: When the change was made.
        actor: Who made the change, or "code" if no actor was set.
        action: The operation, such as "pause" or "retry".
        subject: The jobs, queue or schedule that was changed.
        detail: Further information, such as the number of jobs. May be empty.
    """

    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: str


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """Attribute the changes made inside the block to the actor `name`."""
    token = current_actor.set(str(name))
    try:
        yield
    finally:
        current_actor.reset(token)


def add_entry(transaction: Transaction, action: str, subject: str, detail: str = "") -> int:
    """Record a change by the current actor, and return the entry's id."""
    values = {
        "at": NOW,
        "actor": to_storable_text(current_actor.get(_DEFAULT_ACTOR), _MAX_ACTOR_LENGTH),
        "action": action,
        "subject": to_storable_text(subject, _MAX_TEXT_LENGTH),
        "detail": to_storable_text(detail, _MAX_TEXT_LENGTH),
    }
    return transaction.insert_returning_id("audit", values)


def update_entry(transaction: Transaction, entry_id: int, detail: str) -> None:
    transaction.update("audit", {"detail": detail}, ids=[entry_id])


def list_entries(store: Store, limit: int, before: int) -> list[AuditRecord]:
    """Return the entries whose id is less than `before`, newest first."""
    rows = store.connection.query(
        t"""SELECT id, at, actor, action, subject, detail FROM stoker.audit
        WHERE id < {before} ORDER BY id DESC LIMIT {limit}"""
    )
    return [
        AuditRecord(id=entry_id, at=to_datetime(timestamp), actor=actor, action=action, subject=subject, detail=detail)
        for entry_id, timestamp, actor, action, subject, detail in rows
    ]
