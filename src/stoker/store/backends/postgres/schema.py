"""Checks a PostgreSQL database, and applies its pending migrations and function files."""

from typing import Any

import psycopg

from stoker.store import migrations
from stoker.store.backends.postgres import migration_scripts
from stoker.store.backends.postgres.managed_connection import DriverConnection
from stoker.store.migrations import SchemaMismatch
from stoker.store.url import DatabaseUrl

MIGRATION_TIMEOUT_SECONDS = 600

_MIN_SERVER_VERSION = 150000
_ADVISORY_LOCK_KEY = int.from_bytes(b"stoker")
_OLD_WORKER_SQLSTATE = "ST001"  # Raised by migration 2.


def ensure_schema(driver: DriverConnection, url: DatabaseUrl, *, can_migrate: bool) -> range:
    """Bring the schema up to date, and return the versions that were applied.

    Raises:
        SchemaMismatch: The database cannot be used or upgraded, or it is outdated and `can_migrate` is false.
    """
    _check_server(driver, url)
    if _find_pending_versions(driver, url, can_migrate=can_migrate) is None:
        return range(0)
    driver.timeout_seconds = MIGRATION_TIMEOUT_SECONDS
    driver.execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s'")
    driver.execute("SELECT pg_advisory_xact_lock(%s)", [_ADVISORY_LOCK_KEY])
    # Another process may have migrated while this one waited for the lock.
    versions = _find_pending_versions(driver, url, can_migrate=can_migrate)
    if versions is not None:
        _apply_migrations(driver, url, versions)
    driver.execute("COMMIT")
    return range(0) if versions is None else versions


def query_value(driver: DriverConnection, sql: str) -> Any:
    return driver.execute(sql.encode()).fetchall()[0][0]


def _check_server(driver: DriverConnection, url: DatabaseUrl) -> None:
    if driver.info.server_version < _MIN_SERVER_VERSION:
        raise SchemaMismatch(f"{url} is older than PostgreSQL 15, which Stoker needs", "Upgrade the server.")
    encoding = driver.info.parameter_status("server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise SchemaMismatch(f"{url} has the encoding {encoding}, which cannot store all text", "Use a UTF8 database.")


def _find_pending_versions(driver: DriverConnection, url: DatabaseUrl, *, can_migrate: bool) -> range | None:
    """Return None if nothing is to be applied. An empty range means that only the functions have changed."""
    version = _read_version(driver)
    oldest_compatible_version = version
    if version > 1:
        oldest_compatible_version = query_value(driver, migrations.build_compatibility_query("stoker.migrations"))
    versions = migrations.find_pending_versions(url, version, oldest_compatible_version, can_migrate=can_migrate)
    if versions:
        return versions
    if version > migrations.get_latest_version(url):
        return None
    # A checksum that was ever applied is not applied again, so two releases do not undo each other's functions.
    query = "SELECT FROM stoker.function_checksums WHERE checksum = %s"
    if driver.execute(query, [migration_scripts.get_function_checksum()]).rowcount:
        return None
    if not can_migrate:
        raise migrations.create_migration_off_error(url, "other versions of Stoker's functions")
    return versions


def _read_version(driver: DriverConnection) -> int:
    # This reads the catalog's rows, since the catalog caches may not yet show what another process has just committed.
    exists_query = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'stoker' AND tablename = 'migrations')"
    if not query_value(driver, exists_query):
        return 0
    return int(query_value(driver, "SELECT coalesce(max(version), 0) FROM stoker.migrations"))


def _apply_migrations(driver: DriverConnection, url: DatabaseUrl, versions: range) -> None:
    try:
        # Even CREATE SCHEMA IF NOT EXISTS needs the privilege to create schemas.
        if not query_value(driver, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'stoker')"):
            driver.execute("CREATE SCHEMA stoker")
        for version in versions:
            driver.execute(migrations.load_scripts("postgresql")[version - 1].encode())
        driver.execute(migration_scripts.build_function_script().encode())
    except psycopg.errors.InsufficientPrivilege as error:
        raise SchemaMismatch(
            f"cannot create Stoker's tables in {url}: {error.diag.message_primary}",
            "Run `stoker migrate` as a role that may create them, or apply the output of `stoker migrate --sql`.",
        ) from None
    except psycopg.Error as error:
        if error.sqlstate == _OLD_WORKER_SQLSTATE:
            raise migrations.create_old_worker_error(url) from None
        raise
