"""The `Connection` for MySQL, on the default hot path."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial

from stoker.store.backends.mysql import job_ids
from stoker.store.backends.mysql.dialect import MysqlDialect
from stoker.store.backends.mysql.driver.managed_connection import MysqlManagedConnection
from stoker.store.backends.mysql.driver.results import StatementResult
from stoker.store.backends.mysql.executor import MysqlReader, MysqlTransaction, MysqlWriter
from stoker.store.backends.mysql.schema import read_variables
from stoker.store.errors import Deadlock, RowLocked
from stoker.store.hot_path import claiming, inserts
from stoker.store.hot_path.completion import record_successes
from stoker.store.hot_path.secondary_connection import SecondaryConnectionPolicy, merge_parallel_results
from stoker.store.models import (
    NO_JOB_ID,
    ClaimRequest,
    ClaimResponse,
    InsertResult,
    JobInsertParams,
    decode_insert_results,
    estimate_size,
    is_single_plain_job,
)
from stoker.store.sql.connection import KEY_LOCK_TIMEOUT_SECONDS, Connection
from stoker.store.sql.executor import Transaction
from stoker.store.sql.templates import Rows
from stoker.system import clock

# The short idle timeout keeps a process that freezes inside a transaction from holding its locks.
_SET_IDLE_TIMEOUT = "SET SESSION wait_timeout = 10"
_BEGIN = f"{_SET_IDLE_TIMEOUT}; START TRANSACTION READ WRITE"  # Fails at once on a read-only server.
_BEGIN_SNAPSHOT = f"{_SET_IDLE_TIMEOUT}; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY"
_READ_UNCOMMITTED = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"  # For the next statement only.
_COMMIT = "COMMIT; SET SESSION wait_timeout = DEFAULT"
_MIN_INSERT_BYTES_PER_SECOND = 200_000  # An insert's timeout is extended by the time that it would take at this rate.
_MIN_KEY_RETRY_SECONDS = 0.002
_MAX_KEY_RETRY_SECONDS = 0.05

_session_numbers = itertools.count(1)


class MysqlConnection(MysqlWriter, Connection):
    dialect: MysqlDialect

    def __init__(self, managed_connection: MysqlManagedConnection, dialect: MysqlDialect) -> None:
        super().__init__(self._run_autocommitted, dialect)
        self._managed_connection = managed_connection
        self.url = managed_connection.url
        self.identity: str | None = None  # Of the database, as last read.
        self._last_driver: object = None
        self._session_number = 0
        self._secondary_connection = managed_connection.create_secondary()
        self._secondary_policy = SecondaryConnectionPolicy(self._secondary_connection)

    def read_identity(self) -> str:
        ((identity,),) = self.query(t"SELECT identity FROM stoker.identity")
        self.identity = identity
        return str(identity)

    @cached_property
    def has_snapshot_isolation(self) -> bool:
        """Whether the server has MariaDB's `innodb_snapshot_isolation` setting."""
        with self._managed_connection as driver:
            return bool(read_variables(driver, "innodb_snapshot_isolation"))

    def create_uncommitted_reader(self) -> MysqlReader:
        """Return a reader that sees the rows of a caller's open transaction, and takes no lock."""
        return MysqlReader(lambda sql: self._run_autocommitted(f"{_READ_UNCOMMITTED}; {sql}"), self.dialect)

    def _run_autocommitted(self, sql: str) -> StatementResult:
        with self._managed_connection as driver:
            return driver.run_statement(sql)

    @contextmanager
    def transaction(self, begin: str = _BEGIN) -> Iterator[MysqlTransaction]:
        with self._managed_connection as driver:
            pending_statements = [begin]

            def run_statement(sql: str) -> StatementResult:
                if pending_statements:  # Sent with the first statement, to save a round trip.
                    sql = f"{pending_statements.pop()}; {sql}"
                return driver.run_statement(sql)

            yield MysqlTransaction(run_statement, self.dialect, driver.auto_increment_increment)
            if not pending_statements:
                driver.run_statement(_COMMIT)

    def read_snapshot(self) -> AbstractContextManager[MysqlTransaction]:
        return self.transaction(_BEGIN_SNAPSHOT)

    def insert_jobs(
        self, params: Sequence[JobInsertParams], lock_timeout: float = KEY_LOCK_TIMEOUT_SECONDS
    ) -> list[InsertResult]:
        if is_single_plain_job(params):
            autocommit = MysqlTransaction(self._run_autocommitted, self.dialect, id_increment=1)
            return [InsertResult(inserts.insert_single_job(autocommit, params[0]))]
        # The server's lock timeout counts whole seconds, so a locked key is polled instead.
        deadline = clock() + lock_timeout
        delay = _MIN_KEY_RETRY_SECONDS
        while True:
            try:
                return decode_insert_results(self.run_transaction(partial(self._insert_without_waiting, params)))
            except RowLocked:
                if clock() + delay > deadline:
                    raise
            time.sleep(delay)
            delay = min(delay * 2, _MAX_KEY_RETRY_SECONDS)

    def _insert_without_waiting(self, params: Sequence[JobInsertParams], transaction: Transaction) -> list[int]:
        with self._managed_connection as driver:
            driver.timeout_seconds += estimate_size(params) / _MIN_INSERT_BYTES_PER_SECOND
        keys = inserts.build_key_rows(params)
        if keys.values:
            source = self.dialect.join_rows(keys, "key_windows", "latest", inserts.KEY_COLUMNS)
            transaction.query(t"SELECT 1 FROM {source} {self.dialect.for_update(of='latest')} NOWAIT")
        return transaction.insert_jobs(params)

    def create_key_rows(self, keys: Rows) -> None:
        """Commit a row for each new key, for a caller's transaction to lock.

        If that transaction inserted the row and rolled back, InnoDB would deadlock the others that wait for the key.
        """
        if not keys.values:
            return
        source = self.dialect.join_rows(keys, "key_windows", "latest", inserts.KEY_COLUMNS)
        # A lock conflict means that another transaction has just created the row.
        with suppress(RowLocked, Deadlock), self._managed_connection:
            stored_keys = set(self.query(t"SELECT latest.name, latest.unique_key, latest.app FROM {source}"))
            new_keys = keys._replace(values=[key for key in keys.values if key not in stored_keys])
            self.upsert("key_windows", {"job_id": NO_JOB_ID}, rows=new_keys, key=list(inserts.KEY_COLUMNS))

    def complete_and_claim(self, request: ClaimRequest) -> ClaimResponse:
        if not self._secondary_policy.try_open_for(request):
            return self._complete_and_claim_in_one_transaction(request)
        secondary = MysqlConnection(self._secondary_connection, self.dialect)
        completed_count: Future[int] = Future()

        def record_in_parallel() -> None:
            try:
                completed_count.set_result(
                    secondary.run_transaction(partial(record_successes, successes=request.successes))
                )
            except BaseException as error:
                completed_count.set_exception(error)

        # An executor would refuse work once the main thread has exited, and a background worker outlives that.
        thread = threading.Thread(target=record_in_parallel, name="stoker-completer", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The process is at its thread limit, or is exiting.
            return self._complete_and_claim_in_one_transaction(request)
        try:
            response = self._complete_and_claim_in_one_transaction(request._replace(successes=[]))
        finally:
            thread.join()
        return merge_parallel_results(request, response, completed_count.result())

    def _complete_and_claim_in_one_transaction(self, request: ClaimRequest) -> ClaimResponse:
        with self._managed_connection as driver:
            # A failover or a restore breaks the connection, so each new session counts as another server.
            if driver is not self._last_driver:
                self._last_driver = driver
                self._session_number = next(_session_numbers)
            if request.server_id not in (None, self._session_number):
                request = request._replace(claim_limit=0)
            with self.transaction() as transaction:
                response = claiming.complete_and_claim(transaction, request)
        return response._replace(server_id=self._session_number)

    def is_id_sequence_behind(self) -> bool:
        return job_ids.is_counter_behind(self)

    def repair_ids(self, live_ids: list[int]) -> None:
        self.run_transaction(partial(job_ids.repair_ids, live_ids=live_ids))

    def close(self) -> None:
        self._secondary_connection.close()
        self._managed_connection.close()
