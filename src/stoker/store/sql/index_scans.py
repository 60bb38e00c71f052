"""Index scans that read a bounded part of a table that may hold millions of rows."""

from collections.abc import Iterator
from itertools import islice
from string.templatelib import Template
from typing import Any, NamedTuple

from stoker.jobs.states import State
from stoker.store.sql.dialect import Dialect, qualify
from stoker.store.sql.executor import Reader
from stoker.store.sql.templates import TRUE, trusted

# A job that is due counts as ready even if no worker has promoted it yet.
LIVE_STATE = t"CASE WHEN state = 'scheduled' AND run_at <= stoker.now() THEN 'ready' ELSE state END"

_NO_LIMIT = 10**9
_SKIP_SCAN_PAGE_SIZE = 100


class PartialIndex(NamedTuple):
    """The rows of `table` that meet `predicate`, which an index holds in the order of the columns in `order`.

    A planner uses a partial index only if a query repeats its predicate, so the spelling matters.
    """

    name: str
    table: str
    predicate: str
    order: tuple[str, ...]

    def build_select(
        self,
        dialect: Dialect,
        columns: Template,
        limit: int,
        condition: Template = TRUE,
        *,
        descending: bool = False,
    ) -> Template:
        """Return a query for the first `limit` rows of the index that meet `condition`."""
        index = dialect.adapt_index(self)
        order = trusted(", ".join(_reverse_order(term) if descending else term for term in index.order))
        return t"""SELECT {columns} FROM {qualify(index.table)} {dialect.use_index(index.name)}
            WHERE {trusted(index.predicate)} AND {condition} ORDER BY {order} LIMIT {limit:d}"""


def _reverse_order(term: str) -> str:
    return term.removesuffix(" DESC") if term.endswith(" DESC") else f"{term} DESC"


# These four start with the queue partition.
READY_INDEX = PartialIndex("jobs_claimable", "jobs", "state = 'ready'", ("queue", "route", "priority DESC", "position"))
AWAITING_PERMIT_INDEX = PartialIndex(
    "jobs_awaiting_permit", "jobs", "waiting_semaphore IS NOT NULL", ("queue", "route", "run_at")
)
HOLDING_PERMIT_INDEX = PartialIndex(
    "jobs_holding_permit", "jobs", "state || '' = 'ready' AND semaphores <> '[]'", ("queue", "route")
)
REJECTED_INDEX = PartialIndex("jobs_rejected", "jobs", "rejected_by IS NOT NULL", ("queue", "route", "rejected_at"))

CANCELLING_INDEX = PartialIndex("jobs_cancelling", "jobs", "cancelling", ("worker_id",))
ONCE_LOST_INDEX = PartialIndex("jobs_once_lost", "jobs", "lost_count > 0 AND state = 'ready'", ("id",))
SCHEDULED_INDEX = PartialIndex("jobs_scheduled", "jobs", "state = 'scheduled'", ("run_at",))
DUE_INDEX = PartialIndex("jobs_scheduled", "jobs", "state = 'scheduled' AND run_at <= stoker.now()", ("run_at",))
INDEXES_BY_STATE: dict[State, list[PartialIndex]] = {
    "scheduled": [PartialIndex("jobs_scheduled", "jobs", "state = 'scheduled' AND run_at > stoker.now()", ("run_at",))],
    "blocked": [PartialIndex("jobs_blocked", "jobs", "state = 'blocked'", ("waiting_semaphore",))],
    "ready": [READY_INDEX, DUE_INDEX],
    "running": [PartialIndex("jobs_running", "jobs", "state = 'running'", ("worker_id",))],
    "succeeded": [PartialIndex("history_ended", "history", "state = 'succeeded'", ("name", "finished_at"))],
    "failed": [PartialIndex("history_ended", "history", "state = 'failed'", ("name", "finished_at"))],
    "cancelled": [PartialIndex("history_ended", "history", "state = 'cancelled'", ("name", "finished_at"))],
}


class IdOrderedIndex(NamedTuple):
    """Rows that an index holds in id order: a whole table, or the rows whose `column` equals `value`."""

    table: str
    column: str | None = None
    value: str = ""

    @property
    def state(self) -> Template:
        """An expression for a row's state, which the planner cannot match to an index on `state`."""
        return LIVE_STATE if self.table == "jobs" else t"state || ''"

    def build_select(
        self, dialect: Dialect, columns: Template, condition: Template = TRUE, *, descending: bool = True
    ) -> Template:
        direction = t"DESC" if descending else t"ASC"
        index_name = "PRIMARY" if self.column is None else f"{self.table}_of_{self.column}"
        select = t"SELECT {columns} FROM {qualify(self.table)} {dialect.use_index(index_name)}"
        if self.column is None:
            return t"{select} WHERE {condition} ORDER BY id {direction}"
        column = trusted(self.column)
        predicate = t"state <> 'succeeded'" if self.column == "state" else t"{column} IS NOT NULL"
        # With `=` in place of a list, PostgreSQL could scan the primary key instead.
        return t"""{select} WHERE {dialect.in_texts(self.column, [self.value])} AND {predicate} AND {condition}
            ORDER BY {column} {direction}, id {direction}"""


def scan_distinct_values(
    reader: Reader, table: str, column: str, where: Template = TRUE, after: str = "", limit: int = _NO_LIMIT
) -> list[str]:
    """Return the distinct values of `column` above `after` in order, with one index lookup for each (a skip scan)."""

    def select_next_values(previous: Template, row_limit: int = 1) -> Template:
        name = trusted(column)
        return t"""SELECT {name} FROM {qualify(table)} WHERE {where} AND {name} > {previous}
            ORDER BY {name} LIMIT {row_limit:d}"""

    def iterate_values() -> Iterator[str]:
        previous = after
        while rows := reader.query(select_next_values(t"{previous}", _SKIP_SCAN_PAGE_SIZE)):
            yield from dict.fromkeys(value for (value,) in rows)
            if len(rows) < _SKIP_SCAN_PAGE_SIZE:
                return
            previous = rows[-1][0]

    if not reader.dialect.has_correlated_range_scans:
        return list(islice(iterate_values(), limit))
    rows = reader.query(
        t"""WITH RECURSIVE scan (latest) AS (
            SELECT ({select_next_values(t"{after}")})
            UNION ALL SELECT ({select_next_values(t"latest")}) FROM scan WHERE latest IS NOT NULL
        ) SELECT latest FROM scan WHERE latest IS NOT NULL LIMIT {limit}"""
    )
    return [value for (value,) in rows]


def scan_partitions(reader: Reader, index: PartialIndex) -> list[Any]:
    """Return the queue, the route and the first job's wait in seconds for each partition that has a job in `index`.

    This is a skip scan, so its cost depends on the number of partitions, not of jobs.
    """
    dialect = reader.dialect
    if not dialect.has_correlated_range_scans:
        return list(_iterate_partitions(reader, index))

    def select_first_id(condition: Template) -> Template:
        return t"({index.build_select(dialect, t'id', 1, condition)})"

    def select_from_first_job(expression: Template) -> Template:
        # A subquery replaces a join, for which PostgreSQL could read the whole table.
        return t"(SELECT {expression} FROM stoker.jobs f WHERE f.id = first_id)"

    in_next_route = select_first_id(t"queue = f.queue AND route > f.route")
    in_next_queue = select_first_id(t"queue > f.queue")
    return reader.query(
        t"""WITH RECURSIVE first_jobs (first_id) AS (
            SELECT {select_first_id(TRUE)}
            UNION ALL SELECT {select_from_first_job(t"coalesce({in_next_route}, {in_next_queue})")}
            FROM first_jobs WHERE first_id IS NOT NULL
        ) SELECT {select_from_first_job(t"queue")}, {select_from_first_job(t"route")},
            stoker.now() - {select_from_first_job(t"run_at")}
        FROM first_jobs WHERE first_id IS NOT NULL"""
    )


def _iterate_partitions(reader: Reader, index: PartialIndex) -> Iterator[Any]:
    columns = t"queue, route, stoker.now() - run_at"
    condition = TRUE
    while rows := reader.query(index.build_select(reader.dialect, columns, 1, condition)):
        yield rows[0]
        queue, route, _ = rows[0]
        condition = t"(queue > {queue} OR (queue = {queue} AND route > {route}))"
