"""Adapters for a psycopg or asyncpg connection, or an SQLAlchemy session on PostgreSQL, that is passed as `tx`."""

import sys
from typing import Any

from stoker.store.transaction_adapters import (
    Library,
    SqlAlchemyAdapter,
    TransactionAdapter,
    create_autocommit_error,
    list_sqlalchemy_libraries,
)
from stoker.store.url import DatabaseUrl

_LIBPQ_TRANSACTION_IDLE = 0


def _is_in_postgres_transaction(driver: Any) -> bool:
    if hasattr(driver, "is_in_transaction"):  # asyncpg
        return bool(driver.is_in_transaction())
    return hasattr(driver, "info") and driver.info.transaction_status != _LIBPQ_TRANSACTION_IDLE


class _PsycopgAdapter(TransactionAdapter):
    def __init__(self, tx: Any, url: DatabaseUrl) -> None:
        super().__init__(tx, url)
        self._psycopg = sys.modules["psycopg"]
        self.is_async = isinstance(tx, self._psycopg.AsyncConnection)
        if tx.autocommit and not _is_in_postgres_transaction(tx):
            raise create_autocommit_error()

    def execute(self, sql: str, payload: str | None = None) -> list[Any]:
        if self.is_async:
            return super().execute(sql, payload)
        cursor = self._execute_on_new_cursor(self._psycopg.RawCursor, sql, payload)
        return [row[0] for row in cursor.fetchall()]

    async def aexecute(self, sql: str, payload: str) -> list[Any]:
        if not self.is_async:
            return self.execute(sql, payload)
        cursor = await self._execute_on_new_cursor(self._psycopg.AsyncRawCursor, sql, payload)
        return [row[0] for row in await cursor.fetchall()]

    def _execute_on_new_cursor(self, cursor_class: Any, sql: str, payload: str | None) -> Any:
        cursor = cursor_class(self._tx, row_factory=self._psycopg.rows.tuple_row)
        return cursor.execute(sql.replace(":payload", "$1"), [payload])


class _AsyncpgAdapter(TransactionAdapter):
    is_async = True

    def __init__(self, tx: Any, url: DatabaseUrl) -> None:
        super().__init__(tx, url)
        if not _is_in_postgres_transaction(tx):
            raise create_autocommit_error()

    async def aexecute(self, sql: str, payload: str) -> list[Any]:
        return [row[0] for row in await self._tx.fetch(sql.replace(":payload", "$1"), payload)]


class _PostgresSqlAlchemyAdapter(SqlAlchemyAdapter):
    dialect_names = ("postgresql",)

    def _is_autocommitting(self, connection: Any) -> bool:
        pooled_connection = connection.connection
        is_autocommit_mode = pooled_connection.dbapi_connection.autocommit
        return is_autocommit_mode and not _is_in_postgres_transaction(pooled_connection.driver_connection)


SUPPORTED_LIBRARIES = [
    Library("psycopg", ("Connection", "AsyncConnection"), _PsycopgAdapter),
    Library("asyncpg", ("Connection",), _AsyncpgAdapter),
    *list_sqlalchemy_libraries(_PostgresSqlAlchemyAdapter),
]
