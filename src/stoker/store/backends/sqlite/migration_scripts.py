"""Loads SQLite's migrations."""

from collections.abc import Sequence
from pathlib import Path

from stoker.store.migrations import join_in_transaction, read_migration_files


def load_scripts() -> tuple[str, ...]:
    insert_version_sql = "INSERT INTO stoker_migrations (version) VALUES ({version})"
    return read_migration_files(Path(__file__).with_name("migrations"), insert_version_sql)


def build_migration_sql(scripts: Sequence[str], after_version: int) -> str:
    return join_in_transaction(scripts)
