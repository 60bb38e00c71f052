"""Enqueues and completes jobs in an application's own transaction, at whatever isolation level it has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from stoker.errors import RunSuperseded
from stoker.store.backends.mysql import job_ids
from stoker.store.backends.mysql.connection import MysqlConnection
from stoker.store.backends.mysql.dialect import MysqlDialect
from stoker.store.backends.mysql.driver import errors
from stoker.store.backends.mysql.executor import MysqlReader, MysqlTransaction
from stoker.store.backends.mysql.transaction_adapters import MysqlTransactionAdapter
from stoker.store.hot_path import completion, inserts
from stoker.store.models import ClaimedJob, InsertResult, JobInsertParams, decode_insert_results, is_single_plain_job
from stoker.store.transaction_adapters import create_wrong_database_error

_NO_SUCH_TABLE_CODES = (1046, 1146)  # No database is selected; the table does not exist.
_TABLE_NEWER_THAN_SNAPSHOT_CODE = 1412
# With this setting on, locking a row that changed after the snapshot would roll back the caller's whole transaction.
_LOCK_LATEST_VERSIONS = "SET STATEMENT innodb_snapshot_isolation = 0 FOR "
_SELECT_LOCATION = t"SELECT database(), {job_ids.SERVER_LOCATION}"


def insert_jobs(
    adapter: MysqlTransactionAdapter,
    dialect: MysqlDialect,
    own_connection: MysqlConnection,
    params: Sequence[JobInsertParams],
) -> list[InsertResult]:
    transaction = _join_transaction(adapter, dialect, own_connection)
    if is_single_plain_job(params):
        return [InsertResult(inserts.insert_single_job(transaction, params[0]))]
    own_connection.create_key_rows(inserts.build_key_rows(params))
    readers = inserts.KeyReaders(committed=own_connection, uncommitted=own_connection.create_uncommitted_reader())
    with _savepoint(adapter):
        return decode_insert_results(inserts.insert_jobs(transaction, params, readers))


def complete_job(
    adapter: MysqlTransactionAdapter,
    dialect: MysqlDialect,
    own_connection: MysqlConnection,
    job: ClaimedJob,
    keep: bool,
    result: str | None,
) -> None:
    transaction = _join_transaction(adapter, dialect, own_connection)
    with _savepoint(adapter):
        is_completed = completion.complete_in_transaction(transaction, job, keep=keep, result=result)
    if not is_completed:
        adapter.rollback_transaction()  # The job's own writes must not commit, even if it catches the error.
        raise RunSuperseded


def _join_transaction(
    adapter: MysqlTransactionAdapter, dialect: MysqlDialect, own_connection: MysqlConnection
) -> MysqlTransaction:
    """Raises `TransactionError` if the caller's connection is to another database."""
    prefix = _LOCK_LATEST_VERSIONS if own_connection.has_snapshot_isolation else ""
    transaction = MysqlTransaction(
        lambda sql: adapter.run_statement(prefix + sql), dialect, adapter.auto_increment_increment
    )
    if not _is_same_database(transaction, own_connection):
        raise create_wrong_database_error(own_connection.url)
    return transaction


def _is_same_database(caller: MysqlReader, own_connection: MysqlConnection) -> bool:
    try:
        rows = caller.query(t"SELECT identity, server = {job_ids.SERVER_LOCATION} FROM stoker.identity")
    except Exception as error:
        error_code = errors.get_error_code(error)
        if error_code in _NO_SUCH_TABLE_CODES:
            return False
        if error_code != _TABLE_NEWER_THAN_SNAPSHOT_CODE:
            raise
        rows = []
    if not rows:  # The caller's snapshot is older than the migration, as it can be for the very first enqueue.
        return caller.query(_SELECT_LOCATION) == own_connection.query(_SELECT_LOCATION)
    ((identity, are_ids_verified),) = rows
    if not are_ids_verified:  # The caller has reached a new server before any of Stoker's connections.
        own_connection.repair_ids([])
    # Stoker's own database may have been created anew since its identity was read.
    return bool(identity == own_connection.identity or identity == own_connection.read_identity())


@contextmanager
def _savepoint(adapter: MysqlTransactionAdapter) -> Iterator[None]:
    """A failed statement does not abort the transaction, so the caller could otherwise commit half of the block."""
    adapter.run_statement("SAVEPOINT stoker")
    try:
        yield
    except Exception:
        with suppress(Exception):  # A deadlock has rolled back the whole transaction already.
            adapter.run_statement("ROLLBACK TO SAVEPOINT stoker")
        raise
