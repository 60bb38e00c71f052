"""SQLite's clauses. A list is sent as one JSON parameter, as the number of parameters is limited."""

from collections.abc import Collection, Mapping
from string.templatelib import Template

from stoker.store.sql.dialect import Dialect, qualify, to_json
from stoker.store.sql.templates import ColumnType, Rows, join, trusted

_TYPE_NAMES: Mapping[ColumnType, str] = {int: "integer", float: "real", str: "text", bool: "integer"}


class SqliteDialect(Dialect):
    table_prefix = "stoker_"
    now_expression = "stoker_now()"
    type_names = _TYPE_NAMES

    def format_parameter(self, name: str, value: object) -> str:
        return f":{name}"

    def in_ids(self, column: str, ids: Collection[int]) -> Template:
        return t"{trusted(column)} IN (SELECT value FROM json_each({to_json(list(ids))}))"

    def in_texts(self, column: str, texts: Collection[str]) -> Template:
        return t"{trusted(column)} IN (SELECT value FROM json_each({to_json(list(texts))}))"

    def rows(self, rows: Rows) -> Template:
        columns = (trusted(f"value->>{index} AS {name}") for index, name in enumerate(rows.columns))
        return t"(SELECT {join(', ', columns)} FROM json_each({to_json(rows.values)})) AS {trusted(rows.alias)}"

    def join_rows(self, rows: Rows, table: str, alias: str, key: Mapping[str, str]) -> Template:
        # CROSS JOIN keeps `rows` as the outer loop.
        return t"{self.rows(rows)} CROSS JOIN {qualify(table)} {trusted(alias)} ON {self.match_key(rows, alias, key)}"

    def aggregate_as_json(self, columns: Template) -> Template:
        return t"json_group_array(json_array({columns}))"

    def greatest(self, first: Template, second: Template) -> Template:
        return t"max({first}, {second})"

    def for_update(self, *, skip_locked: bool = False, of: str | None = None) -> Template:
        return t""  # A write transaction locks the whole database.


DIALECT = SqliteDialect()
