"""PostgreSQL's clauses. A list is sent as one JSON parameter, which is faster to encode than an array."""

from collections.abc import Collection, Mapping
from string.templatelib import Template
from typing import cast

from stoker.store.sql.dialect import Dialect, qualify, to_json
from stoker.store.sql.index_scans import READY_INDEX, PartialIndex
from stoker.store.sql.templates import ColumnType, Rows, join, trusted

_TYPE_NAMES: Mapping[ColumnType, str] = {int: "bigint", float: "double precision", str: "text", bool: "boolean"}


class PostgresDialect(Dialect):
    table_prefix = "stoker."
    now_expression = "stoker.now()"
    type_names = _TYPE_NAMES

    def translate_text(self, text: str) -> str:
        return text.replace("%", "%%")

    def format_parameter(self, name: str, value: object) -> str:
        return f"%({name})s"

    def in_ids(self, column: str, ids: Collection[int]) -> Template:
        return t"{trusted(column)} = ANY (CAST(translate({to_json(list(ids))}, '[]', '{{}}') AS bigint[]))"

    def in_texts(self, column: str, texts: Collection[str]) -> Template:
        return (
            t"{trusted(column)} = ANY (ARRAY(SELECT jsonb_array_elements_text(CAST({to_json(list(texts))} AS jsonb))))"
        )

    def rows(self, rows: Rows) -> Template:
        columns = (
            trusted(f"CAST(value->>{index} AS {_TYPE_NAMES[column_type]}) AS {name}")
            for index, (name, column_type) in enumerate(rows.columns.items())
        )
        source = t"jsonb_array_elements(CAST({to_json(rows.values)} AS jsonb))"
        return t"(SELECT {join(', ', columns)} FROM {source}) AS {trusted(rows.alias)}"

    def join_rows(self, rows: Rows, table: str, alias: str, key: Mapping[str, str]) -> Template:
        return t"{self.rows(rows)} JOIN {qualify(table)} {trusted(alias)} ON {self.match_key(rows, alias, key)}"

    def match_key(self, rows: Rows, target: str, key: Mapping[str, str]) -> Template:
        condition = super().match_key(rows, target, key)
        column, source = next(iter(key.items()))
        if rows.columns[source] is not int:
            return condition
        # This reads only the listed rows, for a hash join to match. A nested loop could take the table, which often
        # looks empty to the planner, as its outer side.
        index = list(rows.columns).index(source)
        ids = [cast("int", row[index]) for row in rows.values]
        return t"{condition} AND {self.in_ids(f'{target}.{column}', ids)}"

    def aggregate_as_json(self, columns: Template) -> Template:
        return t"CAST(json_agg(json_build_array({columns})) AS text)"

    def find_text(self, text: Template, part: str | Template) -> Template:
        return t"strpos({text}, {part})"

    def adapt_index(self, index: PartialIndex) -> PartialIndex:
        if index.name == READY_INDEX.name:
            return index._replace(order=("queue", "route", "-priority", "position"))
        return index


DIALECT = PostgresDialect()
