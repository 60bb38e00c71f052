"""The `Connection` and `Transaction` for SQLite."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from string.templatelib import Template
from typing import Any

from stoker.store.backends.sqlite import claiming, inserts
from stoker.store.backends.sqlite.dialect import DIALECT
from stoker.store.backends.sqlite.managed_connection import ManagedConnection
from stoker.store.models import (
    ClaimRequest,
    ClaimResponse,
    InsertResult,
    JobInsertParams,
    decode_insert_results,
    is_single_plain_job,
)
from stoker.store.sql.connection import KEY_LOCK_TIMEOUT_SECONDS, Connection
from stoker.store.sql.executor import Transaction

_INSERT_SINGLE_JOB = """
    INSERT INTO stoker_jobs (id, args, name, queue, app, priority, created_at, run_at, state)
    VALUES (
        max((SELECT seq FROM sqlite_sequence WHERE name = 'stoker_jobs'), stoker_highest_issued_id()) + 1,
        ?1, ?2, ?3, ?4, ?5, ?6, ?6, 'ready'
    ) RETURNING id
"""


class SqliteTransaction(Transaction):
    dialect = DIALECT

    def __init__(self, driver: sqlite3.Connection, read_clock: Callable[[], float]) -> None:
        self._driver = driver
        self._read_clock = read_clock

    def query(self, sql: Template, /) -> list[Any]:
        return self._driver.execute(*DIALECT.render(sql)).fetchall()

    def execute(self, sql: Template, /) -> int:
        return self._driver.execute(*DIALECT.render(sql)).rowcount

    def insert_jobs(self, params: Sequence[JobInsertParams]) -> list[int]:
        def execute(sql: str, payload: str) -> list[Any]:
            return [row[0] for row in self._driver.execute(sql, {"payload": payload})]

        ((highest_issued_id,),) = self.query(t"SELECT stoker.highest_issued_id()")
        return inserts.insert_jobs(execute, params, self._read_clock(), highest_issued_id)

    def mark_dependencies_satisfied(self, dependencies: list[tuple[int, int]]) -> None:
        self._driver.executemany(
            "UPDATE stoker_job_dependencies SET is_satisfied = 1 WHERE parent_id = ? AND child_id = ?", dependencies
        )


class SqliteConnection(Connection):
    """Reads through `reader` and writes through `writer`, so that a read does not wait behind a write."""

    dialect = DIALECT

    def __init__(self, reader: ManagedConnection, writer: ManagedConnection, timeout: float) -> None:
        self._reader = reader
        self._writer = writer
        self._timeout = timeout

    def query(self, sql: Template, /) -> list[Any]:
        return self._reader.read(self._timeout, *DIALECT.render(sql))

    def execute(self, sql: Template, /) -> int:
        with self.transaction() as transaction:
            return transaction.execute(sql)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self._writer.transaction(self._timeout) as driver:
            yield SqliteTransaction(driver, self._writer.read_clock)

    @contextmanager
    def read_snapshot(self) -> Iterator[Transaction]:
        with self._reader.transaction(self._timeout, is_write=False) as driver:
            yield SqliteTransaction(driver, self._reader.read_clock)

    def insert_jobs(
        self, params: Sequence[JobInsertParams], lock_timeout: float = KEY_LOCK_TIMEOUT_SECONDS
    ) -> list[InsertResult]:
        """Ignore `lock_timeout`, since SQLite has no row locks."""
        if is_single_plain_job(params):
            job = params[0]
            parameters = (job.args[0], job.name, job.queue, job.app, job.priority, self._writer.read_clock())
            ((job_id,),) = self._writer.write(self._timeout, _INSERT_SINGLE_JOB, parameters)
            return [InsertResult(job_id)]
        with self.transaction() as transaction:
            signed_ids = transaction.insert_jobs(params)
        return decode_insert_results(signed_ids)

    def complete_and_claim(self, request: ClaimRequest) -> ClaimResponse:
        if not request.successes:
            # Most polls find nothing, and should not wait for the application's write lock to learn that.
            with self._writer.transaction(self._timeout, is_write=False) as driver:
                if response := claiming.poll_without_writing(driver, request, self._writer.read_clock()):
                    return response
        with self._writer.transaction(self._timeout) as driver:
            return claiming.complete_and_claim(driver, request, self._writer.read_clock())

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
