"""Replaces the database's clock with one that the test sets."""

from stoker.store.backends.sqlite.backend import SqliteBackend
from stoker.store.store import Store
from support.databases import execute_sql, is_mysql, is_postgres


class DatabaseClock:
    """Stops the clock of `app`'s database at `now`, a Unix timestamp. Assign to `now` to move it."""

    def __init__(self, app, url, now):
        self._url = url
        self._now = now
        if not is_postgres(url):
            backend_class = _import_mysql_backend() if is_mysql(url) else SqliteBackend
            settings = app.context.store_provider.settings
            app.context.store_provider._store = Store(
                settings, lambda _: backend_class(settings.url, True, lambda: self._now)
            )
        app.jobs.counts()  # Creates the schema, which would otherwise overwrite `stoker.now()` later.
        self.now = now

    @property
    def now(self):
        return self._now

    @now.setter
    def now(self, timestamp):
        self._now = timestamp
        if is_postgres(self._url):
            execute_sql(
                self._url,
                f"CREATE OR REPLACE FUNCTION stoker.now() RETURNS float8 LANGUAGE sql STABLE RETURN {timestamp}",
            )


def _import_mysql_backend():
    from stoker.store.backends.mysql.backend import MysqlBackend

    return MysqlBackend
