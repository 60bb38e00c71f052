"""Finds jobs by state and filters, newest first.

A search reads one bounded window of ids at a time, so that it can stop at a deadline and return a cursor.
"""

import math
from collections.abc import Mapping
from string.templatelib import Template
from typing import NamedTuple

from stoker.jobs.states import FINAL_STATES, LIVE_STATES, State
from stoker.store.reporting.job_records import JobRecord, select_jobs
from stoker.store.sql.dialect import Dialect
from stoker.store.sql.executor import Reader
from stoker.store.sql.index_scans import (
    INDEXES_BY_STATE,
    READY_INDEX,
    IdOrderedIndex,
    PartialIndex,
    scan_distinct_values,
)
from stoker.store.sql.templates import TRUE, join, trusted
from stoker.store.store import Store
from stoker.system import clock

MAX_JOB_ID = 2**63 - 1
_MIN_WINDOW_ROWS = 1_000
_MAX_WINDOW_ROWS = 32_000
_MAX_CANDIDATES_PER_INDEX = 5_000
_MAX_SEARCHED_ARGS_LENGTH = 10_000


class SearchResult(NamedTuple):
    ids: list[int]
    before: int | None  # The cursor for the next call, or None if the search is complete.


def search_jobs(
    store: Store,
    states: tuple[State, ...],
    filters: Mapping[str, object],
    *,
    limit: int,
    before: int,
    timeout: float,
    brief: bool,
) -> tuple[list[JobRecord], int | None]:
    """Return the matching jobs, newest first, and the cursor for the next page, or None if there is no next page."""
    with store.connection.read_snapshot() as reader:
        result = find_job_ids(reader, states, filters, limit, before=before, timeout=timeout)
        return select_jobs(reader, result.ids, brief=brief), result.before


def find_job_ids(
    reader: Reader,
    states: tuple[State, ...],
    filters: Mapping[str, object],
    limit: int,
    before: int = MAX_JOB_ID,
    timeout: float = math.inf,
) -> SearchResult:
    """Return at most `limit` matching ids below `before`, descending. After `timeout` seconds, return fewer."""
    search = _JobSearch(reader, states, filters)
    id_indexes = search.choose_id_indexes()
    deadline = clock() + timeout
    # Each row may be on a page of its own, so the window stays small if there is a deadline.
    max_window_rows = _MAX_WINDOW_ROWS if timeout == math.inf else _MIN_WINDOW_ROWS
    window_rows = max(_MIN_WINDOW_ROWS, limit)
    fetch_limit = limit + 1  # The extra id shows whether there is a next page.
    matching_ids: set[int] = set()
    is_first_window = True
    while id_indexes:
        start_id = max(search.find_window_start(id_index, before, window_rows) for id_index in id_indexes)
        for id_index in id_indexes:
            in_window = t"id >= {start_id} AND id < {before}"
            matching_ids.update(search.select_ids(id_index, fetch_limit, in_window))
        before = start_id
        if start_id == 0 or sum(job_id >= start_id for job_id in matching_ids) > limit:
            break
        if is_first_window:
            # Matches are sparse. If few jobs can match at all, the per-state indexes are faster than further windows.
            for id_index in [id_index for id_index in id_indexes if id_index.column is None]:
                candidate_ids = search.find_candidate_ids(id_index.table)
                if candidate_ids is None:
                    continue
                is_candidate = t"{reader.dialect.in_ids('id', candidate_ids)} AND id + 0 < {before}"
                matching_ids.update(search.select_ids(id_index, fetch_limit, is_candidate))
                id_indexes.remove(id_index)
            is_first_window = False
        if clock() > deadline:
            break
        window_rows = max(min(window_rows * 2, max_window_rows), limit)

    # Ids below the range that every index has covered are left for the next page, so that no job is skipped.
    lowest_covered_id = before if id_indexes else 0
    job_ids = sorted((job_id for job_id in matching_ids if job_id >= lowest_covered_id), reverse=True)
    if len(job_ids) > limit:
        return SearchResult(job_ids[:limit], before=job_ids[limit - 1])
    return SearchResult(job_ids, before=lowest_covered_id or None)


def select_matching(
    reader: Reader, job_ids: list[int], states: tuple[State, ...], filters: Mapping[str, object]
) -> list[int]:
    """Return the ids in `job_ids` of the jobs that are in one of `states` and match `filters`."""
    search = _JobSearch(reader, states, filters)
    matching_ids = []
    for table in search.list_tables():
        matching_ids += search.select_ids(IdOrderedIndex(table), len(job_ids), reader.dialect.in_ids("id", job_ids))
    return matching_ids


def _build_filter_condition(sql: Dialect, filter_name: str, value: object) -> Template:
    # Concatenating '' keeps the planner from choosing an index for these conditions, as the search selects the index.
    match filter_name:
        case "name" | "queue" | "batch" | "cause":
            return t"{trusted(filter_name)} || '' = {value}"
        case "app":
            return t"app || '' IN ({value}, '')"  # A job with no owner yet may belong to that app.
        case "search":
            return _build_search_condition(sql, str(value))
        case _:
            raise KeyError(filter_name)


def _build_search_condition(sql: Dialect, text: str) -> Template:
    name_matches = sql.contains_ignoring_case(t"name", text)
    key_matches = sql.contains_ignoring_case(t"unique_key", text)
    args_match = sql.contains_ignoring_case(t"args", text, _MAX_SEARCHED_ARGS_LENGTH)
    # A job with redacted arguments matches by name only, so that a search cannot reveal their values.
    return t"""({name_matches} OR (
        ({key_matches} OR {args_match}) AND substr(args, 1, 3) <> '{{"$'
        AND name NOT IN (SELECT c.name FROM stoker.catalog c WHERE c.redact <> '[]')
    ))"""


class _JobSearch:
    """The queries for one combination of states and filters."""

    def __init__(self, reader: Reader, states: tuple[State, ...], filters: Mapping[str, object]) -> None:
        self._reader = reader
        self._filters = filters
        self._states_by_table = {
            # Only a job in history has a cause.
            "jobs": [state for state in states if state in LIVE_STATES and "cause" not in filters],
            "history": [state for state in states if state in FINAL_STATES],
        }

    def list_tables(self) -> list[str]:
        """Return the tables that can hold a matching job."""
        return [table for table, states in self._states_by_table.items() if states]

    def choose_id_indexes(self) -> list[IdOrderedIndex]:
        """Return the most selective indexes that together hold every matching job."""
        tables = self.list_tables()
        for column in ("cause", "batch"):
            if column in self._filters:
                return [IdOrderedIndex(table, column, str(self._filters[column])) for table in tables]
        final_states = self._states_by_table["history"]
        if "succeeded" in final_states:  # The index on (state, id) omits succeeded jobs.
            return [IdOrderedIndex(table) for table in tables]
        id_indexes = [IdOrderedIndex("jobs")] if "jobs" in tables else []
        return id_indexes + [IdOrderedIndex("history", "state", state) for state in final_states]

    def find_window_start(self, id_index: IdOrderedIndex, before: int, window_rows: int) -> int:
        """Return the id that is `window_rows` rows below `before` in `id_index`, or 0 if there are fewer rows."""
        select_ids = id_index.build_select(self._reader.dialect, t"id", t"id < {before}")
        rows = self._reader.query(t"{select_ids} LIMIT 1 OFFSET {window_rows}")
        if not rows:
            return 0
        ((start_id,),) = rows
        return int(start_id)

    def select_ids(self, id_index: IdOrderedIndex, limit: int, condition: Template) -> list[int]:
        """Return the highest `limit` ids in `id_index` that match the search and the SQL `condition`."""
        sql = self._reader.dialect
        state_list = trusted(", ".join(f"'{state}'" for state in self._states_by_table[id_index.table]))
        conditions = [condition, t"{id_index.state} IN ({state_list})"]
        conditions += [_build_filter_condition(sql, name, value) for name, value in self._filters.items()]
        select_ids = id_index.build_select(sql, t"id", join(" AND ", conditions))
        return [job_id for (job_id,) in self._reader.query(t"{select_ids} LIMIT {limit}")]

    def find_candidate_ids(self, table: str) -> list[int] | None:
        """Return a superset of the matching ids in `table`, or None if there are too many to list."""
        candidate_ids = []
        for state in self._states_by_table[table]:
            for state_index in INDEXES_BY_STATE[state]:
                job_ids = self._select_candidate_ids(state_index)
                if len(job_ids) == _MAX_CANDIDATES_PER_INDEX:
                    return None
                candidate_ids += job_ids
        return candidate_ids

    def _select_candidate_ids(self, state_index: PartialIndex) -> list[int]:
        """Read `state_index`, applying only the filters that its columns can serve."""
        sql = self._reader.dialect
        name = self._filters.get("name")
        conditions = [TRUE]
        if state_index.table == "history" and name is not None:
            conditions.append(t"name = {name}")
        if state_index is READY_INDEX:
            if name is not None:  # A route starts with the job's name and a line feed, which sorts before a space.
                route_upper_bound = f"{name} "
                conditions.append(t"route > {name} AND route < {route_upper_bound}")
            if "queue" in self._filters:
                queues = [str(self._filters["queue"])]
            else:
                queues = scan_distinct_values(self._reader, "jobs", "queue", trusted(READY_INDEX.predicate))
            conditions.append(sql.in_texts("queue", queues))
        select_ids = state_index.build_select(sql, t"id", _MAX_CANDIDATES_PER_INDEX, join(" AND ", conditions))
        return [job_id for (job_id,) in self._reader.query(select_ids)]
