"""Adapters for an sqlite3 connection, or an SQLAlchemy session on SQLite, that a caller passes as `tx`."""

from typing import Any

from stoker.store.transaction_adapters import (
    Library,
    SqlAlchemyAdapter,
    TransactionAdapter,
    create_autocommit_error,
    list_sqlalchemy_libraries,
)
from stoker.store.url import DatabaseUrl


def _is_sqlite_autocommitting(driver: Any) -> bool:
    is_autocommit_mode = getattr(driver, "autocommit", None) is True or driver.isolation_level is None
    return is_autocommit_mode and not driver.in_transaction


class _SqliteAdapter(TransactionAdapter):
    def __init__(self, tx: Any, url: DatabaseUrl) -> None:
        super().__init__(tx, url)
        if _is_sqlite_autocommitting(tx):
            raise create_autocommit_error()

    def execute(self, sql: str, payload: str | None = None) -> list[Any]:
        cursor = self._tx.cursor()
        cursor.row_factory = None
        return [row[0] for row in cursor.execute(sql, {"payload": payload})]


class _SqliteSqlAlchemyAdapter(SqlAlchemyAdapter):
    dialect_names = ("sqlite",)

    def _is_autocommitting(self, connection: Any) -> bool:
        return _is_sqlite_autocommitting(connection.connection.driver_connection)


SUPPORTED_LIBRARIES = [
    Library("sqlite3", ("Connection",), _SqliteAdapter),
    *list_sqlalchemy_libraries(_SqliteSqlAlchemyAdapter),
]
