"""Measures the database work of a call: rows read on a server, and virtual machine steps on SQLite."""

from support.databases import is_mysql, is_sqlite

_ROWS_READ_QUERY = t"""SELECT CAST(sum(rows) AS bigint) FROM (
    SELECT seq_tup_read FROM pg_stat_user_tables UNION ALL SELECT idx_tup_read FROM pg_stat_user_indexes
) AS read (rows)"""
# MariaDB counts the index entries that a pushed-down condition rejects only in `Handler_icp_attempts`.
_HANDLER_READS_QUERY = t"SHOW SESSION STATUS WHERE Variable_name REGEXP '^Handler_(read|icp_attempts)'"
_SQLITE_INSTRUCTIONS_PER_STEP = 10


def measure_cost(client, url, operation):
    """Call `operation`, and return the cost of the queries that it runs on the store connection `client`."""
    if is_sqlite(url):
        return _count_sqlite_steps(client, operation)
    if is_mysql(url):
        status_query_cost = _count_handler_reads(client, lambda: None)
        return _count_handler_reads(client, operation) - status_query_cost
    initial_row_count = _count_rows_read(client)
    operation()
    return _count_rows_read(client) - initial_row_count


def _count_rows_read(client):
    client.query(t"SELECT pg_stat_force_next_flush()")
    return client.query(_ROWS_READ_QUERY)[0][0]


def _count_handler_reads(client, operation):
    def sum_counters():
        return sum(int(value) for _, value in client.query(_HANDLER_READS_QUERY))

    initial_count = sum_counters()
    operation()
    return sum_counters() - initial_count


def _count_sqlite_steps(client, operation):
    step_count = 0

    def count_step():
        nonlocal step_count
        step_count += 1

    for connection in (client._reader, client._writer):
        connection.read(1, "SELECT 1")  # Connections open on first use.
        connection._driver.set_progress_handler(count_step, _SQLITE_INSTRUCTIONS_PER_STEP)
    operation()
    return step_count
