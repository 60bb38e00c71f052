"""Reads and deletes job dependencies in pages of bounded size."""

from collections.abc import Collection, Mapping
from string.templatelib import Template
from typing import Literal, NamedTuple

from stoker.store.flow import resolver_queue
from stoker.store.flow.resolver_queue import ResolverItem
from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.templates import Rows, trusted

DEPENDENCIES_PER_PAGE = 2000
_MIN_DEPENDENCIES_PER_JOB = 2
_DELETE_BATCH_SIZE = 10_000


class Dependency(NamedTuple):
    """The child job waits for the parent job, which is its prerequisite."""

    child_id: int
    parent_id: int
    ignore_failure: bool


class DependencyPage(NamedTuple):
    dependencies: list[Dependency]  # Only open dependencies, which still block their child.
    cursors: dict[int, int]  # For each job that may have more dependencies, the last id that was read.


def read_dependants(reader: Reader, cursors: Mapping[int, int]) -> DependencyPage:
    """Read the next dependencies of each parent in `cursors`, after the child id that it maps to."""
    return _read_page(reader, cursors, column="child_id")


def read_prerequisites(reader: Reader, cursors: Mapping[int, int]) -> DependencyPage:
    """Read the next open dependencies of each child in `cursors`, after the parent id that it maps to."""
    return _read_page(reader, cursors, column="parent_id")


def _read_page(
    reader: Reader, cursors: Mapping[int, int], *, column: Literal["child_id", "parent_id"]
) -> DependencyPage:
    """Read the next dependencies of each job in `cursors`, in the order of `column`, which holds the related job's id.

    Each job gets an equal share of the page, so that a job with a million dependencies does not delay the others.
    """
    page = DependencyPage(dependencies=[], cursors={})
    if not cursors:
        return page
    limit_per_job = max(DEPENDENCIES_PER_PAGE // len(cursors), _MIN_DEPENDENCIES_PER_JOB)
    related_column = trusted(column)

    def build_query(cursor: Mapping[str, Template]) -> Template:
        if column == "child_id":
            condition = t"parent_id = {cursor['job_id']}"
        else:
            condition = t"child_id = {cursor['job_id']} AND is_satisfied = false"
        return t"""SELECT {related_column}, is_satisfied, ignore_failure FROM stoker.job_dependencies
            WHERE {condition} AND {related_column} > {cursor["last_id"]}
            ORDER BY {related_column} LIMIT {limit_per_job:d}"""

    rows_per_job = reader.query_per_key(
        Rows("page_cursor", {"job_id": int, "last_id": int}, list(cursors.items())),
        [column, "is_satisfied", "ignore_failure"],
        build_query,
    )
    for job_id, rows in zip(cursors, rows_per_job, strict=True):
        for related_id, is_satisfied, ignore_failure in rows:
            if is_satisfied:
                continue
            if column == "child_id":
                dependency = Dependency(child_id=related_id, parent_id=job_id, ignore_failure=bool(ignore_failure))
            else:
                dependency = Dependency(child_id=job_id, parent_id=related_id, ignore_failure=bool(ignore_failure))
            page.dependencies.append(dependency)
        if len(rows) == limit_per_job:
            page.cursors[job_id] = max(related_id for related_id, _, _ in rows)
    return page


def delete_prerequisites(transaction: Transaction, child_ids: Collection[int]) -> None:
    """Delete the dependencies of deleted jobs. The resolver deletes those that do not fit in this transaction."""
    sql = transaction.dialect
    has_child_id = sql.in_ids("child_id", child_ids)
    rows = transaction.query(
        t"""SELECT parent_id, child_id FROM stoker.job_dependencies WHERE {has_child_id}
        ORDER BY child_id LIMIT {_DELETE_BATCH_SIZE:d}"""
    )
    if not rows:
        return
    if len(rows) < _DELETE_BATCH_SIZE:
        transaction.delete("job_dependencies", where=has_child_id)
        return
    # The batch may include only some of the last child's dependencies.
    _, last_child_id = rows[-1]
    earlier_child_ids = [child_id for child_id in child_ids if child_id < last_child_id]
    transaction.delete("job_dependencies", where=sql.in_ids("child_id", earlier_child_ids))
    parent_ids = [parent_id for parent_id, child_id in rows if child_id == last_child_id]
    transaction.delete(
        "job_dependencies", where=t"{sql.in_ids('parent_id', parent_ids)} AND child_id = {last_child_id}"
    )
    items = [ResolverItem(job_id=child_id) for child_id in child_ids if child_id >= last_child_id]
    resolver_queue.add_items(transaction, items)
