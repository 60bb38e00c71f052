"""Decides which of the numbered migrations a database needs.

A backend's `migration_scripts` module loads its `.sql` files, and its `schema` module applies them.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from stoker.errors import SchemaError
from stoker.store.backends import load_backend_module
from stoker.store.url import DatabaseUrl


class SchemaMismatch(SchemaError):
    """A `SchemaError` whose parts can be read without parsing its message.

    Attributes:
        problem: What is wrong with the database, with no final period.
        remedy: What to do about it, in complete sentences.
        is_migration_off: Whether automatic migration would have fixed the problem.
    """

    def __init__(self, problem: str, remedy: str, is_migration_off: bool = False) -> None:
        # Pickle and the enqueue batcher both copy an error by calling its class with `args`.
        super().__init__(problem, remedy, is_migration_off)
        self.problem = problem
        self.remedy = remedy
        self.is_migration_off = is_migration_off

    def __str__(self) -> str:
        suffix = ", and automatic migration is off" if self.is_migration_off else ""
        return f"{self.problem}{suffix}. {self.remedy}"


def create_migration_off_error(url: DatabaseUrl, schema_description: str) -> SchemaMismatch:
    return SchemaMismatch(
        f"{url} has {schema_description}",
        "Run `stoker migrate`, or have the output of `stoker migrate --sql` applied.",
        is_migration_off=True,
    )


def create_old_worker_error(url: DatabaseUrl) -> SchemaMismatch:
    return SchemaMismatch(
        f"{url} cannot be upgraded while a worker of Stoker 0.1.0 is running on it",
        "Stop every such worker, then try again. A worker that was killed counts until its lease expires.",
    )


def read_migration_files(directory: Path, insert_version_sql: str) -> tuple[str, ...]:
    """Return the script of each version from 1 on, which is empty if no file's name starts with that version.

    `insert_version_sql` ends each script, with the version in place of `{version}`.
    """
    scripts = {}
    for path in directory.glob("*.sql"):
        version = int(path.name.partition("_")[0])
        scripts[version] = f"{path.read_text('utf-8')}\n{insert_version_sql.format(version=version)};\n"
    return tuple(scripts.get(version, "") for version in range(1, max(scripts) + 1))


def join_in_transaction(scripts: Sequence[str]) -> str:
    return "\n".join(["BEGIN;\n", *scripts, "COMMIT;"])


@cache
def load_scripts(dialect: str) -> tuple[str, ...]:
    """Return the migrations in order. Each ends with the statement that records its version."""
    return tuple(load_backend_module(dialect, "migration_scripts").load_scripts())


def get_latest_version(url: DatabaseUrl) -> int:
    return len(load_scripts(url.dialect))


def build_compatibility_query(table: str) -> str:
    """Return a query for the oldest format whose code can use a database of format 2 or later."""
    return f"SELECT max(coalesce(oldest_compatible_version, version)) FROM {table}"


def find_pending_versions(
    url: DatabaseUrl, version: int, oldest_compatible_version: int, *, can_migrate: bool
) -> range:
    """Return the versions to apply to a database whose schema is at `version`.

    Raises:
        SchemaMismatch: The schema is too new for this code, or it is outdated and `can_migrate` is false.
    """
    latest_version = get_latest_version(url)
    if oldest_compatible_version > latest_version:
        raise SchemaMismatch(
            f"{url} has version {version} of Stoker's tables, newer than this code's {latest_version}",
            "Upgrade Stoker.",
        )
    if version < latest_version and not can_migrate:
        schema_description = f"version {version} of Stoker's tables" if version else "no Stoker tables"
        raise create_migration_off_error(url, schema_description)
    return range(version + 1, latest_version + 1)


def build_migration_sql(url: DatabaseUrl, after_version: int) -> str:
    """Return the migrations that follow `after_version`, as one script for the database's command-line client."""
    scripts = load_scripts(url.dialect)[after_version:]
    return str(load_backend_module(url.dialect, "migration_scripts").build_migration_sql(scripts, after_version))
