"""The building blocks of shared SQL, which is written as template strings: `t"... WHERE name = {name}"`.

An interpolated value is always a parameter, unless it is itself a template, so users' text cannot become SQL. The
format `{count:d}` writes an integer as a literal, for a limit that the query planner has to see.
"""

from collections.abc import Iterable, Mapping, Sequence
from string.templatelib import Template
from typing import NamedTuple

type ColumnType = type[int] | type[float] | type[str] | type[bool]

NOW = t"stoker.now()"  # The database's clock, as a Unix timestamp.
TRUE = t"true"


class Rows(NamedTuple):
    """Python values as a table with named, typed columns. Any value may be None.

    Attributes:
        alias: The table's name in a statement.
        columns: The name and type of each column, in the order of the items in each row.
        values: The rows. They are sent as one JSON parameter.
    """

    alias: str
    columns: Mapping[str, ColumnType]
    values: Sequence[Sequence[object]]


def trusted(sql: str) -> Template:
    """Return SQL text that comes from Stoker's own source, such as a table or column name, as a template."""
    return Template(sql)


def join(separator: str, templates: Iterable[Template]) -> Template:
    parts: list[object] = []
    for template in templates:
        if parts:
            parts.append(separator)
        parts += ["", *template]
    return Template(*parts)  # type: ignore[arg-type]


def join_names(names: Iterable[str]) -> Template:
    return trusted(", ".join(names))
