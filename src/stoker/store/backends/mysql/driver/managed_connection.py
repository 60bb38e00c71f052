"""One PyMySQL connection that opens on demand, has a timeout, and is closed whenever its state is uncertain."""

import ssl
from contextlib import suppress

import pymysql

from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.store.backends.mysql.driver import errors
from stoker.store.backends.mysql.driver.connect_arguments import build_connect_arguments
from stoker.store.backends.mysql.driver.pymysql_internals import ProtocolConnection
from stoker.store.backends.mysql.driver.results import StatementResult
from stoker.store.backends.mysql.driver.session import NO_SELECT_LIMIT, PACKET_OVERHEAD_BYTES, SQL_MODE
from stoker.store.errors import Deadlock, RowLocked
from stoker.store.managed_connection import ManagedServerConnection
from stoker.store.url import DatabaseUrl

_CONFIGURE_SESSION = f"""
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET SESSION autocommit = 1, completion_type = 'NO_CHAIN', time_zone = '+00:00', sql_mode = '{SQL_MODE}',
        sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = {NO_SELECT_LIMIT};
    SELECT VERSION(), CONNECTION_ID(), @@max_allowed_packet, @@auto_increment_increment
"""
# By default, a long IN list may be planned as a scan, which would wait for rows that others have locked.
_CONFIGURE_MARIADB = "SET SESSION in_predicate_conversion_threshold = 0"
# The second setting keeps `information_schema` from reporting a cached AUTO_INCREMENT value.
_CONFIGURE_MYSQL = "SET SESSION range_optimizer_max_mem_size = 0, information_schema_stats_expiry = 0"
_SET_LOCK_TIMEOUT = "SET SESSION innodb_lock_wait_timeout = 5"
_ROLLBACK = "ROLLBACK; SET SESSION wait_timeout = DEFAULT"  # A transaction may have shortened the idle timeout.


class DriverConnection(ProtocolConnection):
    """A connection in autocommit mode at READ COMMITTED."""

    server_version: str
    is_mariadb: bool
    connection_id: int
    auto_increment_increment: int
    max_statement_bytes = len(_CONFIGURE_SESSION)  # Until `configure_session` has read the server's limit.

    def __init__(self, url: DatabaseUrl) -> None:
        super().__init__(build_connect_arguments(url))
        self.url = url

    def configure_session(self) -> None:
        (row,) = self.run_statement(_CONFIGURE_SESSION).rows
        self.server_version, self.connection_id, max_packet_bytes, self.auto_increment_increment = row
        self.is_mariadb = "mariadb" in self.server_version.lower()
        self.max_statement_bytes = max(max_packet_bytes - PACKET_OVERHEAD_BYTES, self.max_statement_bytes)
        try:
            self.run_statement(_CONFIGURE_MARIADB if self.is_mariadb else _CONFIGURE_MYSQL)
            self.run_statement(_SET_LOCK_TIMEOUT)
        except DatabaseError as error:
            if errors.get_error_code(error) != errors.UNKNOWN_VARIABLE_CODE:  # The schema check reports no InnoDB.
                raise

    def run_statement(self, sql: str) -> StatementResult:
        """Run one or more statements, separated by `;`, until one fails, and return the result of the last.

        Raises:
            DatabaseError: A statement failed. `errors.get_error_code` returns the server's code.
        """
        encoded_sql = sql.encode()
        if len(encoded_sql) > self.max_statement_bytes:
            raise errors.create_statement_size_error(self.url, len(encoded_sql), self.max_statement_bytes)
        try:
            return self._run_query(encoded_sql)
        except (pymysql.Error, OSError) as error:
            translated_error = errors.translate_error(self.url, error)
            is_lock_conflict = isinstance(translated_error, Deadlock | RowLocked)
            if isinstance(translated_error, DatabaseUnavailable) and not is_lock_conflict:
                self.close()  # After a failover, a new connection may reach the new primary.
            raise translated_error from error


class MysqlManagedConnection(ManagedServerConnection[DriverConnection]):
    """An exception that leaves the `with` block rolls back the open transaction."""

    _driver_error_class = pymysql.Error

    def create_secondary(self) -> MysqlManagedConnection:
        """Return another connection to the same database. It skips `on_connect`, whose checks this one makes."""
        return MysqlManagedConnection(self.url, self._timeout)

    def _connect_driver(self) -> DriverConnection:
        try:
            return DriverConnection(self.url)
        except (pymysql.Error, RuntimeError) as error:  # RuntimeError: authentication needs a missing package.
            remedy = "Check the URL, the user's privileges, and that the server is up."
            if isinstance(error.__context__, ssl.SSLCertVerificationError):
                remedy = "Check ssl_ca. To verify the certificate but not its host name, set ssl_mode=VERIFY_CA."
            raise DatabaseUnavailable(
                f"cannot connect to {self.url}: {errors.get_error_message(error)}. {remedy}"
            ) from None

    def _configure_driver(self, driver: DriverConnection) -> None:
        super()._configure_driver(driver)
        driver.configure_session()

    def _try_recover(self, driver: DriverConnection, error: BaseException) -> bool:
        # Lock conflicts are routine, so they do not cost a new connection. After any other error, closing also makes
        # an enclosing `with` block fail, rather than continue outside its transaction.
        if driver.is_in_transaction and isinstance(error, Deadlock | RowLocked):
            with suppress(DatabaseError):
                driver.run_statement(_ROLLBACK)
        return not driver.closed and not driver.is_in_transaction

    def _translate_error(self, error: pymysql.Error) -> DatabaseError:
        return errors.translate_error(self.url, error)
