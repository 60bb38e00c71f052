"""`stoker migrate`."""

from stoker.cli.arguments import UrlOption
from stoker.cli.output import print_blocks
from stoker.cli.target import get_database_context
from stoker.errors import ConfigurationError
from stoker.store import migrations


def migrate_database(*, sql: bool = False, after: int = 0, url: UrlOption = None) -> None:
    """Create or upgrade Stoker's tables.

    Parameters
    ----------
    sql
        Print the SQL without connecting. The URL selects only the SQL dialect.
    after
        With --sql, the version that the database has now.
    """
    store_provider = get_database_context(url).store_provider
    database_url = store_provider.settings.url
    latest_version = migrations.get_latest_version(database_url)
    if not 0 <= after <= latest_version:
        raise ConfigurationError(f"there is no version {after}. Give --after from 0 to {latest_version}.")
    if sql:
        print(migrations.build_migration_sql(database_url, after))
        return
    applied_versions = store_provider.get_store().migrate()
    if applied_versions:
        print_blocks(f"{database_url} is now at version {applied_versions[-1]}.")
    else:
        print_blocks(f"{database_url} is up to date.")
