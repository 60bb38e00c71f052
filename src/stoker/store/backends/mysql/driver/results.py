"""The result of a statement, in the same form for Stoker's connections and for a caller's."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple


class StatementResult(NamedTuple):
    rows: list[tuple[Any, ...]]  # Binary values are decoded as UTF-8, and a DECIMAL is an int or a float.
    row_count: int  # The rows matched or returned. Without CLIENT_FOUND_ROWS, a caller's UPDATE counts changed rows.
    last_insert_id: int  # The first id that the statement generated, or 0.


def convert_rows(rows: Iterable[Iterable[Any]]) -> list[tuple[Any, ...]]:
    """Convert the rows of a DB-API cursor to the types of `StatementResult.rows`."""
    return [tuple(map(_convert_value, row)) for row in rows]


def _convert_value(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return value.decode()
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return value
