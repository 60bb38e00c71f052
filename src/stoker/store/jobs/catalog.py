"""Stores the job definitions that workers declare, for callers that do not import the job's code."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import closing

import msgspec
from msgspec import Struct

from stoker.errors import DatabaseUnavailable
from stoker.jobs import redaction
from stoker.jobs.definition import JobDefinition
from stoker.jobs.failure import to_storable_text
from stoker.store.schedules import repository
from stoker.store.sql.dialect import to_json
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.templates import TRUE, Rows, trusted
from stoker.store.store import Store

_MAX_DESCRIPTION_LENGTH = 4000
_REDACTED_ALERT_MESSAGE = "an error was removed from this alert, as it may quote a redacted argument"


class CatalogEntry(Struct, frozen=True):
    """A job definition that a worker has declared.

    Attributes:
        name: The job's name.
        queue: The default queue.
        priority: The default priority.
        keep: Whether a succeeded job is kept in history.
        description: The docstring of the job's function.
        parameters: For each parameter name, whether the parameter is required.
        redact: The paths of the arguments that are redacted.
        app: The name of the declaring app. Empty if only a worker of storage format 1 has declared the job.
    """

    name: str
    queue: str
    priority: int
    keep: bool
    description: str
    parameters: dict[str, bool]
    redact: list[str]
    app: str

    @classmethod
    def from_definition(cls, app: str, name: str, job: JobDefinition) -> CatalogEntry:
        return cls(
            name=name,
            queue=job.queue,
            priority=job.priority,
            keep=bool(job.keep),
            description=to_storable_text(job.description, _MAX_DESCRIPTION_LENGTH),
            parameters=job.arguments.parameters,
            redact=job.secret_paths,
            app=app,
        )


def publish_entries(store: Store, entries: Collection[CatalogEntry], previous_apps: Collection[str] = ()) -> None:
    """Store `entries`, replacing entries of the same names that have no app or belong to `previous_apps`."""

    def write_entries(transaction: Transaction) -> None:
        sql = transaction.dialect
        previous_paths = select_redaction_paths(transaction)
        _upsert_entries(transaction, entries)
        has_name = sql.in_texts("name", [entry.name for entry in entries])
        transaction.delete("catalog", where=t"{has_name} AND {sql.in_texts('app', ['', *previous_apps])}")
        for entry in entries:
            if not set(entry.redact).issubset(previous_paths.get(entry.name, ())):
                _redact_copied_errors(transaction, entry)

    store.connection.run_transaction(write_entries)


def _upsert_entries(transaction: Transaction, entries: Collection[CatalogEntry]) -> None:
    # The rows are sorted so that concurrent workers lock them in the same order, and cannot deadlock.
    rows = Rows(
        "entry",
        {
            "name": str,
            "queue": str,
            "priority": int,
            "keep": bool,
            "description": str,
            "parameters": str,
            "redact": str,
            "app": str,
        },
        sorted(
            (
                entry.name,
                entry.queue,
                entry.priority,
                entry.keep,
                entry.description,
                to_json(entry.parameters),
                to_json(entry.redact),
                entry.app,
            )
            for entry in entries
        ),
    )
    key = ["name", "app"]
    assignments = {column: trusted(f"excluded.{column}") for column in rows.columns if column not in key}
    transaction.upsert("catalog", rows=rows, key=key, assignments=assignments)


def _redact_copied_errors(transaction: Transaction, entry: CatalogEntry) -> None:
    """Remove newly redacted arguments from the job's errors in schedules and alerts.

    These tables copy an error without the job's arguments, so the error cannot be redacted when it is read.
    """
    sql = transaction.dialect
    # The condition relies on "job" being the first key of a schedule's stored declaration.
    job_position = sql.find_text(t"declared", f'{{"job":{to_json(entry.name)},')
    error_position = sql.find_text(t"status", '"last_error":')
    schedules, _ = repository.load_schedules(
        transaction, t"{job_position} = 1 AND {error_position} > 0 {sql.for_update(skip_locked=True)}"
    )
    for schedule in schedules:
        _, secrets = redaction.redact_arguments(schedule.spec.args, entry.redact)
        schedule.status.last_error = redaction.scrub_text(schedule.status.last_error or "", secrets)
    repository.save_status(transaction, schedules)
    is_about_schedule = sql.in_texts("subject", [schedule.name for schedule in schedules])
    transaction.update(
        "alerts",
        {"message": t"subject || ': ' || {_REDACTED_ALERT_MESSAGE}"},
        where=t"""(kind = 'job_failed' AND subject = {entry.name})
            OR (kind IN ('schedule_disabled', 'schedule_overdue') AND {is_about_schedule})""",
    )


def list_entries(store: Store, name: str | None = None) -> list[CatalogEntry]:
    """Return every app's entry for the job `name`, or all entries if `name` is None."""
    condition = TRUE if name is None else t"name = {name}"
    rows = store.connection.query(
        t"""SELECT name, queue, priority, keep, description, parameters, redact, app FROM stoker.catalog
        WHERE {condition} ORDER BY name, app"""
    )
    return [
        CatalogEntry(
            name=job_name,
            queue=queue,
            priority=priority,
            keep=bool(keep),
            description=description,
            parameters=msgspec.json.decode(parameters_json),
            redact=msgspec.json.decode(redact_json),
            app=app,
        )
        for job_name, queue, priority, keep, description, parameters_json, redact_json, app in rows
    ]


def find_apps(store: Store, name: str) -> list[str]:
    """Return the apps that declare the job `name`, without waiting for a lock that the caller's transaction holds."""
    try:
        with closing(store.backend.connect_beside_caller()) as connection:
            return select_apps(connection, name)
    except DatabaseUnavailable:
        if not store.backend.has_single_writer:
            raise
        # A read blocks only while the caller's transaction has yet to create the tables, so the catalog is empty.
        return []


def select_apps(reader: Reader, name: str) -> list[str]:
    """Return the apps whose workers have declared the job `name`."""
    rows = reader.query(t"SELECT app FROM stoker.catalog WHERE name = {name} AND app <> '' ORDER BY app")
    return [app for (app,) in rows]


def read_redaction_paths(store: Store) -> dict[str, list[str]]:
    """Return the argument paths that any app redacts, by job name."""
    return select_redaction_paths(store.connection)


def select_redaction_paths(reader: Reader) -> dict[str, list[str]]:
    """Return the argument paths that any app redacts, by job name."""
    paths_by_name: dict[str, list[str]] = defaultdict(list)
    for name, redact_json in reader.query(t"SELECT name, redact FROM stoker.catalog WHERE redact <> '[]'"):
        paths_by_name[name] += msgspec.json.decode(redact_json)
    return dict(paths_by_name)
