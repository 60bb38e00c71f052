"""Builds the clauses that differ between databases. The defaults are the forms that most databases accept.

Everything else in a shared statement is standard SQL, with these conventions:

- A table is written `stoker.name`, and the clock `stoker.now()`. `render` replaces both.
- `||` concatenates, and `/` is used only on floats.
- A subquery may compare an outer column for equality. Anything more needs `Reader.query_per_key`.
- A derived table has an alias, and `IN` takes no subquery that has a `LIMIT`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from string.templatelib import Template
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from stoker.store.sql.templates import ColumnType, Rows, join, join_names, trusted

if TYPE_CHECKING:
    from stoker.store.sql.index_scans import PartialIndex

_MIN_SHARED_PARAMETER_LENGTH = 64


class Statement(NamedTuple):
    text: str
    parameters: dict[str, object]


class Dialect(ABC):
    table_prefix: str
    now_expression: str
    type_names: Mapping[ColumnType, str]
    # Whether a subquery uses an index for `column > outer_column`, which a recursive skip scan depends on.
    has_correlated_range_scans = True

    # Rendering

    def render(self, template: Template) -> Statement:
        parameters: dict[str, object] = {}
        return Statement(self._render_parts(template, parameters, {}), parameters)

    def _render_parts(self, template: Template, parameters: dict[str, object], names_by_text: dict[str, str]) -> str:
        parts = []
        for part in template:
            if isinstance(part, str):
                parts.append(self.translate_text(part))
            elif isinstance(value := part.value, Template):
                parts.append(self._render_parts(value, parameters, names_by_text))
            elif part.format_spec == "d":
                parts.append(f"{value:d}")
            else:
                name = f"p{len(parameters)}"
                if isinstance(value, str) and len(value) >= _MIN_SHARED_PARAMETER_LENGTH:
                    name = names_by_text.setdefault(value, name)  # A list that a statement uses twice is sent once.
                parameters[name] = value
                parts.append(self.format_parameter(name, value))
        return "".join(parts)

    def translate_text(self, text: str) -> str:
        return text.replace("stoker.now()", self.now_expression).replace("stoker.", self.table_prefix)

    @abstractmethod
    def format_parameter(self, name: str, value: object) -> str:
        """Return the text that stands for a parameter in a statement."""

    # Lists and rows

    @abstractmethod
    def in_ids(self, column: str, ids: Collection[int]) -> Template:
        """Return the condition that `column` is one of `ids`, which may be empty."""

    @abstractmethod
    def in_texts(self, column: str, texts: Collection[str]) -> Template:
        """Return the condition that `column` is one of `texts`, which may be empty."""

    @abstractmethod
    def rows(self, rows: Rows) -> Template:
        """Return `rows` as an item of a FROM clause."""

    @abstractmethod
    def join_rows(self, rows: Rows, table: str, alias: str, key: Mapping[str, str]) -> Template:
        """Return a FROM clause that reads only the rows of `table` that match `rows`.

        `key` maps each indexed column of `table` to the column of `rows` that it must equal.
        """

    def match_key(self, rows: Rows, target: str, key: Mapping[str, str]) -> Template:
        """Return the join condition of `join_rows`, for the table or alias `target`."""
        return trusted(" AND ".join(f"{target}.{column} = {rows.alias}.{source}" for column, source in key.items()))

    # Expressions

    def cast(self, expression: Template, column_type: ColumnType) -> Template:
        return t"CAST({expression} AS {trusted(self.type_names[column_type])})"

    def aggregate_as_json(self, columns: Template) -> Template:
        """Return the aggregate that the default `Reader.query_per_key` needs: a JSON array with an array per row."""
        raise NotImplementedError

    def greatest(self, first: Template, second: Template) -> Template:
        """Return the larger of two values, neither of which may be NULL."""
        return t"greatest({first}, {second})"

    def divide_integers(self, dividend: Template, divisor: int) -> Template:
        return t"({dividend}) / {divisor:d}"

    def find_text(self, text: Template, part: str | Template) -> Template:
        """Return the position of `part` in `text`, counted from 1, or 0 if it does not occur."""
        return t"instr({text}, {part})"

    def contains_ignoring_case(self, text: Template, part: str, max_length: int | None = None) -> Template:
        """Return the condition that `part` occurs in `text`, or in its first `max_length` characters."""
        if max_length is not None:
            text = t"substr({text}, 1, {max_length:d})"
        return t"{self.find_text(t'lower({text})', t'lower({part})')} > 0"

    # Locks and indexes

    def for_update(self, *, skip_locked: bool = False, of: str | None = None) -> Template:
        """Return the clause that locks the selected rows. After `join_rows`, `of` must be the table's alias."""
        return t"FOR UPDATE SKIP LOCKED" if skip_locked else t"FOR UPDATE"

    def use_index(self, name: str) -> Template:
        """Return a hint, to follow a table and its alias, for a database whose planner could choose another index."""
        return t""

    def adapt_index(self, index: PartialIndex) -> PartialIndex:
        """Return `index` with the predicate and order that select it in this database."""
        return index

    # Writes. `Writer` describes the arguments.

    def build_insert(self, table: str, values: Mapping[str, object], rows: Rows | None) -> Template:
        expressions = [t"{value}" for value in values.values()]
        if rows is None:
            return t"INSERT INTO {qualify(table)} ({join_names(values)}) VALUES ({join(', ', expressions)})"
        names = join_names([*rows.columns, *values])
        expressions[:0] = [trusted(f"{rows.alias}.{name}") for name in rows.columns]
        # SQLite needs the WHERE clause to parse an ON CONFLICT that follows.
        return (
            t"INSERT INTO {qualify(table)} ({names}) SELECT {join(', ', expressions)} FROM {self.rows(rows)} WHERE true"
        )

    def build_upsert(
        self,
        table: str,
        values: Mapping[str, object],
        rows: Rows | None,
        key: Sequence[str],
        assignments: Mapping[str, object],
        where: Template | None,
    ) -> Template:
        insert = t"{self.build_insert(table, values, rows)} ON CONFLICT ({join_names(key)})"
        if not assignments:
            return t"{insert} DO NOTHING"
        return t"{insert} DO UPDATE SET {build_assignments(assignments)} {build_where(where)}"

    def build_update(self, table: str, assignments: Mapping[str, object], where: Template) -> Template:
        return t"UPDATE {qualify(table)} SET {build_assignments(assignments)} WHERE {where}"

    def build_update_from_rows(
        self, table: str, assignments: Mapping[str, object], rows: Rows, key: Mapping[str, str], where: Template
    ) -> Template:
        return t"""UPDATE {qualify(table)} AS target SET {build_assignments(assignments)}
            FROM {self.rows(rows)} WHERE {self.match_key(rows, "target", key)} AND ({where})"""

    def build_delete(self, table: str, where: Template) -> Template:
        return t"DELETE FROM {qualify(table)} WHERE {where}"


def qualify(table: str) -> Template:
    return trusted(f"stoker.{table}")


def build_assignments(assignments: Mapping[str, object]) -> Template:
    return join(", ", (t"{trusted(column)} = {value}" for column, value in assignments.items()))


def build_where(condition: Template | None) -> Template:
    return t"" if condition is None else t"WHERE {condition}"


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
