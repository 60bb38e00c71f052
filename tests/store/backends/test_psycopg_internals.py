"""The behaviour that Stoker needs from psycopg's private API. Run these tests before allowing a newer psycopg."""

from contextlib import closing

import psycopg
import pytest
from psycopg.pq import ExecStatus

from stoker.store.backends.postgres.psycopg_internals import (
    TimeoutConnection,
    create_error_from_result,
    is_wait_timeout,
)

SHORT_TIMEOUT_SECONDS = 0.05
SLOW_QUERY = b"SELECT pg_sleep(10)"


@pytest.fixture
def connection(postgres_url):
    with closing(TimeoutConnection.connect(postgres_url, autocommit=True)) as connection:
        yield connection


def test_cursor_statement_times_out(connection):
    connection.timeout_seconds = SHORT_TIMEOUT_SECONDS

    with pytest.raises(psycopg.Error) as raised:
        connection.execute(SLOW_QUERY)

    assert is_wait_timeout(raised.value)


def test_libpq_statement_times_out(connection):
    connection.timeout_seconds = SHORT_TIMEOUT_SECONDS
    connection.pgconn.send_query_params(SLOW_QUERY, [])

    with pytest.raises(psycopg.Error) as raised:
        connection.wait_for_result()

    assert is_wait_timeout(raised.value)


def test_server_side_timeout_is_not_wait_timeout(connection):
    connection.execute("SET statement_timeout = '50ms'")

    with pytest.raises(psycopg.errors.QueryCanceled) as raised:
        connection.execute(SLOW_QUERY)

    assert not is_wait_timeout(raised.value)


def test_connection_is_reusable_after_wait_for_result(connection):
    connection.pgconn.send_query_params(b"SELECT $1::int + 1", [b"41"])

    result = connection.wait_for_result()

    assert result.get_value(0, 0) == b"42"
    assert connection.execute("SELECT 1").fetchall() == [(1,)]


def test_failed_result_is_converted_to_error_class_of_its_sqlstate(connection):
    connection.pgconn.send_query(b"DO $$ BEGIN RAISE 'locked' USING ERRCODE = '55P03', HINT = 'Retry.'; END $$")
    result = connection.wait_for_result()
    assert result.status == ExecStatus.FATAL_ERROR

    error = create_error_from_result(result)

    assert isinstance(error, psycopg.errors.LockNotAvailable)
    assert error.diag.message_hint == "Retry."
