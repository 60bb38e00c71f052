"""A MySQL database that consecutive tests share, because emptying Stoker's tables is quicker than creating them."""

from contextlib import closing

from stoker import Stoker
from support.databases import open_connection

_SCHEMA_QUERIES = [
    """SELECT table_name, column_name, column_type FROM information_schema.columns
    WHERE table_schema = database() ORDER BY 1, 2""",
    """SELECT table_name, index_name, column_name FROM information_schema.statistics
    WHERE table_schema = database() ORDER BY 1, 2, 3""",
    "SELECT table_name, create_options FROM information_schema.tables WHERE table_schema = database() ORDER BY 1",
    "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = database() ORDER BY 1",
]
_TABLES_QUERY = """SELECT table_name, max(extra = 'auto_increment')
    FROM information_schema.columns WHERE table_schema = database() AND table_name IN (
        SELECT table_name FROM information_schema.tables WHERE table_schema = database() AND table_type = 'BASE TABLE'
    ) GROUP BY table_name"""


class ReusedDatabase:
    """Provides a database on `server` in the state that the migrations leave, and replaces it if a test alters it."""

    def __init__(self, server):
        self._server = server
        self._url = None
        self._initial_schema = None
        self._tables = []
        self._initial_rows = {}

    def acquire(self):
        """Return the database's URL."""
        if self._url is None:
            url = self._server.create_database()
            with closing(Stoker(url)) as app:
                app.jobs.counts()  # Creates the schema.
            with open_connection(url, autocommit=True) as connection:
                self._initial_schema = _read_schema(connection)
                self._tables = connection.execute(_TABLES_QUERY).fetchall()
                self._initial_rows = {table: _read_rows(connection, table) for table, _ in self._tables}
            self._url = url
        return self._url

    def release(self):
        """Undo the changes since `acquire`."""
        self._server.kill_connections(self._url)
        with open_connection(self._url, autocommit=True) as connection:
            if _read_schema(connection) == self._initial_schema:
                self._restore_rows(connection)
                return
        self.close()

    def close(self):
        if self._url is not None:
            self._server.drop_database(self._url)
            self._url = None

    def _restore_rows(self, connection):
        for table, has_generated_ids in self._tables:
            initial_rows = self._initial_rows[table]
            if not has_generated_ids and _read_rows(connection, table, limit=len(initial_rows) + 1) == initial_rows:
                continue
            connection.execute(f"TRUNCATE TABLE {table}")  # Unlike DELETE, this resets ids and statistics.
            for row in initial_rows:
                connection.execute(f"INSERT INTO {table} VALUES %s", [row])


def _read_schema(connection):
    return [connection.execute(query).fetchall() for query in _SCHEMA_QUERIES]


def _read_rows(connection, table, limit=10**6):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {table} LIMIT {limit}")
        return list(cursor.fetchall())
