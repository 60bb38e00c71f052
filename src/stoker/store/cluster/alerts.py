"""The `alerts` table, which holds alerts until a worker has delivered them.

Events with the same app, kind and subject are merged into one row, which keeps their count and the latest message.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from stoker.durations import to_datetime
from stoker.store.sql.dialect import to_json
from stoker.store.sql.executor import Transaction
from stoker.store.sql.templates import NOW, ColumnType, Rows
from stoker.store.store import Store

type AlertKind = Literal[
    "job_failed",
    "job_lingering",
    "queue_unserved",
    "schedule_broken",
    "schedule_disabled",
    "schedule_overdue",
    "schedule_skipping",
    "worker_fenced",
    "worker_lost",
    "worker_silent",
    "worker_unhealthy",
]

_CLAIM_BATCH_SIZE = 5000
_decode_delivery_state = msgspec.json.Decoder(dict[str, tuple[int, float]]).decode


class AlertEvent(NamedTuple):
    """One occurrence of a problem with `subject`, which names a job, a queue, a schedule or a host."""

    kind: AlertKind
    subject: str
    message: str


class PendingAlert(NamedTuple):
    """An alert that a worker has claimed for delivery."""

    event: AlertEvent  # The latest of the merged events.
    event_count: int  # Events that at least one target has not received.
    tries: int  # Delivery attempts, including this one.
    # For each target: how many of those events it has received, and the earliest time of its next delivery.
    delivery_state: dict[str, tuple[int, float]]
    now: float  # The database's time at the claim.


class AlertRecord(Struct, frozen=True):
    """The latest alert of one kind about one subject.

    Attributes:
        app: The app that raised the alert.
        kind: The kind of problem.
        subject: The name of the affected job, queue, schedule or host.
        message: The message of the latest event.
        raised_at: When the latest event occurred.
        undelivered: The number of events that at least one target has not received.
        tries: The number of attempts to deliver those events.
    """

    app: str
    kind: AlertKind
    subject: str
    message: str
    raised_at: datetime
    undelivered: int
    tries: int


def insert_alerts(
    transaction: Transaction, app: str, events: Iterable[AlertEvent], deduplication_seconds: float = 0
) -> None:
    """Store `events` for delivery.

    An event is dropped as a duplicate if its kind and subject were raised less than `deduplication_seconds` ago.
    """
    event_counts: Counter[tuple[AlertKind, str]] = Counter()
    latest_messages: dict[tuple[AlertKind, str], str] = {}
    for event in events:
        event_counts[event.kind, event.subject] += 1
        latest_messages[event.kind, event.subject] = event.message
    rows = Rows(
        "new_alert",
        {"kind": str, "subject": str, "message": str, "pending_count": int},
        # Sorted, so that concurrent transactions lock rows in the same order and cannot deadlock.
        [
            (kind, subject, latest_messages[kind, subject], event_count)
            for (kind, subject), event_count in sorted(event_counts.items())
        ],
    )
    is_not_duplicate = t"stoker.alerts.raised_at < excluded.raised_at - {deduplication_seconds}"
    transaction.upsert(
        "alerts",
        {"app": app, "raised_at": NOW, "due_at": NOW},
        rows=rows,
        key=["app", "kind", "subject"],
        assignments={
            "message": t"excluded.message",
            "pending_count": t"stoker.alerts.pending_count + excluded.pending_count",
            "raised_at": t"excluded.raised_at",
        },
        where=is_not_duplicate if deduplication_seconds else None,
    )


def record_alerts(store: Store, app: str, events: Iterable[AlertEvent], deduplication_seconds: float = 0) -> None:
    """Run `insert_alerts` in a transaction of its own."""
    with store.connection.transaction() as transaction:
        insert_alerts(transaction, app, events, deduplication_seconds)


def claim_due_alerts(store: Store, app: str, claim_timeout: float) -> list[PendingAlert]:
    """Claim the due alerts of one kind. If the caller dies, they are due again after `claim_timeout` seconds."""
    sql = store.connection.dialect
    from_due_alerts = t"FROM stoker.alerts WHERE app = {app} AND pending_count > 0 AND due_at <= stoker.now()"
    # Most calls find no due alert, and need no transaction.
    kind_rows = store.connection.query(t"SELECT kind {from_due_alerts} ORDER BY due_at LIMIT 1")
    if not kind_rows:
        return []
    ((kind,),) = kind_rows
    with store.connection.transaction() as transaction:
        rows = transaction.query(
            t"""SELECT subject, message, pending_count, tries, delivery_state, stoker.now() {from_due_alerts}
            AND kind = {kind} LIMIT {_CLAIM_BATCH_SIZE:d} {sql.for_update(skip_locked=True)}"""
        )
        if subjects := [subject for subject, *_ in rows]:
            transaction.update(
                "alerts",
                {"due_at": t"stoker.now() + {claim_timeout}", "tries": t"tries + 1"},
                where=t"app = {app} AND kind = {kind} AND {sql.in_texts('subject', subjects)}",
            )
    return [
        PendingAlert(
            event=AlertEvent(kind, subject, message),
            event_count=event_count,
            tries=previous_tries + 1,
            delivery_state=_decode_delivery_state(delivery_state_json),
            now=now,
        )
        for subject, message, event_count, previous_tries, delivery_state_json, now in sorted(rows)
    ]


def save_delivery_state(store: Store, app: str, claimed_alerts: list[PendingAlert], targets: list[str]) -> None:
    """Store what each target has received, and discard the events that all `targets` have received.

    An alert that another worker has claimed since is left unchanged, which its `tries` reveals.
    """
    rows = []
    for alert in claimed_alerts:
        delivery_state = {target: alert.delivery_state.get(target, (0, alert.now)) for target in targets}
        completed_count = min(delivered_count for delivered_count, _ in delivery_state.values())
        next_tries = alert.tries if completed_count < alert.event_count else 0
        due_at = min((next_at for _, next_at in delivery_state.values() if next_at > alert.now), default=alert.now)
        remaining_state = {
            target: (delivered_count - completed_count, next_at)
            for target, (delivered_count, next_at) in delivery_state.items()
        }
        event = alert.event
        rows.append(
            (event.kind, event.subject, completed_count, alert.tries, next_tries, due_at, to_json(remaining_state))
        )
    columns: dict[str, ColumnType] = {
        "kind": str,
        "subject": str,
        "completed_count": int,
        "claimed_tries": int,
        "next_tries": int,
        "due_at": float,
        "remaining_state": str,
    }
    store.connection.update_from_rows(
        "alerts",
        {
            "pending_count": t"target.pending_count - delivery.completed_count",
            "tries": t"delivery.next_tries",
            "due_at": t"delivery.due_at",
            "delivery_state": t"delivery.remaining_state",
        },
        rows=Rows("delivery", columns, rows),
        key={"kind": "kind", "subject": "subject"},
        where=t"target.app = {app} AND target.tries = delivery.claimed_tries",
    )


def list_latest_alerts(store: Store, limit: int) -> list[AlertRecord]:
    """Return the alerts of all apps, most recently raised first."""
    rows = store.connection.query(
        t"""SELECT app, kind, subject, message, raised_at, pending_count, tries FROM stoker.alerts
        ORDER BY raised_at DESC LIMIT {limit}"""
    )
    return [
        AlertRecord(
            app=app,
            kind=kind,
            subject=subject,
            message=message,
            raised_at=to_datetime(raised_at),
            undelivered=pending_count,
            tries=tries,
        )
        for app, kind, subject, message, raised_at, pending_count, tries in rows
    ]
