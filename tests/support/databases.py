"""Direct access to each kind of database, bypassing Stoker."""

import contextlib
import os
import sqlite3
import subprocess
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

import psycopg
import pymysql

from support.programs import find_program

_BUSY_TIMEOUT_SECONDS = 60
_LOCK_PROBE_TIMEOUT_SECONDS = 0.2
_MAX_RECURSION_DEPTH = 10**7


def is_sqlite(url):
    return url.startswith("sqlite")


def is_postgres(url):
    return url.startswith("postgres")


def is_mysql(url):
    return url.startswith(("mysql", "mariadb"))


def open_connection(url, **options):
    """Return a context manager for a driver connection. It closes the connection without committing.

    A PyMySQL connection gets the `execute` method that the other two drivers have.
    """
    if is_mysql(url):
        connection = pymysql.connect(**get_mysql_parameters(url), **options)
        connection.execute = partial(_execute_on_mysql, connection)
        return contextlib.closing(connection)
    if is_sqlite(url):
        return contextlib.closing(sqlite3.connect(_get_sqlite_path(url), timeout=_BUSY_TIMEOUT_SECONDS, **options))
    return contextlib.closing(psycopg.connect(url, **options))


def execute_sql(url, statement):
    """Run `statement` in autocommit mode and return its rows. Write table names as `stoker.jobs` on every backend."""
    with _open_cursor(url, statement) as cursor:
        return cursor.fetchall() if cursor.description else []


def update_rows(url, statement):
    """Like `execute_sql`, but return the number of rows that `statement` changed."""
    with _open_cursor(url, statement) as cursor:
        return cursor.rowcount


def execute_script(url, script):
    """Run several statements, as the database's command-line client would."""
    if is_mysql(url):
        parameters = get_mysql_parameters(url)
        password = parameters.pop("password")
        options = [f"--{name.removeprefix('unix_')}={value}" for name, value in parameters.items()]
        command = [find_program("mariadb"), "--no-defaults", *options]
        subprocess.run(command, input=script, text=True, check=True, env=os.environ | {"MYSQL_PWD": password})
        return
    with open_connection(url, autocommit=True) as connection:
        if is_sqlite(url):
            connection.executescript(script)
        else:
            connection.execute(script)


def create_unique_index(url, table, column):
    """Make the text `column` of `table` unique. MySQL can index only a prefix of a long column."""
    key_part = f"{column}(100)" if is_mysql(url) else column
    execute_sql(url, f"CREATE UNIQUE INDEX only_one ON {table} ({key_part})")


def get_mysql_parameters(url):
    """Return the arguments of `connect` for `url`, which PyMySQL and mysqlclient both accept."""
    parts = urlsplit(url)
    parameters = {
        "host": parts.hostname or "localhost",
        "port": parts.port or 3306,
        "user": unquote(parts.username or ""),
        "password": unquote(parts.password or ""),
        "database": parts.path.removeprefix("/"),
    }
    if socket_paths := parse_qs(parts.query).get("unix_socket"):
        parameters["unix_socket"] = socket_paths[0]
    return parameters


def is_writable(sqlite_url):
    """Return whether the file's write lock can be acquired."""
    connection = sqlite3.connect(_get_sqlite_path(sqlite_url), timeout=_LOCK_PROBE_TIMEOUT_SECONDS)
    with contextlib.closing(connection):
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
    return True


@contextlib.contextmanager
def _open_cursor(url, statement):
    if is_sqlite(url):
        statement = statement.replace("stoker.", "stoker_")
    with open_connection(url, autocommit=True) as connection:
        if is_mysql(url):
            # At the default level, a write would take gap locks that block the workers under test.
            connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            is_mariadb = "MariaDB" in connection.get_server_info()
            variable = "max_recursive_iterations" if is_mariadb else "cte_max_recursion_depth"
            connection.execute(f"SET {variable} = {_MAX_RECURSION_DEPTH}")
        yield connection.execute(statement)


def _get_sqlite_path(url):
    return url.removeprefix("sqlite:///")


class _DecodingCursor(pymysql.cursors.Cursor):
    """Returns the values of binary columns as `str`, and rows in a list, as the other two drivers do for text."""

    def fetchone(self):
        row = super().fetchone()
        return None if row is None else _decode_row(row)

    def fetchall(self):
        return [_decode_row(row) for row in super().fetchall()]


def _decode_row(row):
    return tuple(value.decode(errors="surrogateescape") if isinstance(value, bytes) else value for value in row)


def _execute_on_mysql(connection, statement, parameters=None):
    cursor = connection.cursor(_DecodingCursor)
    cursor.execute(statement.replace("stoker.", "stoker_"), parameters)
    return cursor
