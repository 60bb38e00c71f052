"""Statements on a caller's MySQL connection, for each library and for unusual session settings."""

import sqlite3
from contextlib import closing

import MySQLdb
import MySQLdb.cursors
import pymysql
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from stoker.errors import DatabaseError, TransactionError
from stoker.store.transaction_adapters import adapt_transaction
from stoker.store.url import parse_url
from support.databases import execute_sql, get_mysql_parameters

TEXT = "100% :name %s é😀\x81 \\"
INSERT_TEXT = f"INSERT INTO notes (body, binary_body) VALUES ('{TEXT}\\', '{TEXT}\\')"
SELECT_SESSION = "SELECT @@sql_mode AS a, @@character_set_client AS b, @@character_set_results AS c"

driver_modules = pytest.mark.parametrize("driver_module", [pymysql, MySQLdb], ids=["pymysql", "mysqlclient"])


@pytest.fixture
def notes_url(mysql_url):
    columns = "id int AUTO_INCREMENT PRIMARY KEY, body text CHARACTER SET utf8mb4, binary_body blob"
    execute_sql(mysql_url, f"CREATE TABLE notes ({columns})")
    return mysql_url


def check_write_and_rollback(adapter):
    assert adapter.run_statement(INSERT_TEXT) == ([], 1, 1)
    result = adapter.run_statement("SELECT body, binary_body, CAST(id AS decimal), 0.5 FROM notes")
    assert repr(result.rows) == repr([(TEXT, TEXT, 1, 0.5)])
    assert adapter.run_statement("SELECT 'a' || 'b'").rows == [("ab",)]
    adapter.rollback_transaction()
    assert adapter.run_statement("SELECT id FROM notes").rows == []


@driver_modules
@pytest.mark.parametrize(
    "options",
    [{}, {"charset": "latin1"}, {"use_unicode": False}, {"sql_mode": "NO_BACKSLASH_ESCAPES,ANSI_QUOTES"}],
    ids=str,
)
def test_driver_session_settings_do_not_matter_and_are_kept(notes_url, driver_module, options):
    parameters = get_mysql_parameters(notes_url) | options
    with driver_module.connect(**parameters, cursorclass=driver_module.cursors.DictCursor) as connection:
        cursor = connection.cursor()
        cursor.execute(SELECT_SESSION)
        original_session = cursor.fetchall()

        check_write_and_rollback(adapt_transaction(connection, parse_url(notes_url)))

        cursor.execute(SELECT_SESSION)
        assert cursor.fetchall() == original_session


@driver_modules
def test_autocommit_is_rejected_only_outside_a_transaction(notes_url, driver_module):
    with driver_module.connect(**get_mysql_parameters(notes_url), autocommit=True) as connection:
        with pytest.raises(TransactionError, match="autocommit"):
            adapt_transaction(connection, parse_url(notes_url))

        connection.begin()
        check_write_and_rollback(adapt_transaction(connection, parse_url(notes_url)))


@pytest.mark.parametrize("charset", ["utf8mb4", "latin1"])
@pytest.mark.parametrize("driver_name", ["pymysql", "mysqldb"])
def test_sqlalchemy_session_is_adapted(notes_url, driver_name, charset):
    url = notes_url.replace("mysql:", f"mysql+{driver_name}:") + f"?charset={charset}"
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

    with Session(engine) as session:
        check_write_and_rollback(adapt_transaction(session, parse_url(url)))
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        adapter = adapt_transaction(connection, parse_url(url))
        with pytest.raises(TransactionError, match="autocommit"):
            adapter.run_statement(INSERT_TEXT)


@pytest.mark.parametrize("charset", ["utf8mb4", "latin1"])
@pytest.mark.parametrize("driver_name", ["aiomysql", "asyncmy"])
async def test_async_sqlalchemy_session_is_adapted(notes_url, driver_name, charset):
    url = notes_url.replace("mysql:", f"mysql+{driver_name}:") + f"?charset={charset}"

    async with AsyncSession(create_async_engine(url, poolclass=sqlalchemy.NullPool)) as session:
        adapter = adapt_transaction(session, parse_url(url))
        with pytest.raises(TransactionError, match="the call is synchronous"):
            adapter.run_statement("SELECT 1")
        await adapter.run_sync(lambda: check_write_and_rollback(adapter))


def test_statement_over_the_packet_limit_keeps_the_transaction(notes_url):
    with pymysql.connect(**get_mysql_parameters(notes_url)) as connection:
        adapter = adapt_transaction(connection, parse_url(notes_url))
        adapter.run_statement(INSERT_TEXT)

        with pytest.raises(DatabaseError, match="max_allowed_packet"):
            adapter.run_statement("SELECT 1".ljust(adapter.max_statement_bytes + 1))

        assert adapter.run_statement("SELECT id FROM notes").rows == [(1,)]


def test_connection_of_another_backend_is_rejected():
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(TransactionError, match="another database"):
        adapt_transaction(connection, parse_url("mysql://db/shop"))
