"""Loads PostgreSQL's migrations and function files."""

from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from stoker.store.migrations import join_in_transaction, read_migration_files


def load_scripts() -> tuple[str, ...]:
    insert_version_sql = "INSERT INTO stoker.migrations (version) VALUES ({version})"
    return read_migration_files(Path(__file__).with_name("migrations"), insert_version_sql)


def build_migration_sql(scripts: Sequence[str], after_version: int) -> str:
    schema_scripts = [] if after_version else ["CREATE SCHEMA IF NOT EXISTS stoker;\n"]
    return join_in_transaction([*schema_scripts, *scripts, build_function_script()])


@cache
def get_function_checksum() -> str:
    return sha256("".join(_read_function_files()).encode()).hexdigest()


def build_function_script() -> str:
    """Return the SQL that creates or replaces PostgreSQL's functions and views, and records their checksum."""
    checksum = get_function_checksum()
    insert_checksum = f"INSERT INTO stoker.function_checksums VALUES ('{checksum}') ON CONFLICT DO NOTHING;\n"
    return "\n".join([*_read_function_files(), insert_checksum])


def _read_function_files() -> list[str]:
    return [path.read_text("utf-8") for path in sorted(Path(__file__).with_name("functions").glob("*.sql"))]
