"""Opens each kind of object that `tx=` and `complete_in` accept.

A `tx_type` is a driver or an SQLAlchemy class, which may have the suffix `+driver`.
"""

import contextlib
import inspect
import sqlite3

import asyncpg
import MySQLdb
import MySQLdb.cursors
import psycopg
import pymysql
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from support.databases import get_mysql_parameters

MYSQL_TX_TYPES = [
    "pymysql",
    "mysqlclient",
    "Session+pymysql",
    "Connection+mysqldb",
    "AsyncSession+aiomysql",
    "AsyncConnection+asyncmy",
]
MYSQL_ISOLATION_LEVELS = ["READ COMMITTED", "REPEATABLE READ"]

# PostgreSQL's case shows that the other server behaves in the same way.
for_each_server_transaction = pytest.mark.parametrize(
    ("url", "tx_type", "isolation_level"),
    [
        ("postgres", "Session", "READ COMMITTED"),
        *(("mysql", tx_type, level) for tx_type in MYSQL_TX_TYPES for level in MYSQL_ISOLATION_LEVELS),
    ],
    indirect=["url"],
)

_MYSQL_DRIVERS = {"pymysql": pymysql, "mysqlclient": MySQLdb}


def is_async_tx_type(tx_type):
    return "async" in tx_type.lower()


async def await_if_needed(result):
    return await result if inspect.isawaitable(result) else result


@contextlib.asynccontextmanager
async def open_tx(tx_type, url, *, autocommit=False, isolation_level=None):
    """Yield a value for `tx=` with its library's defaults, and the object that has its `commit` and `rollback`.

    `isolation_level` applies to SQLAlchemy and to the MySQL drivers.
    """
    class_name, _, driver_name = tx_type.partition("+")
    engine_url = url.replace("://", f"+{driver_name}://") if driver_name else url
    engine_options = {}
    if autocommit or isolation_level:
        engine_options["isolation_level"] = isolation_level or "AUTOCOMMIT"
    engine = None
    if tx_type == "sqlite3":
        connect_options = {"isolation_level": None} if autocommit else {}
        tx = sqlite3.connect(url.removeprefix("sqlite:///"), **connect_options)
    elif tx_type == "psycopg":
        tx = psycopg.Connection.connect(url, autocommit=autocommit, row_factory=dict_row)
    elif tx_type == "psycopg-async":
        tx = await psycopg.AsyncConnection.connect(url, autocommit=autocommit, row_factory=dict_row)
    elif tx_type == "asyncpg":
        tx = await asyncpg.connect(url)
    elif tx_type in _MYSQL_DRIVERS:
        driver = _MYSQL_DRIVERS[tx_type]
        tx = driver.connect(**get_mysql_parameters(url), autocommit=autocommit, cursorclass=driver.cursors.DictCursor)
        if isolation_level:
            await execute_in_tx(tx, f"SET SESSION TRANSACTION ISOLATION LEVEL {isolation_level}")
    elif is_async_tx_type(tx_type):
        engine = create_async_engine(engine_url, **engine_options)
        tx = AsyncSession(engine) if class_name == "AsyncSession" else await engine.connect()
    else:
        engine = sqlalchemy.create_engine(engine_url, **engine_options)
        tx = _create_sync_sqlalchemy_tx(class_name, engine)

    transaction = tx
    if tx_type == "asyncpg" and not autocommit:
        transaction = tx.transaction()
        await transaction.start()
    try:
        yield tx, transaction
    finally:
        await await_if_needed(tx.close())
        if engine is not None:
            await await_if_needed(engine.dispose())


async def execute_in_tx(tx, statement):
    """Run `statement` on an SQLAlchemy object or on the connection of a MySQL driver."""
    if hasattr(tx, "cursor"):
        with tx.cursor() as cursor:
            cursor.execute(statement)
    else:
        await await_if_needed(tx.execute(sqlalchemy.text(statement)))


async def enqueue_in_tx(job, value, *, tx, tx_type):
    """Enqueue with `aenqueue` or `enqueue`, whichever `tx_type` requires."""
    if is_async_tx_type(tx_type):
        return await job.using(tx=tx).aenqueue(value)
    return job.using(tx=tx).enqueue(value)


async def complete_in_tx(run, *, tx, tx_type):
    """Complete `run` with `acomplete_in` or `complete_in`, whichever `tx_type` requires."""
    if is_async_tx_type(tx_type):
        await run.acomplete_in(tx)
    else:
        run.complete_in(tx)


def _create_sync_sqlalchemy_tx(class_name, engine):
    if class_name == "Session":
        return Session(engine)
    if class_name == "scoped_session":
        return scoped_session(sessionmaker(engine))
    return engine.connect()
