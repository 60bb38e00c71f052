"""Adapters for a PyMySQL or mysqlclient connection, or an SQLAlchemy session on MySQL, that is passed as `tx`.

A statement that fails raises the error of the caller's own library. `errors.get_error_code` returns its code.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from stoker.store.backends.mysql.driver import errors
from stoker.store.backends.mysql.driver.results import StatementResult, convert_rows
from stoker.store.backends.mysql.driver.session import NO_SELECT_LIMIT, PACKET_OVERHEAD_BYTES, SQL_MODE
from stoker.store.transaction_adapters import (
    Library,
    SqlAlchemyAdapter,
    TransactionAdapter,
    create_autocommit_error,
    list_sqlalchemy_libraries,
)
from stoker.store.url import DatabaseUrl

type _SendStatement = Callable[[str | bytes], StatementResult]

# The server is asked, since a driver does not know of a `SET NAMES` or a `SET sql_mode` that it only passed on.
_SELECT_SESSION = """SELECT @@autocommit, @@max_allowed_packet, @@auto_increment_increment, @@sql_mode,
    @@character_set_client, @@collation_connection, @@character_set_results, @@sql_safe_updates, @@sql_select_limit
    LIMIT 1"""
# With binary results, the driver does not decode them with its own character set.
_OVERRIDE_SESSION = f"""SET SESSION sql_mode = '{SQL_MODE}', sql_safe_updates = 0, sql_select_limit = {NO_SELECT_LIMIT},
    character_set_client = utf8mb4, character_set_connection = utf8mb4, character_set_results = binary"""
# These change the meaning of a string literal or the grammar.
_INCOMPATIBLE_SQL_MODES = frozenset(["NO_BACKSLASH_ESCAPES", "EMPTY_STRING_IS_NULL", "ORACLE", "MSSQL"])


class _Session(NamedTuple):
    is_autocommit_mode: bool
    max_packet_bytes: int
    auto_increment_increment: int
    sql_mode: str
    client_charset: str
    connection_collation: str
    results_charset: str | None
    safe_updates: int
    select_limit: int

    def is_compatible(self) -> bool:
        charsets = {self.client_charset, self.connection_collation.partition("_")[0], self.results_charset}
        return (
            charsets == {"utf8mb4"}
            and _INCOMPATIBLE_SQL_MODES.isdisjoint(self.sql_mode.split(","))
            and not self.safe_updates
            and self.select_limit == NO_SELECT_LIMIT
        )

    def build_restore_statement(self) -> str:
        results_charset = f"'{self.results_charset}'" if self.results_charset else "NULL"
        return (
            f"SET SESSION sql_mode = '{self.sql_mode}', character_set_client = '{self.client_charset}', "
            f"collation_connection = '{self.connection_collation}', character_set_results = {results_charset}, "
            f"sql_safe_updates = {self.safe_updates:d}, sql_select_limit = {self.select_limit:d}"
        )


class MysqlTransactionAdapter(TransactionAdapter):
    """Runs complete statements in the caller's session, whatever its cursor class, character set and `sql_mode`."""

    @property
    def max_statement_bytes(self) -> int:
        return self._session.max_packet_bytes - PACKET_OVERHEAD_BYTES

    @property
    def auto_increment_increment(self) -> int:
        return self._session.auto_increment_increment

    def run_statement(self, sql: str) -> StatementResult:
        """Run one statement. Its string literals may use backslash escapes, and `||` concatenates."""
        session = self._session
        encoded_sql = sql.encode()
        if len(encoded_sql) > self.max_statement_bytes:  # The server would close the caller's connection.
            raise errors.create_statement_size_error(self._url, len(encoded_sql), self.max_statement_bytes)
        if session.is_compatible() and "||" not in sql:
            return self._send_statement(sql)
        self._send_statement(_OVERRIDE_SESSION)
        try:
            result = self._send_statement(sql if sql.isascii() else encoded_sql)
        except BaseException:
            with suppress(Exception):  # The connection may be lost, and the first error says why.
                self._send_statement(session.build_restore_statement())
            raise
        self._send_statement(session.build_restore_statement())
        return result

    def rollback_transaction(self) -> None:
        """Undo the caller's writes so far. A new transaction begins, so that no later write commits by itself."""
        self._send_statement("ROLLBACK AND CHAIN")

    @cached_property
    def _session(self) -> _Session:
        return _read_session(self._send_statement)

    def _send_statement(self, sql: str | bytes) -> StatementResult:
        raise NotImplementedError


def _read_session(send_statement: _SendStatement) -> _Session:
    return _Session(*send_statement(_SELECT_SESSION).rows[0])


def _is_session_autocommitting(session: _Session, send_statement: _SendStatement) -> bool:
    if not session.is_autocommit_mode:
        return False
    # Only MariaDB has @@in_transaction. Outside a transaction, a savepoint ends with the statement that creates it.
    send_statement("SAVEPOINT stoker_probe")
    try:
        send_statement("RELEASE SAVEPOINT stoker_probe")
    except Exception as error:
        if errors.get_error_code(error) == errors.NO_SUCH_SAVEPOINT_CODE:
            return True
        raise
    return False


class _DriverAdapter(MysqlTransactionAdapter):
    """Runs statements on a connection of PyMySQL or mysqlclient, in a transaction or not."""

    def _send_statement(self, sql: str | bytes) -> StatementResult:
        pymysql = sys.modules.get("pymysql")
        is_pymysql = pymysql is not None and isinstance(self._tx, pymysql.connections.Connection)
        if not is_pymysql:
            return self._send_through_cursor(sys.modules["MySQLdb.cursors"].Cursor, sql)
        use_unicode = self._tx.use_unicode
        self._tx.use_unicode = True  # Without it, PyMySQL fails on a DECIMAL.
        try:
            return self._send_through_cursor(sys.modules["pymysql.cursors"].Cursor, sql)
        finally:
            self._tx.use_unicode = use_unicode

    def _send_through_cursor(self, cursor_class: type, sql: str | bytes) -> StatementResult:
        with self._tx.cursor(cursor_class) as cursor:
            cursor.execute(sql)  # With no parameters, `%` is not a placeholder.
            return StatementResult(convert_rows(cursor.fetchall()), cursor.rowcount, cursor.lastrowid or 0)


class _DriverTransactionAdapter(_DriverAdapter):
    def __init__(self, tx: Any, url: DatabaseUrl) -> None:
        super().__init__(tx, url)
        if _is_session_autocommitting(self._session, self._send_statement):
            raise create_autocommit_error()


class _MysqlSqlAlchemyAdapter(SqlAlchemyAdapter, MysqlTransactionAdapter):
    dialect_names = ("mysql", "mariadb")

    _joined_session: _Session

    @cached_property
    def _session(self) -> _Session:
        self._get_connection()
        return self._joined_session

    def _is_autocommitting(self, connection: Any) -> bool:
        send_statement = partial(_send_through_sqlalchemy, connection)
        self._joined_session = _read_session(send_statement)
        return _is_session_autocommitting(self._joined_session, send_statement)

    def _send_statement(self, sql: str | bytes) -> StatementResult:
        return _send_through_sqlalchemy(self._get_connection(), sql)


def _send_through_sqlalchemy(connection: Any, sql: str | bytes) -> StatementResult:
    result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})  # So `%` is not a placeholder.
    if not result.returns_rows:
        return StatementResult([], result.rowcount, result.lastrowid or 0)
    rows = convert_rows(result)
    return StatementResult(rows, len(rows), 0)


def wrap_driver_connection(driver: Any, url: DatabaseUrl) -> Callable[[str], StatementResult]:
    """Return `run_statement` for a caller's PyMySQL or mysqlclient connection, which need not be in a transaction."""
    return _DriverAdapter(driver, url).run_statement


SUPPORTED_LIBRARIES = [
    Library("pymysql.connections", ("Connection",), _DriverTransactionAdapter),
    Library("MySQLdb.connections", ("Connection",), _DriverTransactionAdapter),
    *list_sqlalchemy_libraries(_MysqlSqlAlchemyAdapter),
]
