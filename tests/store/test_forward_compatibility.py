"""Running the current code on a database that a later release has migrated."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

import stoker
from stoker import SchemaError, Stoker
from support.databases import execute_sql, open_connection
from support.schema_versions import list_schema_versions
from support.upgrade_deployment import execute_script

PACKAGE_DIRECTORY = Path(stoker.__file__).parent


def connect_and_migrate(url):
    with closing(Stoker(url)) as app:
        app.jobs.counts()


def apply_later_migration(deployment, oldest_compatible_version):
    later_version = list_schema_versions(deployment.url)[-1] + 1
    connect_and_migrate(deployment.url)
    execute_sql(deployment.url, "ALTER TABLE stoker.jobs ADD later_column text")
    execute_sql(deployment.url, f"INSERT INTO stoker.migrations VALUES ({later_version}, {oldest_compatible_version})")


def test_compatible_later_migration_is_accepted(deployment):
    current_version = list_schema_versions(deployment.url)[-1]
    apply_later_migration(deployment, oldest_compatible_version=current_version)

    with open_connection(deployment.url) as connection:
        transactional = deployment.module.add.using(tx=connection).enqueue(1, 2)
        connection.commit()
    keyed = deployment.module.add.using(key="sum", batch="sums").enqueue(3, 4)
    deployment.start_worker("shop")

    assert transactional.result(timeout=60) == 3
    assert keyed.result(timeout=60) == 7
    assert deployment.migrate_schema() == range(0)
    assert deployment.read_schema_version() == current_version + 1


@pytest.mark.parametrize("is_compatibility_recorded", [True, False])
def test_incompatible_later_migration_is_refused(deployment, is_compatibility_recorded):
    current_version = list_schema_versions(deployment.url)[-1]
    apply_later_migration(deployment, current_version + 1 if is_compatibility_recorded else "NULL")
    expected_message = f"version {current_version + 1} of Stoker's tables, newer than this code's {current_version}"

    with pytest.raises(SchemaError, match=expected_message):
        deployment.module.add.enqueue(1, 2)
    with open_connection(deployment.url) as connection:
        with pytest.raises(SchemaError, match=expected_message):
            deployment.module.add.using(tx=connection).enqueue(1, 2)
        connection.commit()

    assert execute_sql(deployment.url, "SELECT count(*) FROM stoker.jobs") == [(0,)]


def test_functions_changed_by_later_release_are_not_reverted(postgres_project, tmp_path):
    url = postgres_project.url
    later_package = tmp_path / "later-release" / "stoker"
    shutil.copytree(PACKAGE_DIRECTORY, later_package)
    (later_package / "store/backends/postgres/functions/9_changed.sql").write_text(
        "CREATE OR REPLACE FUNCTION stoker.as_json(stored text) RETURNS json LANGUAGE sql RETURN '\"changed\"'::json;\n"
    )
    later_environment = {"PYTHONPATH": str(later_package.parent)}

    def connect_and_call_function():
        connect_and_migrate(url)
        return execute_sql(url, "SELECT stoker.as_json('\"original\"')")[0][0]

    assert connect_and_call_function() == "original"
    status = postgres_project.run_cli("status", check=False, STOKER_MIGRATE="0", **later_environment)
    assert "other versions of Stoker's functions" in status.stderr

    postgres_project.run_cli("migrate", **later_environment)

    assert connect_and_call_function() == "changed"


def test_functions_of_later_schema_version_are_not_replaced(postgres_url):
    connect_and_migrate(postgres_url)
    execute_script(
        postgres_url,
        """INSERT INTO stoker.migrations VALUES (3, 2);
        UPDATE stoker.function_checksums SET checksum = 'of a later release';
        CREATE OR REPLACE FUNCTION stoker.as_json(stored text) RETURNS json LANGUAGE sql RETURN '"later"'::json;""",
    )

    connect_and_migrate(postgres_url)

    assert execute_sql(postgres_url, "SELECT stoker.as_json('1')") == [("later",)]
