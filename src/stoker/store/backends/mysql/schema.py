"""Checks a MySQL or MariaDB server, and applies a database's pending migrations."""

import re

from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.store import migrations
from stoker.store.backends.mysql.driver import errors
from stoker.store.backends.mysql.driver.managed_connection import DriverConnection
from stoker.store.migrations import SchemaMismatch
from stoker.store.url import DatabaseUrl

MIGRATION_TIMEOUT_SECONDS = 600

_MIN_MYSQL_VERSION = (8, 4)
_MIN_MARIADB_VERSION = (10, 11)
_MIN_PACKET_BYTES = 16 * 1024 * 1024
_READ_ONLY_VARIABLES = ("read_only", "innodb_read_only", "transaction_read_only", "tx_read_only")

_LOCK_TIMEOUT_SECONDS = MIGRATION_TIMEOUT_SECONDS - 10
_LOCK_NAME = "LEFT(CONCAT('stoker:', DATABASE()), 64)"  # Lock names are server-wide, and at most 64 characters.
# The idle timeout keeps a process that freezes from holding the lock.
_ACQUIRE_LOCK = f"SET SESSION wait_timeout = 30; SELECT GET_LOCK({_LOCK_NAME}, {_LOCK_TIMEOUT_SECONDS})"
_RELEASE_LOCK = f"DO RELEASE_LOCK({_LOCK_NAME}); SET SESSION wait_timeout = DEFAULT"

_SELECT_INNODB = "SELECT 1 FROM information_schema.engines WHERE engine = 'InnoDB' AND support IN ('YES', 'DEFAULT')"
_SELECT_TABLE_ENGINES = """
    SELECT table_name, engine FROM information_schema.tables
    WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE' AND table_name LIKE 'stoker!_%' ESCAPE '!'
"""
_SELECT_VERSIONS = f"""
    SELECT coalesce(max(version), 0), coalesce(({migrations.build_compatibility_query("stoker_migrations")}), 0)
    FROM stoker_migrations
"""


def ensure_schema(driver: DriverConnection, url: DatabaseUrl, *, can_migrate: bool) -> range:
    """Bring the schema up to date, and return the versions that were applied.

    After an error, the caller must close `driver`, which releases the migration lock.

    Raises:
        SchemaMismatch: The database cannot be used or upgraded, or it is outdated and `can_migrate` is false.
        DatabaseUnavailable: The server is read-only, which a failover may end.
    """
    _check_version(driver, url)
    _check_settings(driver, url)
    if not _find_pending_versions(driver, url, can_migrate=can_migrate):
        return range(0)
    driver.timeout_seconds = MIGRATION_TIMEOUT_SECONDS
    if driver.run_statement(_ACQUIRE_LOCK).rows != [(1,)]:
        raise DatabaseUnavailable(
            f"another process has been migrating {url} for {_LOCK_TIMEOUT_SECONDS} s. Try again when it has finished."
        )
    # Another process may have migrated while this one waited for the lock.
    versions = _find_pending_versions(driver, url, can_migrate=can_migrate)
    _apply_migrations(driver, url, versions)
    driver.run_statement(_RELEASE_LOCK)
    return versions


def read_variables(driver: DriverConnection, *names: str) -> dict[str, str]:
    """Return the session's value of each system variable in `names` that this server has."""
    name_list = ", ".join(f"'{name}'" for name in names)
    return dict(driver.run_statement(f"SHOW VARIABLES WHERE variable_name IN ({name_list})").rows)


def _check_version(driver: DriverConnection, url: DatabaseUrl) -> None:
    product = "MariaDB" if driver.is_mariadb else "MySQL"
    min_version = _MIN_MARIADB_VERSION if driver.is_mariadb else _MIN_MYSQL_VERSION
    # MariaDB puts this prefix in its handshake, and a proxy may repeat it.
    version_text = driver.server_version.removeprefix("5.5.5-").partition("-")[0]
    if tuple(map(int, re.findall(r"\d+", version_text))) < min_version:
        raise SchemaMismatch(
            f"{url} is {product} {version_text}, and Stoker needs {product} {min_version[0]}.{min_version[1]} or later",
            "Upgrade the server.",
        )


def _check_settings(driver: DriverConnection, url: DatabaseUrl) -> None:
    if not driver.run_statement(_SELECT_INNODB).rows:
        raise SchemaMismatch(
            f"{url} has no InnoDB storage engine, which Stoker needs for transactions", "Enable InnoDB on the server."
        )
    variables = read_variables(driver, "log_bin", "binlog_format", "max_allowed_packet", *_READ_ONLY_VARIABLES)
    for name in _READ_ONLY_VARIABLES:
        if variables.get(name, "OFF") != "OFF":
            raise DatabaseUnavailable(
                f"{url} is read-only ({name} is {variables[name]}), as a replica is. Use the URL of the primary server."
            )
    if variables.get("log_bin") == "ON" and variables.get("binlog_format") == "STATEMENT":
        raise SchemaMismatch(
            f"{url} has binlog_format=STATEMENT, with which InnoDB rejects writes at READ COMMITTED",
            "Set binlog_format to ROW or MIXED.",
        )
    max_packet_bytes = int(variables["max_allowed_packet"])
    if max_packet_bytes < _MIN_PACKET_BYTES:
        raise SchemaMismatch(
            f"{url} has max_allowed_packet={max_packet_bytes}, and Stoker needs at least {_MIN_PACKET_BYTES} (16 MiB)",
            "Raise max_allowed_packet on the server.",
        )


def _find_pending_versions(driver: DriverConnection, url: DatabaseUrl, *, can_migrate: bool) -> range:
    engines_by_table = dict(driver.run_statement(_SELECT_TABLE_ENGINES).rows)
    for table, engine in engines_by_table.items():
        if engine not in ("InnoDB", None):  # The engine is NULL for a table that cannot be opened at the moment.
            raise SchemaMismatch(
                f"the table {table} in {url} uses the storage engine {engine}, and Stoker needs InnoDB's transactions",
                f"Run ALTER TABLE {table} ENGINE=InnoDB.",
            )
    version = 0
    oldest_compatible_version = 0
    if "stoker_migrations" in engines_by_table:
        ((version, oldest_compatible_version),) = driver.run_statement(_SELECT_VERSIONS).rows
    return migrations.find_pending_versions(url, version, oldest_compatible_version, can_migrate=can_migrate)


def _apply_migrations(driver: DriverConnection, url: DatabaseUrl, versions: range) -> None:
    try:
        for version in versions:
            if script := migrations.load_scripts(url.dialect)[version - 1]:
                driver.run_statement(script)
    except DatabaseError as error:
        if error.__cause__ is None or errors.get_error_code(error) not in errors.ACCESS_DENIED_CODES:
            raise
        raise SchemaMismatch(
            f"cannot create Stoker's tables in {url}: {errors.get_error_message(error.__cause__)}",
            "Run `stoker migrate` as a user that may create them, or apply the output of `stoker migrate --sql`.",
        ) from None
