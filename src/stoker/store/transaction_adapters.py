"""Adapters for the session or connection that a caller passes as `tx`.

Stoker runs statements through `tx`, and never commits it. Each backend has the adapters for its drivers. They import
no database library: the library that `tx` comes from is in `sys.modules` already.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from stoker.errors import TransactionError
from stoker.store.backends import BACKENDS, load_backend_module
from stoker.store.url import DatabaseUrl


class TransactionAdapter:
    """Runs statements that have at most one parameter, `:payload`, and returns the first column of their rows."""

    is_async = False

    def __init__(self, tx: Any, url: DatabaseUrl) -> None:
        self._tx = tx
        self._url = url

    def execute(self, sql: str, payload: str | None = None) -> list[Any]:
        raise self._create_sync_call_error()

    async def aexecute(self, sql: str, payload: str) -> list[Any]:
        return await self.run_sync(lambda: self.execute(sql, payload))

    async def run_sync[T](self, function: Callable[[], T]) -> T:
        """Call `function`, which may call `execute`. It runs on this thread, to which a sync `tx` may be bound."""
        return function()

    def _create_sync_call_error(self) -> TransactionError:
        return TransactionError(
            f"tx is an async {type(self._tx).__name__}, but the call is synchronous. "
            "Use the async variant, such as `aenqueue`."
        )


class Library(NamedTuple):
    """The classes of one module that `adapter_class` accepts as `tx`."""

    module_name: str
    class_names: tuple[str, ...]
    adapter_class: type[TransactionAdapter]


def adapt_transaction(tx: object, url: DatabaseUrl) -> TransactionAdapter:
    """Return the adapter for `tx`.

    Raises:
        TransactionError: `tx` has an unsupported type, has another dialect than `url`, or is in autocommit mode. For
            SQLAlchemy, the first statement makes the last two checks.
    """
    if library := _find_library(tx, url.dialect):
        return library.adapter_class(tx, url)
    if any(_find_library(tx, dialect) for dialect in BACKENDS):
        raise create_wrong_database_error(url)
    driver_names = [
        library.module_name.partition(".")[0]
        for library in _get_libraries(url.dialect)
        if not issubclass(library.adapter_class, SqlAlchemyAdapter)
    ]
    raise TransactionError(
        f"tx cannot be a {type(tx).__module__}.{type(tx).__name__}. Pass an SQLAlchemy Session or Connection "
        f"(sync or async), or a connection of {' or '.join(driver_names)}."
    )


def create_wrong_database_error(url: DatabaseUrl) -> TransactionError:
    return TransactionError(
        f"tx is connected to another database than Stoker's ({url}), so the two cannot commit together. "
        "Give Stoker the URL of that database, or omit tx."
    )


def create_autocommit_error() -> TransactionError:
    return TransactionError(
        "tx is in autocommit mode and outside a transaction, so each statement would commit separately. "
        "Begin a transaction first, or omit tx."
    )


def _get_libraries(dialect: str) -> list[Library]:
    libraries: list[Library] = load_backend_module(dialect, "transaction_adapters").SUPPORTED_LIBRARIES
    return libraries


def _find_library(tx: object, dialect: str) -> Library | None:
    for library in _get_libraries(dialect):
        module = sys.modules.get(library.module_name)
        if module and isinstance(tx, tuple(getattr(module, name) for name in library.class_names)):
            return library
    return None


class SqlAlchemyAdapter(TransactionAdapter):
    """Runs statements through SQLAlchemy, as some of its drivers begin a transaction only on its first statement."""

    dialect_names: tuple[str, ...]  # SQLAlchemy's names for the backend's database.

    def __init__(self, tx: Any, url: DatabaseUrl) -> None:
        super().__init__(tx() if callable(tx) else tx, url)  # Calling a scoped session returns the current session.
        self.is_async = hasattr(self._tx, "run_sync")
        self._sync_tx = None if self.is_async else self._tx  # For an async `tx`, `run_sync` sets it.
        self._connection: Any = None

    def execute(self, sql: str, payload: str | None = None) -> list[Any]:
        connection = self._get_connection()
        statement = sys.modules["sqlalchemy"].text(sql)
        result = connection.execute(statement, {} if payload is None else {"payload": payload})
        return list(result.scalars()) if result.returns_rows else []

    async def run_sync[T](self, function: Callable[[], T]) -> T:
        if not self.is_async:
            return function()

        def call_with_sync_tx(sync_tx: Any) -> T:
            self._sync_tx = sync_tx
            return function()

        result: T = await self._tx.run_sync(call_with_sync_tx)
        return result

    def _get_connection(self) -> Any:
        if self._sync_tx is None:
            raise self._create_sync_call_error()
        if self._connection is None:
            self._connection = self._join_transaction()
        return self._connection

    def _join_transaction(self) -> Any:
        """Return the SQLAlchemy `Connection` of `tx`, after checking its dialect and that it does not autocommit."""
        connection: Any = self._sync_tx
        if hasattr(connection, "get_bind"):  # A session.
            try:
                connection = connection.connection()
            except sys.modules["sqlalchemy.exc"].UnboundExecutionError:
                raise TransactionError(
                    'tx is a session with no single bind. Pass session.connection({"mapper": SomeModel}) instead.'
                ) from None
        if connection.dialect.name not in self.dialect_names:
            raise create_wrong_database_error(self._url)
        was_in_transaction = connection.in_transaction()
        if not was_in_transaction:
            connection.begin()  # As the first statement would. An event hook may turn this into a real BEGIN.
        if self._is_autocommitting(connection):
            if not was_in_transaction:
                connection.rollback()
            raise create_autocommit_error()
        return connection

    def _is_autocommitting(self, connection: Any) -> bool:
        """Return whether a statement on the SQLAlchemy `connection` would commit at once."""
        raise NotImplementedError


def list_sqlalchemy_libraries(adapter_class: type[SqlAlchemyAdapter]) -> list[Library]:
    return [
        Library("sqlalchemy.orm", ("Session", "scoped_session"), adapter_class),
        Library("sqlalchemy.ext.asyncio", ("AsyncSession", "AsyncConnection", "async_scoped_session"), adapter_class),
        Library("sqlalchemy", ("Connection",), adapter_class),
    ]
