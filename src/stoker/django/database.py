"""Adapts an entry of Django's `DATABASES` to the `FrameworkDatabase` protocol."""

import os
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from stoker.store.url import DatabaseUrl, parse_url

# Django or psycopg consumes these `OPTIONS`, so they are not passed on to libpq.
_NON_LIBPQ_OPTIONS = {
    "assume_role",
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}
# These `OPTIONS` of the MySQL engine override the setting of the same meaning.
_MYSQL_SETTINGS_BY_OPTION = {
    "database": "NAME",
    "db": "NAME",
    "host": "HOST",
    "passwd": "PASSWORD",
    "password": "PASSWORD",
    "port": "PORT",
    "user": "USER",
}


class _CachedUrl(NamedTuple):
    database_name: object
    url: DatabaseUrl


class DjangoDatabase:
    def __init__(self, alias: str) -> None:
        if alias not in connections.settings:
            raise ImproperlyConfigured(f'Stoker is to use the database "{alias}", which is not in DATABASES.')
        self.alias = alias
        self._cached_url: _CachedUrl | None = None

    def configure_transaction_mode(self) -> None:
        """Default to IMMEDIATE on SQLite. A deferred transaction that has read fails if a worker writes before it."""
        if connections[self.alias].vendor == "sqlite":
            connections.settings[self.alias]["OPTIONS"].setdefault("transaction_mode", "IMMEDIATE")

    def build_url(self) -> str:
        connection = connections[self.alias]
        if connection.vendor == "sqlite":
            return _build_sqlite_url(connection)
        if connection.vendor == "postgresql":
            return _build_postgres_url(connection.settings_dict)
        if connection.vendor == "mysql":
            return _build_mysql_url(connection.settings_dict)
        raise ImproperlyConfigured(
            f'Stoker needs SQLite, PostgreSQL, MySQL or MariaDB, and the database "{self.alias}" is '
            f'{connection.display_name}. Add one to DATABASES, and name it in the backend\'s OPTIONS as "database".'
        )

    def get_url(self) -> DatabaseUrl:
        database_name = connections.settings[self.alias]["NAME"]  # The test runner changes this setting.
        if self._cached_url is None or self._cached_url.database_name != database_name:
            self._cached_url = _CachedUrl(database_name, parse_url(self.build_url()))
        return self._cached_url.url

    def get_open_transaction(self) -> Any:
        connection = connections[self.alias]
        if connection.connection is None or (connection.autocommit and not connection.in_atomic_block):
            return None
        connection.validate_no_broken_transaction()
        return None if _is_in_memory(connection) else connection.connection


def _build_sqlite_url(connection: Any) -> str:
    if _is_in_memory(connection):
        # No other connection can reach an in-memory database, so the jobs are stored in a temporary file.
        name = str(Path(_get_temporary_directory().name, f"{os.getpid()}.db"))
    else:
        name = str(connection.settings_dict["NAME"])
    path, _, _ = name.removeprefix("file:").partition("?")
    return f"sqlite:///{quote(path)}"


def _build_postgres_url(database_settings: dict[str, Any]) -> str:
    def quote_setting(key: str) -> str:
        return quote(str(database_settings[key] or ""), safe=",")  # Commas separate several hosts or ports.

    options = database_settings["OPTIONS"]
    query = {name: value for name, value in options.items() if name not in _NON_LIBPQ_OPTIONS}
    if role := options.get("assume_role"):
        query["options"] = f"{query.get('options', '')} -c role={role}".strip()
    if database_settings["PASSWORD"]:
        query["password"] = database_settings["PASSWORD"]
    authority = quote_setting("HOST")
    if user := quote_setting("USER"):
        authority = f"{user}@{authority}"
    if port := quote_setting("PORT"):
        authority = f"{authority}:{port}"
    return f"postgresql://{authority}/{quote_setting('NAME')}?{urlencode(query, quote_via=quote)}"


def _build_mysql_url(database_settings: dict[str, Any]) -> str:
    settings = {name: str(database_settings[name] or "") for name in _MYSQL_SETTINGS_BY_OPTION.values()}
    query: dict[str, object] = {}
    for name, value in database_settings["OPTIONS"].items():
        if value is None:
            continue
        if name in _MYSQL_SETTINGS_BY_OPTION:
            settings[_MYSQL_SETTINGS_BY_OPTION[name]] = str(value)
        elif name == "ssl":
            query |= _convert_mysql_ssl_option(value)
        else:
            query[name] = value
    if settings["PASSWORD"]:
        query["password"] = settings["PASSWORD"]

    host = settings["HOST"]
    if host.startswith("/"):
        query.setdefault("unix_socket", host)
        host = ""
    elif host == "localhost" and not settings["PORT"]:
        host = ""  # To mysqlclient, this name means the default Unix socket.
    authority = f"[{host}]" if ":" in host else quote(host, safe="")
    if settings["USER"]:
        authority = f"{quote(settings['USER'], safe='')}@{authority}"
    if settings["PORT"]:
        authority = f"{authority}:{settings['PORT']}"
    return f"mysql://{authority}/{quote(settings['NAME'], safe='')}?{urlencode(query, quote_via=quote)}"


def _convert_mysql_ssl_option(ssl_option: object) -> dict[str, object]:
    if isinstance(ssl_option, bool):
        return {"ssl": ssl_option}
    if not isinstance(ssl_option, dict):
        raise ImproperlyConfigured(
            f'Stoker cannot use a {type(ssl_option).__name__} as OPTIONS["ssl"]. Use a dictionary of file paths.'
        )
    query: dict[str, object] = {f"ssl_{name}": value for name, value in ssl_option.items() if value is not None}
    if query:
        query["ssl"] = True
    return query


def _is_in_memory(connection: Any) -> bool:
    """Return whether this is an in-memory SQLite database, as Django's test runner creates."""
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="stoker-django-")
