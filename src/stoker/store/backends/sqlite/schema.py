"""Checks an SQLite database's schema version, and applies its pending migrations."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from stoker.store import migrations
from stoker.store.backends.sqlite.lease_file import try_fence_format_1_workers
from stoker.store.url import DatabaseUrl

SELECT_VERSION = "SELECT coalesce(max(version), 0) FROM stoker_migrations"
SELECT_OLDEST_COMPATIBLE_VERSION = migrations.build_compatibility_query("stoker_migrations")

# Runs a statement on Stoker's connection or on the caller's, and returns the first column of its rows.
type _Execute = Callable[[str], list[Any]]


def ensure_schema(execute: _Execute, url: DatabaseUrl, read_clock: Callable[[], float], *, can_migrate: bool) -> range:
    """Bring the schema up to date, and return the versions that were applied.

    Raises:
        SchemaMismatch: The database cannot be used or upgraded, or it is outdated and `can_migrate` is false.
    """
    versions = _find_pending_versions(execute, url, can_migrate=can_migrate)
    if not versions:
        return versions
    execute("SAVEPOINT stoker")  # Starts a transaction, or nests in the caller's.
    try:
        # These take the write lock before any read, as BEGIN IMMEDIATE would.
        execute("CREATE TABLE stoker_migrating (lock)")
        execute("DROP TABLE stoker_migrating")
        # Another process may have migrated before this one got the lock.
        versions = _find_pending_versions(execute, url, can_migrate=can_migrate)
        if versions and versions[0] == 2 and not try_fence_format_1_workers(url.location, read_clock):
            raise migrations.create_old_worker_error(url)
        for version in versions:
            for statement in _split_statements(migrations.load_scripts("sqlite")[version - 1]):
                execute(statement)
    except BaseException:
        with suppress(Exception):
            execute("PRAGMA writable_schema = OFF")  # Migration 2 turns it on, and a rollback does not reset it.
        with suppress(Exception):  # Some errors have ended the transaction already.
            execute("ROLLBACK TO stoker")
            execute("RELEASE stoker")
        raise
    execute("RELEASE stoker")
    return versions


def _find_pending_versions(execute: _Execute, url: DatabaseUrl, *, can_migrate: bool) -> range:
    has_tables = bool(execute("SELECT 1 FROM sqlite_schema WHERE name = 'stoker_migrations'"))
    version = execute(SELECT_VERSION)[0] if has_tables else 0
    oldest_compatible_version = execute(SELECT_OLDEST_COMPATIBLE_VERSION)[0] if version > 1 else version
    return migrations.find_pending_versions(url, version, oldest_compatible_version, can_migrate=can_migrate)


def _split_statements(script: str) -> Iterator[str]:
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
