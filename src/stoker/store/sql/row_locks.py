"""Locks rows without waiting, since an application's transaction may hold any of them for a long time."""

from collections.abc import Collection
from typing import NamedTuple

from stoker.store.sql.dialect import qualify
from stoker.store.sql.executor import Transaction


class LockResult(NamedTuple):
    """Row ids by outcome. An id whose row does not exist is in neither list."""

    acquired: list[int]
    busy: list[int]  # Locked by another transaction.


def try_lock_rows(transaction: Transaction, table: str, ids: Collection[int]) -> LockResult:
    if not ids:
        return LockResult(acquired=[], busy=[])
    sql = transaction.dialect
    select = t"SELECT id FROM {qualify(table)} {sql.use_index('PRIMARY')}"
    rows = transaction.query(t"{select} WHERE {sql.in_ids('id', ids)} {sql.for_update(skip_locked=True)}")
    acquired_ids = [row_id for (row_id,) in rows]
    skipped_ids = set(ids).difference(acquired_ids)
    if not skipped_ids:
        return LockResult(acquired=acquired_ids, busy=[])
    busy_ids = [row_id for (row_id,) in transaction.query(t"{select} WHERE {sql.in_ids('id', skipped_ids)}")]
    return LockResult(acquired=acquired_ids, busy=busy_ids)
