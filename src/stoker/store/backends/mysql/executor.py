"""Runs shared SQL on a MySQL connection, which is Stoker's own or an application's.

InnoDB locks every row that a write scans, including the row after a range, and an application's open transaction
may hold that row. So a write first reads the primary keys of its rows, which takes no lock, and then names only those.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import batched
from string.templatelib import Interpolation, Template
from typing import Any

from stoker.store.backends.mysql.dialect import MysqlDialect, format_literal
from stoker.store.backends.mysql.driver.results import StatementResult
from stoker.store.hot_path import inserts
from stoker.store.models import JobInsertParams
from stoker.store.sql.dialect import build_assignments, qualify
from stoker.store.sql.executor import PerKeyQuery, Reader, Transaction, Writer
from stoker.store.sql.templates import TRUE, Rows, join, join_names

type RunStatement = Callable[[str], StatementResult]

# Stoker requires a packet limit of 16 MiB, and one job or outcome takes under a quarter of that.
_MAX_STATEMENT_BYTES = 8 * 2**20
_MAX_KEYS_PER_UNION = 200
_PRIMARY_KEYS: Mapping[str, tuple[str, ...]] = {
    "activity": ("minute",),
    "alerts": ("app", "kind", "subject"),
    "app_revisions": ("app", "revision"),
    "batch_counts": ("batch", "state"),
    "catalog": ("name", "app"),
    "completing_runs": ("job_id", "fencing_token"),
    "job_dependencies": ("parent_id", "child_id"),
    "key_windows": ("name", "unique_key", "app"),
    "paused_queues": ("name",),
    "programs": ("app",),
    "runs": ("job_id", "claim_number"),
}


class MysqlReader(Reader):
    def __init__(self, run_statement: RunStatement, dialect: MysqlDialect) -> None:
        self._run_statement = run_statement
        self.dialect = dialect

    def query(self, sql: Template, /) -> list[Any]:
        return [row for result in self._run_in_parts(sql) for row in result.rows]

    def query_per_key(self, keys: Rows, columns: Sequence[str], build_query: PerKeyQuery) -> list[list[list[Any]]]:
        """Write each key as literals, since a derived table cannot refer to an outer column."""
        rows_by_key: list[list[list[Any]]] = [[] for _ in keys.values]
        for batch in batched(enumerate(keys.values), _MAX_KEYS_PER_UNION, strict=False):
            branches = []
            for key_index, key in batch:
                query = build_query({name: t"{value}" for name, value in zip(keys.columns, key, strict=True)})
                branches.append(t"SELECT {key_index:d}, {join_names(columns)} FROM ({query}) AS key_rows")
            for key_index, *row in self.query(join(" UNION ALL ", branches)):
                rows_by_key[key_index].append(row)
        return rows_by_key

    def _run_in_parts(self, sql: Template) -> Iterator[StatementResult]:
        """Run `sql`. If it is too large for a packet, run it for each half of its `Rows` instead."""
        text = self.dialect.render(sql).text
        rows = _find_rows(sql) if len(text) > _MAX_STATEMENT_BYTES else None
        if rows is None or len(rows.values) < 2:
            yield self._run_statement(text)
            return
        middle = len(rows.values) // 2
        for values in (rows.values[:middle], rows.values[middle:]):
            yield from self._run_in_parts(_replace_rows(sql, rows._replace(values=values)))


class MysqlWriter(MysqlReader, Writer):
    def execute(self, sql: Template, /) -> int:
        return sum(result.row_count for result in self._run_in_parts(sql))

    def update(
        self,
        table: str,
        assignments: Mapping[str, object],
        *,
        ids: Collection[int] | None = None,
        where: Template = TRUE,
    ) -> int:
        if ids is not None:
            return super().update(table, assignments, ids=ids, where=where)
        return self._update_by_keys(table, self._find_keys(table, where), assignments, where)

    def delete(self, table: str, *, ids: Collection[int] | None = None, where: Template = TRUE) -> int:
        key_rows = self._find_keys(table, where) if ids is None else [(row_id,) for row_id in sorted(ids)]
        return self._delete_by_keys(table, key_rows, where)

    def _find_keys(self, table: str, where: Template) -> list[Any]:
        """Return the primary keys of the rows that now meet `where`, with no lock."""
        return sorted(self.query(t"SELECT {join_names(_get_primary_key(table))} FROM {qualify(table)} WHERE {where}"))

    def _update_by_keys(
        self, table: str, key_rows: list[Any], assignments: Mapping[str, object], where: Template = TRUE
    ) -> int:
        if not key_rows:
            return 0
        source = self._join_keys(table, key_rows)
        return self.execute(t"UPDATE {source} SET {build_assignments(assignments)} WHERE {where}")

    def _delete_by_keys(self, table: str, key_rows: list[Any], where: Template = TRUE) -> int:
        if not key_rows:
            return 0
        return self.execute(t"DELETE {qualify(table)} FROM {self._join_keys(table, key_rows)} WHERE {where}")

    def _join_keys(self, table: str, key_rows: list[Any]) -> Template:
        """Return a FROM clause that reads exactly these rows. For a list, MariaDB may scan despite an index hint."""
        key = {column: f"key_{column}" for column in _get_primary_key(table)}
        rows = Rows("listed", dict(zip(key.values(), map(type, key_rows[0]), strict=True)), key_rows)
        return self.dialect.join_rows(rows, table, f"stoker.{table}", key)


class MysqlTransaction(MysqlWriter, Transaction):
    def __init__(self, run_statement: RunStatement, dialect: MysqlDialect, id_increment: int) -> None:
        """`id_increment` is the session's `auto_increment_increment`."""
        super().__init__(run_statement, dialect)
        self._id_increment = id_increment

    def insert_returning_id(self, table: str, values: Mapping[str, object]) -> int:
        statement = self.dialect.render(self.dialect.build_insert(table, values, None))
        return self._run_statement(statement.text).last_insert_id

    def insert_returning_ids(self, table: str, rows: Rows) -> list[int]:
        # InnoDB reserves the ids of an INSERT with a VALUES list at once, so they follow the first.
        prefix = self.dialect.render(t"INSERT INTO {qualify(table)} ({join_names(rows.columns)}) VALUES ").text
        ids: list[int] = []
        for tuples in _split_by_length([f"({','.join(map(format_literal, row))})" for row in rows.values]):
            first_id = self._run_statement(prefix + ",".join(tuples)).last_insert_id
            ids += range(first_id, first_id + len(tuples) * self._id_increment, self._id_increment)
        return ids

    def update_returning(
        self, table: str, assignments: Mapping[str, object], *, where: Template, columns: Sequence[str]
    ) -> list[Any]:
        rows, key_rows = self._lock_rows(table, where, columns)
        self._update_by_keys(table, key_rows, assignments)
        return rows

    def delete_returning(self, table: str, *, where: Template, columns: Sequence[str]) -> list[Any]:
        rows, key_rows = self._lock_rows(table, where, columns)
        self._delete_by_keys(table, key_rows)
        return rows

    def insert_jobs(self, params: Sequence[JobInsertParams]) -> list[int]:
        return inserts.insert_jobs(self, params)

    def _lock_rows(self, table: str, where: Template, columns: Sequence[str]) -> tuple[list[Any], list[Any]]:
        """Lock the rows that meet `where`. Returns their `columns`, and their primary keys."""
        key = _get_primary_key(table)
        key_rows = self._find_keys(table, where)
        if not key_rows:
            return [], []
        source = self._join_keys(table, key_rows)
        lock = self.dialect.for_update(of=f"stoker.{table}")
        rows = self.query(t"SELECT {join_names([*key, *columns])} FROM {source} WHERE {where} {lock}")
        return [row[len(key) :] for row in rows], [row[: len(key)] for row in rows]


def _get_primary_key(table: str) -> tuple[str, ...]:
    return _PRIMARY_KEYS.get(table, ("id",))


def _split_by_length(texts: list[str]) -> Iterator[list[str]]:
    start = 0
    length = 0
    for index, text in enumerate(texts):
        if length and length + len(text) > _MAX_STATEMENT_BYTES:
            yield texts[start:index]
            start = index
            length = 0
        length += len(text) + 1
    if texts:
        yield texts[start:]


def _find_rows(sql: Template) -> Rows | None:
    for value in sql.values:
        rows = _find_rows(value) if isinstance(value, Template) else value
        if isinstance(rows, Rows):
            return rows
    return None


def _replace_rows(sql: Template, rows: Rows) -> Template:
    parts: list[str | Interpolation[object]] = []
    for part in sql:
        if isinstance(part, Interpolation) and isinstance(part.value, Template):
            parts.append(Interpolation(_replace_rows(part.value, rows)))
        elif isinstance(part, Interpolation) and isinstance(part.value, Rows) and part.value.alias == rows.alias:
            parts.append(Interpolation(rows))
        else:
            parts.append(part)
    return Template(*parts)
