"""A script that adds a migration to Stoker's own, waits for a flag, and then queries the database."""

from stoker import Stoker
from stoker.store import migrations
from support.app_helpers import load_config, record_event, wait_for_flag
from support.schema_versions import list_schema_versions

config = load_config(__file__)
app = Stoker(config.url, **config.options)


def add_migration():
    """Append a version whose script fails if it runs twice."""
    table = "stoker.migrations" if config.url.startswith("postgres") else "stoker_migrations"
    version = list_schema_versions(config.url)[-1] + 1
    extra_script = f"CREATE TABLE added (n integer);\nINSERT INTO {table} (version) VALUES ({version});\n"
    load_original_scripts = migrations.load_scripts

    def load_scripts(dialect):
        return (*load_original_scripts(dialect), extra_script)

    migrations.load_scripts = load_scripts


if __name__ == "__main__":
    add_migration()
    app.context.store_provider.get_store()
    record_event("ready")
    wait_for_flag("start")
    record_event("listed_jobs", job_count=len(app.jobs.list()))
