"""Loads MySQL's migrations, which start at version 2.

DDL commits at once here, so each statement must be safe to run again after a crash.
"""

from collections.abc import Sequence
from pathlib import Path

from stoker.store.backends.mysql.driver.session import SQL_MODE
from stoker.store.migrations import read_migration_files

_INSERT_VERSION = "INSERT INTO stoker_migrations (version) VALUES ({version}) ON DUPLICATE KEY UPDATE version = version"


def load_scripts() -> tuple[str, ...]:
    return read_migration_files(Path(__file__).with_name("migrations"), _INSERT_VERSION)


def build_migration_sql(scripts: Sequence[str], after_version: int) -> str:
    return "\n".join([f"SET SESSION sql_mode = '{SQL_MODE}';\n", *filter(None, scripts), "COMMIT;"])
