"""One psycopg connection that opens on demand, has a timeout, and is closed whenever its state is uncertain."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus

from stoker.errors import ConfigurationError, DatabaseError, DatabaseUnavailable
from stoker.store.backends.postgres.psycopg_internals import (
    PGresult,
    TimeoutConnection,
    create_error_from_result,
    is_wait_timeout,
)
from stoker.store.errors import StatementTimeout
from stoker.store.managed_connection import ManagedServerConnection
from stoker.store.url import DatabaseUrl

_DEFAULT_OPTIONS = {
    "application_name": "stoker",
    "connect_timeout": "5",
    "keepalives_idle": "15",
    "target_session_attrs": "read-write",  # After a failover, the old primary may still accept connections.
}
# Connection, shutdown, resource and lock errors, by SQLSTATE class or code. Retrying any other would hide a fault.
_TRANSIENT_SQLSTATES = ("08", "25006", "25P03", "25P04", "40", "53", "55006", "55P03", "57", "58030")
_TIMEOUT_SQLSTATES = ("25P03", "25P04", "57014")

# Statement names are never reused, since an interrupted call may have prepared its statement all the same.
_statement_numbers = itertools.count()


class DriverConnection(TimeoutConnection):
    """A psycopg connection in autocommit mode, with a cursor-free path for the hot statements."""

    is_pooled = False
    _needs_explicit_transactions = False
    _is_in_statement_transaction = False

    def configure_session(self) -> None:
        """Make single statements run at READ COMMITTED, whatever the database's default isolation level."""
        query = "SELECT pg_backend_pid(), current_setting('default_transaction_isolation')"
        ((backend_pid, isolation_level),) = self.execute(query).fetchall()
        self.is_pooled = backend_pid != self.info.backend_pid  # A pooler reports a synthetic process id.
        if isolation_level == "read committed":
            return
        if self.is_pooled:  # A session setting would affect the pooler's other clients.
            self._needs_explicit_transactions = True
        else:
            self.execute("SET default_transaction_isolation = 'read committed'")

    def begin_statement(self) -> None:
        """Open a READ COMMITTED transaction for one statement, if autocommit would use another isolation level."""
        if self._needs_explicit_transactions and self.pgconn.transaction_status == TransactionStatus.IDLE:
            self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            self._is_in_statement_transaction = True

    def end_statement(self, command: bytes = b"COMMIT") -> None:
        """End the transaction that `begin_statement` opened, if any."""
        if self._is_in_statement_transaction:
            self._is_in_statement_transaction = False
            self.execute(command)

    @cached_property
    def _prepared_names_by_sql(self) -> dict[bytes, bytes]:
        return {}

    def send_statement(self, sql: bytes, parameters: Sequence[bytes | None]) -> None:
        """Send a hot-path statement through libpq. A cursor would cost about as much as the server takes to run it."""
        if self.is_pooled:  # A pooler in transaction mode would not keep prepared statements.
            self.begin_statement()
            self.pgconn.send_query_params(sql, parameters)
            return
        name = self._prepared_names_by_sql.get(sql)
        if name is None:
            name = b"stoker%d" % next(_statement_numbers)
            self.pgconn.send_prepare(name, sql)
            self.receive_result()
            self._prepared_names_by_sql[sql] = name
        self.pgconn.send_query_prepared(name, parameters)

    def receive_result(self) -> PGresult:
        """Wait for the result of `send_statement`, and raise psycopg's error if the statement failed."""
        result = self.wait_for_result()
        if result.status == ExecStatus.FATAL_ERROR:
            self.end_statement(b"ROLLBACK")
            raise create_error_from_result(result)
        self.end_statement()
        return result


class ManagedConnection(ManagedServerConnection[DriverConnection]):
    _driver_error_class = psycopg.Error

    def __init__(
        self,
        url: DatabaseUrl,
        timeout: float,
        on_connect: Callable[[DriverConnection], object] | None = None,
        *,
        is_listener: bool = False,
    ) -> None:
        super().__init__(url, timeout, on_connect)
        self._is_listener = is_listener
        self.was_pooled = False
        try:
            self._options: dict[str, Any] = _DEFAULT_OPTIONS | conninfo_to_dict(url.location) | url.secrets
        except psycopg.Error as error:
            raise ConfigurationError(f"cannot parse {url}: {str(error).strip()}. Correct the URL.") from None

    def create_secondary(self) -> ManagedConnection:
        """Return another connection to the same database. It skips `on_connect`, whose checks this one makes."""
        return ManagedConnection(self.url, self._timeout)

    def wait_for_notification(self, timeout: float) -> bool:
        """Return whether a notification arrived. Call this inside the `with` block."""
        assert self._driver is not None
        pgconn = self._driver.pgconn
        if self._selector.select(timeout):
            pgconn.consume_input()
        notifications = list(iter(pgconn.notifies, None))
        return bool(notifications)

    def _connect_driver(self) -> DriverConnection:
        try:
            options: dict[str, Any] = self._options | {"client_encoding": "utf8"}
            return DriverConnection.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            raise DatabaseUnavailable(
                f"cannot connect to {self.url}: {_summarize_error(error)}. Check the URL, and that the server is up."
            ) from None

    def _configure_driver(self, driver: DriverConnection) -> None:
        super()._configure_driver(driver)
        driver.configure_session()
        self.was_pooled = driver.is_pooled

    def _is_disconnected(self, driver: DriverConnection) -> bool:
        # A notification also makes the socket readable.
        return driver.closed or (not self._is_listener and bool(self._selector.select(0)))

    def _try_recover(self, driver: DriverConnection, error: BaseException) -> bool:
        if driver.closed or _is_transient_error(error):
            return False
        return driver.pgconn.transaction_status == TransactionStatus.IDLE

    def _translate_error(self, error: psycopg.Error) -> DatabaseError:
        if is_wait_timeout(error):
            return StatementTimeout(f"{self.url}: timed out waiting for the server's response.")
        message = f"{self.url}: {_summarize_error(error)}."
        if hint := error.diag.message_hint:
            message += f" {hint.rstrip('.')}."
        if error.sqlstate in _TIMEOUT_SQLSTATES:
            return StatementTimeout(message)
        is_transient = _is_transient_error(error) or (self._driver is not None and self._driver.closed)
        return DatabaseUnavailable(message) if is_transient else DatabaseError(message)


def _is_transient_error(error: BaseException) -> bool:
    if not isinstance(error, psycopg.Error):
        return False
    if is_wait_timeout(error):
        return True
    if error.sqlstate is None:  # The error comes from the client library, not from the server.
        return isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    return error.sqlstate.startswith(_TRANSIENT_SQLSTATES)


def _summarize_error(error: BaseException) -> str:
    """Return the first line of the message, without libpq's "connection to server ... failed: " prefix."""
    first_line = " ".join(str(error).partition("\n")[0].split())
    return first_line.rpartition(" failed: ")[2].rstrip(".")
