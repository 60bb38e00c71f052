"""The `Connection` and `Transaction` for PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from string.templatelib import Template
from typing import Any

import msgspec
from msgspec.json import encode
from psycopg.errors import DeadlockDetected, LockNotAvailable

from stoker.store.backends.postgres.claiming import JobClaimer
from stoker.store.backends.postgres.dialect import DIALECT
from stoker.store.backends.postgres.managed_connection import DriverConnection, ManagedConnection
from stoker.store.errors import RowLocked
from stoker.store.models import (
    ClaimRequest,
    ClaimResponse,
    InsertResult,
    JobInsertParams,
    decode_insert_results,
    has_flow_options,
    is_single_plain_job,
)
from stoker.store.sql.connection import KEY_LOCK_TIMEOUT_SECONDS, Connection
from stoker.store.sql.executor import Transaction
from stoker.store.sql.templates import Rows

_MIN_NOTIFY_INTERVAL_SECONDS = 0.004
_MIN_INSERT_BYTES_PER_SECOND = 200_000  # An insert's timeout is extended by the time that it would take at this rate.

# Every statement in a transaction starts from ids or an index, whatever the planner's statistics say. The idle timeout
# keeps a process that freezes inside a transaction from holding its locks.
_BEGIN_TEMPLATE = """
    BEGIN ISOLATION LEVEL {isolation_level};
    SET LOCAL enable_seqscan = off; SET LOCAL enable_nestloop = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL jit = off; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '10s'
"""

_INSERT_PLAIN_JOBS = b"SELECT stoker.insert_jobs($1, %f)" % _MIN_NOTIFY_INTERVAL_SECONDS
_INSERT_SINGLE_JOB = b"SELECT stoker.insert_single_job($1, $2, $3, $4, $5, %f)" % _MIN_NOTIFY_INTERVAL_SECONDS
_INSERT_FLOW_JOBS = (
    b"SELECT stoker.insert_flow_jobs($1, %f) FROM set_config('lock_timeout', $2, true)" % _MIN_NOTIFY_INTERVAL_SECONDS
)

_decode_ids = msgspec.json.Decoder(list[int]).decode


def _insert_jobs(driver: DriverConnection, params: Sequence[JobInsertParams], lock_timeout: float) -> list[int]:
    """Insert the jobs with the cheapest statement that supports them. See `decode_insert_results` for the result."""
    if is_single_plain_job(params):
        job = params[0]
        sql = _INSERT_SINGLE_JOB
        payload = job.args[0].encode()
        parameters = [payload, job.name.encode(), job.queue.encode(), job.app.encode(), b"%d" % job.priority]
    elif has_flow_options(params):
        sql = _INSERT_FLOW_JOBS
        payload = encode(params)
        parameters = [payload, b"%dms" % max(lock_timeout * 1000, 1)]  # 0 would disable the timeout.
    else:
        sql = _INSERT_PLAIN_JOBS
        payload = encode(params)
        parameters = [payload]
    driver.timeout_seconds += len(payload) / _MIN_INSERT_BYTES_PER_SECOND
    driver.send_statement(sql, parameters)
    return _decode_ids(driver.receive_result().get_value(0, 0) or b"")


class PostgresTransaction(Transaction):
    dialect = DIALECT

    def __init__(self, driver: DriverConnection) -> None:
        self._driver = driver

    def query(self, sql: Template, /) -> list[Any]:
        return self._driver.execute(*DIALECT.render(sql)).fetchall()

    def execute(self, sql: Template, /) -> int:
        return self._driver.execute(*DIALECT.render(sql)).rowcount

    def insert_jobs(self, params: Sequence[JobInsertParams]) -> list[int]:
        return _insert_jobs(self._driver, params, KEY_LOCK_TIMEOUT_SECONDS)

    def mark_dependencies_satisfied(self, dependencies: list[tuple[int, int]]) -> None:
        # A join would read every dependency of these parents, since nested loops are disabled.
        rows = DIALECT.rows(Rows("dependency", {"parent_id": int, "child_id": int}, dependencies))
        self.execute(
            t"""UPDATE stoker.job_dependencies SET is_satisfied = true WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM stoker.job_dependencies stored
                    WHERE stored.parent_id = dependency.parent_id AND stored.child_id = dependency.child_id)
                FROM {rows}
            ))"""
        )

    def unblock_jobs(self, ids: list[int]) -> None:
        self._driver.execute(
            "SELECT stoker.unblock_jobs(%s::bigint[], %s)", [sorted(ids), _MIN_NOTIFY_INTERVAL_SECONDS]
        )

    def notify_workers(self) -> None:
        self._driver.execute(f"SELECT stoker.notify_workers({_MIN_NOTIFY_INTERVAL_SECONDS})")


class PostgresConnection(Connection):
    dialect = DIALECT

    def __init__(self, managed_connection: ManagedConnection) -> None:
        self._managed_connection = managed_connection
        self._claimer = JobClaimer(managed_connection)

    def query(self, sql: Template, /) -> list[Any]:
        with self._managed_connection as driver:
            driver.begin_statement()
            rows = PostgresTransaction(driver).query(sql)
            driver.end_statement()
            return rows

    def execute(self, sql: Template, /) -> int:
        with self._managed_connection as driver:  # The driver is in autocommit mode.
            driver.begin_statement()
            row_count = PostgresTransaction(driver).execute(sql)
            driver.end_statement()
            return row_count

    @contextmanager
    def transaction(self, isolation_level: str = "READ COMMITTED") -> Iterator[Transaction]:
        with self._managed_connection as driver:  # An error closes the connection, which rolls back.
            driver.execute(_BEGIN_TEMPLATE.format(isolation_level=isolation_level).encode())
            yield PostgresTransaction(driver)
            driver.execute("COMMIT")

    def read_snapshot(self) -> AbstractContextManager[Transaction]:
        return self.transaction("REPEATABLE READ READ ONLY")

    def insert_jobs(
        self, params: Sequence[JobInsertParams], lock_timeout: float = KEY_LOCK_TIMEOUT_SECONDS
    ) -> list[InsertResult]:
        # Suppressing the lock errors inside the block keeps the connection open.
        with self._managed_connection as driver, suppress(LockNotAvailable, DeadlockDetected):
            return decode_insert_results(_insert_jobs(driver, params, lock_timeout))
        raise RowLocked(
            "another transaction has enqueued the same key, and is still open. Retry after that transaction has ended."
        )

    def complete_and_claim(self, request: ClaimRequest) -> ClaimResponse:
        return self._claimer.complete_and_claim(request)

    def is_pooled(self) -> bool:
        return self._managed_connection.was_pooled

    def is_id_sequence_behind(self) -> bool:
        return bool(self.query(t"SELECT stoker.is_id_sequence_behind()")[0][0])

    def repair_ids(self, live_ids: list[int]) -> None:
        self.query(t"SELECT stoker.repair_ids(CAST({live_ids} AS bigint[]))")

    def close(self) -> None:
        self._claimer.close_secondary()
        self._managed_connection.close()
