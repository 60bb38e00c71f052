"""The server checks, the migration and the diagnostics on MySQL."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from stoker.errors import DatabaseError, DatabaseUnavailable, SchemaError
from stoker.store import migrations
from stoker.store.backends.mysql import diagnostics, schema
from stoker.store.backends.mysql.driver.managed_connection import MysqlManagedConnection
from stoker.store.url import parse_url
from support.databases import execute_script, execute_sql, open_connection
from support.waiting import wait_until


@contextmanager
def open_driver(url):
    with closing(MysqlManagedConnection(parse_url(url), 30)) as connection, connection as driver:
        yield driver


def ensure_schema(url, can_migrate=True):
    with open_driver(url) as driver:
        return schema.ensure_schema(driver, driver.url, can_migrate=can_migrate)


def create_user(server, url, privileges):
    server.execute("CREATE USER limited@'127.0.0.1'")
    server.execute(f"GRANT {privileges} ON {url.rpartition('/')[2]}.* TO limited@'127.0.0.1'")
    return url.replace("root@", "limited@")


def test_concurrent_connections_migrate_once(mysql_url):
    with ThreadPoolExecutor() as executor:
        applied_versions = list(executor.map(ensure_schema, [mysql_url] * 3))

    assert sorted(map(bool, applied_versions)) == [False, False, True]
    assert execute_sql(mysql_url, "SELECT version FROM stoker.migrations") == [(2,)]


def test_migration_resumes_after_a_crash(mysql_url):
    statements = migrations.load_scripts("mysql")[1].split(";\n")
    with open_driver(mysql_url) as driver:
        driver.run_statement(";\n".join(statements[: len(statements) // 2]))
    identity_rows = execute_sql(mysql_url, "SELECT identity FROM stoker.identity")

    assert ensure_schema(mysql_url)[-1] == 2
    assert execute_sql(mysql_url, "SELECT identity FROM stoker.identity") == identity_rows


def test_printed_sql_replaces_automatic_migration(mysql_url):
    with pytest.raises(SchemaError, match="no Stoker tables, and automatic migration is off"):
        ensure_schema(mysql_url, can_migrate=False)

    execute_script(mysql_url, migrations.build_migration_sql(parse_url(mysql_url), 0))

    assert not ensure_schema(mysql_url, can_migrate=False)


def test_newer_schema_is_used_only_if_compatible(mysql_url):
    ensure_schema(mysql_url)
    execute_sql(mysql_url, "INSERT INTO stoker.migrations VALUES (3, 2)")
    assert not ensure_schema(mysql_url)

    execute_sql(mysql_url, "INSERT INTO stoker.migrations VALUES (4, NULL)")
    with pytest.raises(SchemaError, match="Upgrade Stoker"):
        ensure_schema(mysql_url)


@pytest.mark.parametrize(
    ("server_version", "message"),
    [
        ("8.0.43-0ubuntu0.24.04.1", "is MySQL 8.0.43, and Stoker needs MySQL 8.4 or later"),
        ("5.5.5-10.6.21-MariaDB-log", "is MariaDB 10.6.21, and Stoker needs MariaDB 10.11 or later"),
    ],
)
def test_old_server_is_rejected(mysql_url, server_version, message):
    with open_driver(mysql_url) as driver:
        driver.server_version = server_version
        driver.is_mariadb = "MariaDB" in server_version
        with pytest.raises(SchemaError, match=message):
            schema.ensure_schema(driver, driver.url, can_migrate=True)


def test_table_in_another_engine_is_rejected(mysql_url):
    execute_sql(mysql_url, "CREATE TABLE stoker.jobs (id int) ENGINE = MyISAM")

    with pytest.raises(SchemaError, match=r"engine MyISAM.*ALTER TABLE stoker_jobs ENGINE=InnoDB"):
        ensure_schema(mysql_url)


@pytest.mark.parametrize(
    ("options", "error_class", "message"),
    [
        (["innodb=OFF", "default_storage_engine=MyISAM"], SchemaError, "no InnoDB storage engine"),
        (["read_only"], DatabaseUnavailable, "is read-only.*primary"),
        (["log_bin", "binlog_format=STATEMENT"], SchemaError, "Set binlog_format to ROW"),
        (["max_allowed_packet=4M"], SchemaError, "max_allowed_packet=4194304.*16 MiB"),
    ],
    ids=["no_innodb", "read_only", "statement_binlog", "small_packet"],
)
def test_unusable_server_is_rejected_before_any_write(create_mysql_server, options, error_class, message):
    url = create_mysql_server(*options).create_database()

    with pytest.raises(error_class, match=message):
        ensure_schema(url)

    assert execute_sql(url, "SHOW TABLES") == []


def test_missing_privileges_are_reported(own_mysql_server):
    url = own_mysql_server.create_database()
    limited_url = create_user(own_mysql_server, url, "SELECT, INSERT, UPDATE")

    with pytest.raises(SchemaError, match=r"cannot create Stoker's tables.*CREATE command denied.*migrate --sql"):
        ensure_schema(limited_url)

    ensure_schema(url)
    assert not ensure_schema(limited_url)
    with open_driver(limited_url) as driver:
        assert diagnostics.find_old_readers(driver, -1) == []
        with pytest.raises(DatabaseError, match=r"DELETE command denied.*Grant SELECT"):
            driver.run_statement("DELETE FROM stoker_jobs")


def test_old_transaction_is_reported_in_any_server_time_zone(create_mysql_server, monkeypatch):
    monkeypatch.setenv("TZ", "EST5")
    url = create_mysql_server().create_database()

    with open_connection(url) as connection, open_driver(url) as driver:
        connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        wait_until(lambda: diagnostics.find_old_readers(driver, 0.5))

        assert diagnostics.find_old_readers(driver, 0.5)[0].remedy.endswith(f"KILL {connection.thread_id()}.")
        assert diagnostics.find_old_readers(driver, 600) == []


def test_setting_that_loses_commits_is_reported(own_mysql_server):
    own_mysql_server.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 2")
    with open_driver(own_mysql_server.create_database()) as driver:
        (setting,) = diagnostics.find_unsafe_settings(driver)
        assert "innodb_flush_log_at_trx_commit is 2" in setting.message

        own_mysql_server.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 1")
        assert diagnostics.find_unsafe_settings(driver) == []
