"""Keeps job ids from being issued twice after a failover, a restore or a TRUNCATE has set the counter back."""

from stoker.store.sql.executor import Reader, Transaction
from stoker.store.sql.row_locks import try_lock_rows
from stoker.store.sql.templates import NOW

SERVER_LOCATION = t"CAST(concat_ws(':', @@hostname, @@port, @@datadir) AS binary)"

_EPOCH = 1767225600  # 2026-01-01. An id that follows the microseconds since then is above any that was issued before.
_MIN_ID_GAP = 1_000_000
_FROM_TABLES = t"FROM information_schema.tables WHERE table_schema = database()"
_SELECT_CREATION_TIME = t"SELECT CAST(create_time AS binary) {_FROM_TABLES} AND table_name = 'stoker_identity'"


def is_counter_behind(reader: Reader) -> bool:
    ((highest_id,),) = reader.query(t"SELECT coalesce(max(id), 0) FROM stoker.history")
    ((next_id,),) = reader.query(t"SELECT auto_increment {_FROM_TABLES} AND table_name = 'stoker_jobs'")
    return bool((next_id or 1) <= highest_id)


def verify_counter(transaction: Transaction) -> None:
    """Advance the counter if the tables have moved since the last call, or if it is behind."""
    ((stored_server, stored_creation_time, server, creation_time),) = transaction.query(
        t"SELECT server, creation_time, {SERVER_LOCATION}, ({_SELECT_CREATION_TIME}) FROM stoker.identity"
    )
    has_moved = (stored_server, stored_creation_time) != (server, creation_time)
    if (has_moved and stored_server is not None) or is_counter_behind(transaction):
        ((highest_id,),) = transaction.query(
            t"""SELECT greatest(CAST((stoker.now() - {_EPOCH}) * 1e6 AS signed),
                (SELECT coalesce(max(id), 0) FROM stoker.jobs), (SELECT coalesce(max(id), 0) FROM stoker.history))"""
        )
        _reserve_id(transaction, highest_id + _MIN_ID_GAP)
    # A caller's SERIALIZABLE transaction may hold the row. The next call then advances the counter again.
    if has_moved and try_lock_rows(transaction, "identity", [1]).acquired:
        transaction.update("identity", {"server": server, "creation_time": creation_time}, ids=[1])


def repair_ids(transaction: Transaction, live_ids: list[int]) -> None:
    """Verify the counter, and renumber the finished jobs whose id a live job in `live_ids` has too."""
    verify_counter(transaction)
    for old_id, finished_at in transaction.query(
        t"""SELECT id, finished_at FROM stoker.history h
        WHERE {transaction.dialect.in_ids("id", live_ids)} AND EXISTS (SELECT 1 FROM stoker.jobs WHERE id = h.id)"""
    ):
        new_id = _reserve_id(transaction)
        transaction.update("history", {"id": new_id}, ids=[old_id])
        transaction.update("runs", {"job_id": new_id}, where=t"job_id = {old_id} AND started_at <= {finished_at}")


def _reserve_id(transaction: Transaction, job_id: int | None = None) -> int:
    """Move the counter past `job_id`, or past the next id. ALTER TABLE would need a privilege and a table lock."""
    empty_texts = dict.fromkeys(["state", "queue", "name", "args"], "")
    placeholder = {"id": job_id, "created_at": NOW, "run_at": NOW, "priority": 0, **empty_texts}
    reserved_id = transaction.insert_returning_id("jobs", placeholder)
    transaction.delete("jobs", ids=[reserved_id])
    return reserved_id
