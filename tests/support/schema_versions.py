"""The schema versions of each backend."""

from pathlib import Path

import stoker
from support.databases import is_mysql

_MYSQL_MIGRATIONS_DIRECTORY = Path(stoker.__file__).parent / "store" / "backends" / "mysql" / "migrations"


def list_schema_versions(url):
    """Return the versions that a fully migrated database at `url` has recorded, in ascending order."""
    if is_mysql(url):
        return sorted(int(path.name.partition("_")[0]) for path in _MYSQL_MIGRATIONS_DIRECTORY.glob("*.sql"))
    return [1, 2]
