"""How an app creates, upgrades or rejects the database schema on first use."""

from pathlib import Path

import pytest

from stoker import SchemaError, Stoker
from support.databases import execute_script, execute_sql, open_connection
from support.embedded_worker import run_worker
from support.schema_versions import list_schema_versions

APPS_DIRECTORY = Path(__file__).parent / "apps"
PROCESS_COUNT = 20

pytestmark = pytest.mark.empty_database


def run_scripts_concurrently(project):
    """Start `PROCESS_COUNT` copies of `shop.py`, unblock them together, and return their exit codes."""
    processes = [project.start_process("python", "shop.py") for _ in range(PROCESS_COUNT)]
    project.wait_for_events("ready", count=PROCESS_COUNT)
    project.set_flag("start")
    return [process.wait_for_exit() for process in processes]


def migrate_with_command(project):
    latest_version = list_schema_versions(project.url)[-1]
    assert f"now at version {latest_version}" in project.run_cli("migrate", STOKER_MIGRATE="0").stdout


def migrate_with_sql_script(project):
    execute_script(project.url, project.run_cli("migrate", "--sql").stdout)


def select_recorded_versions(url):
    return [version for (version,) in execute_sql(url, "SELECT version FROM stoker.migrations ORDER BY 1")]


def test_concurrent_processes_create_schema_once(project):
    shop = project.install_app(APPS_DIRECTORY / "concurrent_first_start.py")

    exit_codes = run_scripts_concurrently(project)

    assert exit_codes == [0] * PROCESS_COUNT
    assert shop.app.jobs.counts()["succeeded"] == PROCESS_COUNT
    assert select_recorded_versions(project.url) == list_schema_versions(project.url)


def test_concurrent_processes_upgrade_schema_once(project):
    shop = project.install_app(APPS_DIRECTORY / "extra_migration.py")
    shop.app.job(lambda: None, name="existing").enqueue()

    exit_codes = run_scripts_concurrently(project)

    assert exit_codes == [0] * PROCESS_COUNT
    assert [event.job_count for event in project.read_events("listed_jobs")] == [1] * PROCESS_COUNT
    versions = list_schema_versions(project.url)
    assert select_recorded_versions(project.url) == [*versions, versions[-1] + 1]


def test_non_utf8_database_is_rejected(postgres):
    postgres.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")

    with pytest.raises(SchemaError, match="UTF8"):
        Stoker(postgres.get_url("latin")).jobs.counts()


def test_newer_schema_version_is_rejected(app, url):
    app.jobs.counts()  # Creates the schema.
    execute_sql(url, "INSERT INTO stoker.migrations (version) VALUES (99)")
    job = Stoker(url).job(lambda: None, name="work")

    with pytest.raises(SchemaError, match=r"version 99.*Upgrade"):
        job.enqueue()
    with open_connection(url) as connection, pytest.raises(SchemaError, match="version 99"):
        job.using(tx=connection).enqueue()


@pytest.mark.parametrize("migrate", [migrate_with_command, migrate_with_sql_script])
def test_app_with_migrate_false_works_only_after_manual_migration(project, migrate):
    app = Stoker(project.url, migrate=False)
    job = app.job(lambda: 1, name="work")

    with pytest.raises(SchemaError, match="stoker migrate"):
        job.enqueue()
    assert "stoker migrate" in project.run_cli("status", check=False, STOKER_MIGRATE="0").stderr

    migrate(project)

    assert "up to date" in project.run_cli("migrate").stdout
    with run_worker(app):
        assert job.enqueue().result(60) == 1


def test_postgres_role_needs_only_documented_grants_on_stoker_schema(postgres_url):
    execute_sql(postgres_url, "CREATE ROLE limited LOGIN")
    limited_app = Stoker(postgres_url.replace("postgres@", "limited@"))

    with pytest.raises(SchemaError, match="stoker migrate"):
        limited_app.jobs.counts()

    Stoker(postgres_url).jobs.counts()  # Creates the schema as the superuser.
    execute_sql(
        postgres_url,
        """GRANT USAGE ON SCHEMA stoker TO limited;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA stoker TO limited;
        GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA stoker TO limited""",
    )
    job = limited_app.cron("@daily")(lambda: 1)

    with run_worker(limited_app):
        assert job.enqueue().result(60) == 1
    [(public_relation_count,)] = execute_sql(
        postgres_url, "SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    )
    assert public_relation_count == 0
