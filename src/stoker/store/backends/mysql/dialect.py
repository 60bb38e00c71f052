"""MySQL's and MariaDB's clauses.

Every parameter is written into the statement as a literal, and text as hexadecimal. A statement then means the same on
an application's own connection, whatever its driver, character set and `sql_mode`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from string.templatelib import Template
from typing import NamedTuple

from stoker.store.sql import index_scans
from stoker.store.sql.dialect import Dialect, build_assignments, qualify, to_json
from stoker.store.sql.index_scans import PartialIndex
from stoker.store.sql.templates import ColumnType, Rows, join, join_names, trusted

# Unlike `unix_timestamp(now(6))`, this does not depend on the session's time zone.
_SERVER_CLOCK = "(timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) / 1e6)"
_CAST_TYPES: Mapping[ColumnType, str] = {int: "signed", float: "double", str: "binary", bool: "signed"}
_COLUMN_TYPES: Mapping[ColumnType, str] = {int: "bigint", float: "double", str: "longblob", bool: "tinyint"}


class _IndexSubstitute(NamedTuple):
    """The index that stands in for a partial index of the other databases."""

    name: str
    original_condition: str  # The part of the predicate that `condition` replaces.
    condition: str
    order: tuple[str, ...] | None = None


def _substitute_index(
    index: PartialIndex, name: str, condition: str | None = None, order: tuple[str, ...] | None = None
) -> tuple[str, _IndexSubstitute]:
    return index.name, _IndexSubstitute(name, index.predicate, condition or index.predicate, order)


_CLAIM_ORDER = index_scans.READY_INDEX.order
_INDEX_SUBSTITUTES = dict(
    [
        _substitute_index(index_scans.AWAITING_PERMIT_INDEX, "jobs_by_rare_status", "rare_status = 1"),
        _substitute_index(index_scans.HOLDING_PERMIT_INDEX, "jobs_by_rare_status", "rare_status = 2"),
        _substitute_index(index_scans.CANCELLING_INDEX, "jobs_by_rare_status", "rare_status = 3", ("queue", "route")),
        _substitute_index(index_scans.SCHEDULED_INDEX, "jobs_by_wait_status", "wait_status = 1"),
        _substitute_index(index_scans.ONCE_LOST_INDEX, "jobs_by_wait_status", "wait_status = 2", ("run_at",)),
        _substitute_index(index_scans.REJECTED_INDEX, "jobs_rejected", "is_rejected = 1"),
        _substitute_index(index_scans.INDEXES_BY_STATE["blocked"][0], "jobs_claimable", order=_CLAIM_ORDER),
        _substitute_index(index_scans.INDEXES_BY_STATE["running"][0], "jobs_claimable", order=_CLAIM_ORDER),
    ]
)

# The index for a join by a table's column, where that is not the primary key.
_JOIN_INDEXES = {("permits", "job_id"): "permits_of_job", ("jobs", "unique_key"): "jobs_unique_key"}


def format_literal(value: object) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return f"_binary x'{value.encode().hex()}'"
    if isinstance(value, int):
        return f"{value:d}"
    if isinstance(value, float):
        text = repr(value)
        return text if "e" in text else f"{text}e0"  # With no exponent, it would be a DECIMAL.
    if isinstance(value, Rows):
        return f"_utf8mb4 x'{to_json(value.values).encode().hex()}'"
    raise TypeError(f"a {type(value).__name__} cannot be an SQL parameter.")


class MysqlDialect(Dialect):
    table_prefix = "stoker_"
    now_expression = _SERVER_CLOCK
    type_names = _CAST_TYPES
    has_correlated_range_scans = False

    def __init__(self, read_clock: Callable[[], float] | None = None) -> None:
        """`read_clock` replaces the server's clock, for tests."""
        self._read_clock = read_clock

    def translate_text(self, text: str) -> str:
        if self._read_clock is not None:
            text = text.replace("stoker.now()", format_literal(float(self._read_clock())))
        return super().translate_text(text)

    def format_parameter(self, name: str, value: object) -> str:
        return format_literal(value)

    def in_ids(self, column: str, ids: Collection[int]) -> Template:
        if not ids:
            return t"false"
        return trusted(f"{column} IN ({to_json(list(map(int, ids)))[1:-1]})")

    def in_texts(self, column: str, texts: Collection[str]) -> Template:
        if not texts:
            return t"false"
        return trusted(f"{column} IN ({', '.join(map(format_literal, texts))})")

    def rows(self, rows: Rows) -> Template:
        columns = join_names(
            f"{name} {_COLUMN_TYPES[column_type]} PATH '$[{index}]' ERROR ON ERROR"
            for index, (name, column_type) in enumerate(rows.columns.items())
        )
        # `rows` stays a parameter, so that a statement that is too large can be split by it.
        return t"JSON_TABLE({rows}, '$[*]' COLUMNS ({columns})) AS {trusted(rows.alias)}"

    def join_rows(self, rows: Rows, table: str, alias: str, key: Mapping[str, str]) -> Template:
        # A scan of a small table, which the planner may prefer, would wait for the rows that others have locked.
        index = _JOIN_INDEXES.get((table, next(iter(key))), "PRIMARY")
        target = qualify(table) if alias == f"stoker.{table}" else t"{qualify(table)} AS {trusted(alias)}"
        return t"""{self.rows(rows)} STRAIGHT_JOIN {target} {self.use_index(index)}
            ON {self.match_key(rows, alias, key)}"""

    def divide_integers(self, dividend: Template, divisor: int) -> Template:
        return t"({dividend}) DIV {divisor:d}"

    def contains_ignoring_case(self, text: Template, part: str, max_length: int | None = None) -> Template:
        characters = t"CONVERT({text} USING utf8mb4)"
        if max_length is not None:
            characters = t"left({characters}, {max_length:d})"
        return t"instr(CAST(lower({characters}) AS binary), CAST(lower(CONVERT({part} USING utf8mb4)) AS binary)) > 0"

    def for_update(self, *, skip_locked: bool = False, of: str | None = None) -> Template:
        # MySQL cannot lock a JSON_TABLE, and MariaDB, which skips this comment, has no OF.
        tables = "" if of is None else f" /*!80000 OF {of} */"
        return trusted(f"FOR UPDATE{tables}{' SKIP LOCKED' if skip_locked else ''}")

    def use_index(self, name: str) -> Template:
        return trusted(f"FORCE INDEX ({name})")

    def adapt_index(self, index: PartialIndex) -> PartialIndex:
        substitute = _INDEX_SUBSTITUTES.get(index.name)
        if substitute is None:
            return index
        predicate = index.predicate.replace(substitute.original_condition, substitute.condition)
        return index._replace(name=substitute.name, predicate=predicate, order=substitute.order or index.order)

    def build_upsert(
        self,
        table: str,
        values: Mapping[str, object],
        rows: Rows | None,
        key: Sequence[str],
        assignments: Mapping[str, object],
        where: Template | None,
    ) -> Template:
        selected = [t"{value} AS {trusted(name)}" for name, value in values.items()]
        names = list(values)
        source = t""
        if rows is not None:
            selected += [trusted(f"{rows.alias}.{name}") for name in rows.columns]
            names += rows.columns
            source = t"FROM {self.rows(rows)}"
        updates = []
        for name, value in assignments.items():
            column = trusted(f"stoker.{table}.{name}")
            updates.append(t"{column} = {value}" if where is None else t"{column} = if({where}, {value}, {column})")
        if not updates:
            updates.append(trusted(f"stoker.{table}.{key[0]} = stoker.{table}.{key[0]}"))
        return t"""INSERT INTO {qualify(table)} ({join_names(names)})
            SELECT * FROM (SELECT {join(", ", selected)} {source}) AS excluded
            ON DUPLICATE KEY UPDATE {join(", ", updates)}"""

    def build_update(self, table: str, assignments: Mapping[str, object], where: Template) -> Template:
        return t"UPDATE {qualify(table)} FORCE INDEX (PRIMARY) SET {build_assignments(assignments)} WHERE {where}"

    def build_update_from_rows(
        self, table: str, assignments: Mapping[str, object], rows: Rows, key: Mapping[str, str], where: Template
    ) -> Template:
        updates = join(", ", (t"target.{trusted(name)} = {value}" for name, value in assignments.items()))
        return t"UPDATE {self.join_rows(rows, table, 'target', key)} SET {updates} WHERE {where}"
