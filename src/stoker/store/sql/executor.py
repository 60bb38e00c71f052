"""The interfaces through which shared code runs SQL. Each operation has a default that a backend may override."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from string.templatelib import Template
from typing import Any

import msgspec

from stoker.store.models import JobInsertParams
from stoker.store.sql.dialect import Dialect
from stoker.store.sql.templates import TRUE, Rows, join_names, trusted

# Receives an expression for each column of the keys, by name, and returns the query for one key.
type PerKeyQuery = Callable[[Mapping[str, Template]], Template]


class Reader(ABC):
    """A connection, snapshot or transaction on which queries can run."""

    dialect: Dialect

    @abstractmethod
    def query(self, sql: Template, /) -> list[Any]:
        """Run a SELECT, and return its rows as tuples. A boolean may be returned as 0 or 1."""

    def query_per_key(self, keys: Rows, columns: Sequence[str], build_query: PerKeyQuery) -> list[list[list[Any]]]:
        """Run one bounded query for each of `keys` in one round trip, and return the rows of each, in order.

        The query may compare against its key in any way, and have ORDER BY and LIMIT. Its select list must be exactly
        `columns`, each an integer or a boolean.
        """
        if not keys.values:
            return []
        query = build_query({name: trusted(f"{keys.alias}.{name}") for name in keys.columns})
        aggregate = self.dialect.aggregate_as_json(join_names(columns))
        rows = self.query(t"SELECT (SELECT {aggregate} FROM ({query}) AS key_rows) FROM {self.dialect.rows(keys)}")
        return [msgspec.json.decode(rows_json or "[]") for (rows_json,) in rows]


class Writer(Reader):
    """Writes through methods, since databases differ most in their syntax for writes and in the rows that those lock.

    A value or an assignment is a parameter, or a template with an expression. Two rules keep a write portable:

    - No assignment reads a column that an earlier assignment of the same call sets.
    - No condition or assignment has a subquery on the table that is written. Select the ids first.
    """

    @abstractmethod
    def execute(self, sql: Template, /) -> int:
        """Run an `INSERT ... SELECT`, and return the number of rows that it wrote."""

    def insert(self, table: str, values: Mapping[str, object] = {}, *, rows: Rows | None = None) -> None:
        """Insert one row with `values`, or insert each of `rows` with `values` in the remaining columns."""
        if rows is None or rows.values:
            self.execute(self.dialect.build_insert(table, values, rows))

    def upsert(
        self,
        table: str,
        values: Mapping[str, object] = {},
        *,
        rows: Rows | None = None,
        key: Sequence[str],
        assignments: Mapping[str, object] = {},
        where: Template | None = None,
    ) -> None:
        """Like `insert`, but apply `assignments` to a row that already has the same `key` and meets `where`.

        Expressions name a new value as `excluded.column` and a stored one as `stoker.table.column`. Only the last
        assignment may set a column that `where` reads.
        """
        if rows is None or rows.values:
            self.execute(self.dialect.build_upsert(table, values, rows, key, assignments, where))

    def update(
        self,
        table: str,
        assignments: Mapping[str, object],
        *,
        ids: Collection[int] | None = None,
        where: Template = TRUE,
    ) -> int:
        """Update the rows that meet `where` and, if `ids` is given, have one of those ids. Returns their count."""
        if ids is not None and not ids:
            return 0
        return self.execute(self.dialect.build_update(table, assignments, self._build_condition(ids, where)))

    def update_from_rows(
        self,
        table: str,
        assignments: Mapping[str, object],
        *,
        rows: Rows,
        key: Mapping[str, str],
        where: Template = TRUE,
    ) -> None:
        """Update each row that matches one of `rows` by `key`, as in `Dialect.join_rows`, and meets `where`.

        Expressions name a stored value as `target.column`, and a value of `rows` with its alias.
        """
        if rows.values:
            self.execute(self.dialect.build_update_from_rows(table, assignments, rows, key, where))

    def delete(self, table: str, *, ids: Collection[int] | None = None, where: Template = TRUE) -> int:
        """Delete the rows that meet `where` and, if `ids` is given, have one of those ids. Returns their count."""
        if ids is not None and not ids:
            return 0
        return self.execute(self.dialect.build_delete(table, self._build_condition(ids, where)))

    def _build_condition(self, ids: Collection[int] | None, where: Template) -> Template:
        return where if ids is None else t"{self.dialect.in_ids('id', ids)} AND ({where})"


class Transaction(Writer):
    """An open write transaction."""

    def insert_returning_id(self, table: str, values: Mapping[str, object]) -> int:
        """Insert one row, and return the id that the database generated for it."""
        ((row_id,),) = self.query(t"{self.dialect.build_insert(table, values, None)} RETURNING id")
        return int(row_id)

    def insert_returning_ids(self, table: str, rows: Rows) -> list[int]:
        """Insert `rows`, and return the ids that the database generated for them, in order."""
        id_rows = self.query(t"{self.dialect.build_insert(table, {}, rows)} RETURNING id")
        return sorted(row_id for (row_id,) in id_rows)

    def update_returning(
        self, table: str, assignments: Mapping[str, object], *, where: Template, columns: Sequence[str]
    ) -> list[Any]:
        """Like `update`, but return `columns` of each row, none of which may be assigned."""
        return self.query(t"{self.dialect.build_update(table, assignments, where)} RETURNING {join_names(columns)}")

    def delete_returning(self, table: str, *, where: Template, columns: Sequence[str]) -> list[Any]:
        """Like `delete`, but return `columns` of each row."""
        return self.query(t"{self.dialect.build_delete(table, where)} RETURNING {join_names(columns)}")

    @abstractmethod
    def insert_jobs(self, params: Sequence[JobInsertParams]) -> list[int]:
        """Insert the jobs, and return their ids in order. For jobs with a unique key, see `decode_insert_results`."""

    def mark_dependencies_satisfied(self, dependencies: list[tuple[int, int]]) -> None:
        """Mark each (parent id, child id) dependency as satisfied, with one index lookup for each."""
        self.update_from_rows(
            "job_dependencies",
            {"is_satisfied": True},
            rows=Rows("dependency", {"parent_id": int, "child_id": int}, dependencies),
            key={"parent_id": "parent_id", "child_id": "child_id"},
        )

    def unblock_jobs(self, ids: list[int]) -> None:
        """Make these locked jobs ready, behind the jobs that are ready already."""
        self.update("jobs", {"state": "ready", "waiting_semaphore": None, "unblocked_at": t"stoker.now()"}, ids=ids)

    def notify_workers(self) -> None:
        """Wake the workers when this transaction commits. Without server notifications, they poll for changes."""


def read_database_time(reader: Reader) -> float:
    return float(reader.query(t"SELECT stoker.now()")[0][0])
