"""The checks of `stoker doctor`: the overview's health checks, plus checks of the database itself."""

import time
from collections.abc import Iterator

from stoker.admin.admin import Admin
from stoker.admin.health_checks import Finding, sort_findings
from stoker.core.context import AppContext
from stoker.formatting import format_duration
from stoker.store import diagnostics
from stoker.store.migrations import SchemaMismatch
from stoker.store.store import Store

_MAX_CLOCK_SKEW_SECONDS = 2


def diagnose_database(context: AppContext, old_after_seconds: float) -> list[Finding]:
    """Return all findings, errors first. The checks are read-only, so migration is disabled.

    A transaction is reported if it has been open for more than `old_after_seconds`.
    """
    context.store_provider.disable_migration()
    store = context.store_provider.get_store()
    try:
        findings = [*_check_clock_skew(store), *Admin(context).get_overview().attention]
    except SchemaMismatch as error:
        return [Finding("error", "schema", error.problem, error.remedy)]
    for message, remedy in diagnostics.find_old_readers(store, old_after_seconds):
        findings.append(Finding("error", "old_transaction", message, remedy))
    for message, remedy in diagnostics.find_unsafe_settings(store):
        findings.append(Finding("warning", "durability", message, remedy))
    if diagnostics.is_id_sequence_behind(store):
        message = "the sequence of job ids is behind the ids that are in use, so an enqueue may repeat one"
        findings.append(Finding("error", "id_sequence", message, "Start a worker, which repairs it."))
    if diagnostics.are_notifications_lost(store):
        message = "wake-up notifications do not arrive, so an idle worker takes up to 1.5 s to start a job"
        remedy = "A pooler in transaction mode drops them. Set STOKER_DIRECT_URL to a URL of the server itself."
        findings.append(Finding("warning", "wakeup", message, remedy))
    return sort_findings(findings)


def _check_clock_skew(store: Store) -> Iterator[Finding]:
    store.read_time()  # Connects, so that the measurement covers one query only.
    sent_at = time.time()
    database_time = store.read_time()
    received_at = time.time()
    skew_seconds = max(sent_at - database_time, database_time - received_at)
    if skew_seconds > _MAX_CLOCK_SKEW_SECONDS:
        direction = "ahead of" if database_time > received_at else "behind"
        message = f"the database's clock is {format_duration(skew_seconds)} {direction} this machine's"
        remedy = "Jobs and schedules follow the database's clock. Synchronize both clocks with NTP."
        yield Finding("warning", "clock_skew", message, remedy)
