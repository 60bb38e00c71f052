"""A job that is enqueued with `tx=` exists if and only if that transaction commits."""

import contextlib
import sqlite3
from typing import NamedTuple

import psycopg
import pytest
import sqlalchemy

from stoker import NotFound, Stoker, TransactionError
from support.backend_marks import postgres_and_mysql
from support.databases import execute_sql, is_mysql, is_sqlite, open_connection
from support.embedded_worker import run_worker
from support.transactions import MYSQL_TX_TYPES, await_if_needed, enqueue_in_tx, open_tx


class TxCase(NamedTuple):
    backend: str
    tx_type: str  # A driver, or an SQLAlchemy class. See `support.transactions`.


TX_CASES = [
    TxCase("sqlite", "sqlite3"),
    TxCase("sqlite", "Session"),
    TxCase("sqlite", "Connection"),
    TxCase("sqlite", "AsyncSession+aiosqlite"),
    TxCase("sqlite", "AsyncConnection+aiosqlite"),
    TxCase("postgres", "psycopg"),
    TxCase("postgres", "psycopg-async"),
    TxCase("postgres", "asyncpg"),
    TxCase("postgres", "Session"),
    TxCase("postgres", "scoped_session"),
    TxCase("postgres", "Connection"),
    TxCase("postgres", "AsyncSession+psycopg"),
    TxCase("postgres", "AsyncSession+asyncpg"),
    TxCase("postgres", "AsyncConnection+asyncpg"),
    *(TxCase("mysql", tx_type) for tx_type in MYSQL_TX_TYPES),
]

for_each_tx_type = pytest.mark.parametrize(("url", "tx_type"), TX_CASES, indirect=["url"])


@pytest.fixture
def echo(app):
    return app.job(lambda value: value, name="echo")


@pytest.mark.parametrize(
    ("url", "tx_type", "isolation_level"),
    [*((*case, None) for case in TX_CASES), *(("mysql", tx_type, "READ COMMITTED") for tx_type in MYSQL_TX_TYPES)],
    indirect=["url"],
)
async def test_jobs_exist_only_after_commit(app, url, echo, tx_type, isolation_level):
    async def enqueue_uncommitted_jobs(tx):
        first_handle = await enqueue_in_tx(echo, "\0🚂", tx=tx, tx_type=tx_type)
        bulk_handles = await app.aenqueue_many([echo.bind(1), echo.bind(2)], tx=tx)
        assert execute_sql(url, "SELECT count(*) FROM stoker.jobs") == [(0,)]
        return [first_handle, *bulk_handles]

    async with open_tx(tx_type, url, isolation_level=isolation_level) as (tx, transaction):
        await enqueue_uncommitted_jobs(tx)
        await await_if_needed(transaction.rollback())

    assert app.jobs.list() == []

    async with open_tx(tx_type, url, isolation_level=isolation_level) as (tx, transaction):
        handles = await enqueue_uncommitted_jobs(tx)
        await await_if_needed(transaction.commit())

    assert len(app.jobs.list()) == 3
    async with app.running():
        assert [await handle.aresult(60) for handle in handles] == ["\0🚂", 1, 2]


@for_each_tx_type
async def test_autocommit_connection_outside_transaction_is_rejected(app, url, echo, tx_type):
    async with open_tx(tx_type, url, autocommit=True) as (tx, _):
        with pytest.raises(TransactionError, match="autocommit"):
            await enqueue_in_tx(echo, 1, tx=tx, tx_type=tx_type)

    assert app.jobs.list() == []


@for_each_tx_type
@pytest.mark.parametrize("has_schema", [False, True], ids=["empty", "migrated"])
async def test_tx_on_another_database_is_rejected(app, url, echo, tx_type, has_schema, request, tmp_path):
    if is_sqlite(url):
        other_url = f"sqlite:///{tmp_path}/other.db"
    elif is_mysql(url):
        other_url = request.getfixturevalue("mysql_url")
    else:
        other_url = request.getfixturevalue("postgres").create_database()
    if has_schema:
        Stoker(other_url).jobs.counts()

    async with open_tx(tx_type, other_url) as (tx, transaction):
        with pytest.raises(TransactionError, match="another database"):
            await enqueue_in_tx(echo, 1, tx=tx, tx_type=tx_type)
        await await_if_needed(transaction.commit())

    assert app.jobs.list() == []
    assert Stoker(other_url).jobs.list() == []


def test_running_worker_starts_job_only_after_commit(app, url, echo):
    with run_worker(app), open_connection(url) as connection:
        uncommitted_handle = echo.using(tx=connection).enqueue(1)

        if not is_sqlite(url):  # On SQLite, the transaction holds the write lock, so no other job can run either.
            assert echo.enqueue(2).result(60) == 2
        assert uncommitted_handle.id not in [record.id for record in app.jobs.list()]

        connection.commit()

        assert uncommitted_handle.result(60) == 1


def test_autocommit_connection_inside_explicit_transaction_is_accepted(app, url, echo):
    with open_connection(url, autocommit=True) as connection:
        for end_statement in ("ROLLBACK", "COMMIT"):
            connection.execute("BEGIN")
            echo.using(tx=connection).enqueue(1)
            connection.execute(end_statement)

    assert len(app.jobs.list()) == 1


def test_rolled_back_jobs_handle_never_returns_another_jobs_result(app, url, echo):
    with run_worker(app), open_connection(url) as connection:
        rolled_back_handle = echo.using(tx=connection).enqueue("rolled back")
        connection.rollback()
        echo.enqueue("committed").result(60)

        with pytest.raises(NotFound, match="never committed"):
            rolled_back_handle.result(60)


def test_first_enqueue_succeeds_while_caller_holds_sqlite_write_lock(sqlite_url):
    app = Stoker(sqlite_url)
    job = app.job(lambda: None, name="work")

    with open_connection(sqlite_url) as connection:
        connection.execute("CREATE TABLE orders (id)")
        for end_transaction in (connection.rollback, connection.commit):
            connection.execute("INSERT INTO orders VALUES (1)")
            job.using(tx=connection).enqueue()
            end_transaction()

    assert len(app.jobs.list()) == 1
    assert len(execute_sql(sqlite_url, "SELECT * FROM orders")) == 1


def test_first_enqueue_succeeds_from_snapshot_older_than_schema(postgres_url):
    app = Stoker(postgres_url)
    job = app.job(lambda: None, name="work")

    with open_connection(postgres_url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.execute("SELECT 1")  # Takes the snapshot.
        job.using(tx=connection).enqueue()
        connection.commit()

    assert len(app.jobs.list()) == 1


def test_first_enqueue_neither_commits_nor_fails_callers_mysql_transaction(mysql_url):
    """On MySQL, DDL commits the open transaction, and a snapshot cannot read a table that is newer than itself."""
    execute_sql(mysql_url, "CREATE TABLE orders (id integer)")

    with contextlib.closing(Stoker(mysql_url)) as app, open_connection(mysql_url) as connection:
        job = app.job(lambda: None, name="work")
        for end_transaction in (connection.rollback, connection.commit):
            connection.execute("SELECT count(*) FROM orders")  # Takes the snapshot.
            connection.execute("INSERT INTO orders VALUES (1)")
            job.using(tx=connection).enqueue()
            end_transaction()

        assert len(app.jobs.list()) == 1
    assert execute_sql(mysql_url, "SELECT id FROM orders") == [(1,)]


def test_sqlalchemy_engine_is_rejected_as_tx(postgres_url):
    job = Stoker(postgres_url).job(lambda: None, name="work")
    engine = sqlalchemy.create_engine("sqlite://")

    with pytest.raises(TransactionError, match=r"cannot be a sqlalchemy\..*Engine"):
        job.using(tx=engine).enqueue()


@postgres_and_mysql
def test_sqlite_connection_is_rejected_by_app_on_database_server(url):
    job = Stoker(url).job(lambda: None, name="work")

    with (
        contextlib.closing(sqlite3.connect(":memory:")) as connection,
        pytest.raises(TransactionError, match="another database"),
    ):
        job.using(tx=connection).enqueue()


@pytest.mark.parametrize(
    ("url", "tx_types"),
    [
        ("postgres", ["asyncpg", "psycopg-async", "AsyncSession+asyncpg"]),
        ("mysql", ["AsyncSession+aiomysql", "AsyncConnection+asyncmy"]),
    ],
    indirect=["url"],
    ids=["postgres", "mysql"],
)
async def test_sync_enqueue_rejects_async_tx(url, tx_types):
    job = Stoker(url).job(lambda: None, name="work")

    for tx_type in tx_types:
        async with open_tx(tx_type, url) as (tx, _):
            with pytest.raises(TransactionError, match="aenqueue"):
                job.using(tx=tx).enqueue()
