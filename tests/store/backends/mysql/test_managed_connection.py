"""Result decoding, error mapping, reconnection and TLS on Stoker's own MySQL connections."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.store.backends.mysql.driver.errors import DUPLICATE_KEY_CODE, get_error_code
from stoker.store.backends.mysql.driver.managed_connection import MysqlManagedConnection
from stoker.store.errors import Deadlock, RowLocked, StatementTimeout
from stoker.store.url import parse_url
from support.programs import find_program
from support.required_programs import require_program
from support.waiting import wait_until


def connect(url, timeout=10):
    return closing(MysqlManagedConnection(parse_url(url), timeout))


def run_statement(connection, sql):
    with connection as driver:
        return driver.run_statement(sql)


@pytest.fixture
def connection(mysql_url):
    with connect(mysql_url) as connection:
        run_statement(connection, "CREATE TABLE items (id int AUTO_INCREMENT PRIMARY KEY, quantity int)")
        run_statement(connection, "INSERT INTO items VALUES (1, 0), (2, 0)")
        yield connection


def test_values_are_decoded(connection):
    sql = "SELECT -1, 1.5e0, 2.50, sum(id), NULL, '', 'é' || '😀', CAST('é' AS binary), repeat('x', 251) FROM items"

    (row,) = run_statement(connection, sql).rows

    assert repr(row) == repr((-1, 1.5, 2.5, 3, None, "", "é😀", "é", "x" * 251))


@pytest.mark.parametrize("length", [250, 2**16, 2**24 - 5, 2**24 - 1, 2**24])
def test_long_values_are_decoded(connection, length):
    assert run_statement(connection, f"SELECT repeat('x', {length})").rows == [("x" * length,)]
    assert run_statement(connection, "SELECT 1").rows == [(1,)]


def test_result_is_that_of_the_last_statement(connection):
    assert run_statement(connection, "SELECT 1; INSERT INTO items (quantity) VALUES (0), (0)") == ([], 2, 3)
    assert run_statement(connection, "UPDATE items SET quantity = 0").row_count == 4
    assert run_statement(connection, "DO 1; SELECT id FROM items WHERE id < 0").rows == []


def test_error_in_a_later_statement_leaves_the_connection_usable(connection):
    with connection as driver:
        with pytest.raises(DatabaseError, match="Duplicate") as raised:
            driver.run_statement("SELECT 1; INSERT INTO items VALUES (1, 0); DELETE FROM items")

        assert type(raised.value) is DatabaseError
        assert get_error_code(raised.value) == DUPLICATE_KEY_CODE
        assert driver.run_statement("SELECT count(*) FROM items").rows == [(2,)]


@pytest.mark.parametrize("error_class", [KeyboardInterrupt, RowLocked])
def test_exception_rolls_back_the_transaction(connection, error_class):
    with pytest.raises(error_class), connection as driver:
        driver.run_statement("BEGIN; DELETE FROM items")
        raise error_class("test")

    assert run_statement(connection, "SELECT count(*) FROM items").rows == [(2,)]


def test_nowait_raises_row_locked(connection, mysql_url):
    with connect(mysql_url) as other_connection:
        run_statement(other_connection, "BEGIN; DELETE FROM items")

        with pytest.raises(RowLocked):
            run_statement(connection, "SELECT id FROM items FOR UPDATE NOWAIT")


def test_deadlock_is_raised_in_one_of_two_transactions(connection, mysql_url):
    with connect(mysql_url) as other_connection, ThreadPoolExecutor() as executor:
        run_statement(connection, "BEGIN; DELETE FROM items WHERE id = 1")
        run_statement(other_connection, "BEGIN; DELETE FROM items WHERE id = 2")
        futures = [
            executor.submit(run_statement, connection, "DELETE FROM items WHERE id = 2"),
            executor.submit(run_statement, other_connection, "DELETE FROM items WHERE id = 1"),
        ]

        assert {type(future.exception()) for future in futures} == {Deadlock, type(None)}


def test_timeout_closes_the_connection(connection):
    with pytest.raises(StatementTimeout), connection as driver:
        driver.timeout_seconds = 0.1
        driver.run_statement("SELECT sleep(1)")

    assert run_statement(connection, "SELECT 7").rows == [(7,)]


def test_connection_closed_while_idle_is_reopened(connection, mysql_server):
    with connection as driver:
        connection_id = driver.connection_id
    mysql_server.execute(f"KILL {connection_id}")
    wait_until(
        lambda: not mysql_server.execute(f"SELECT 1 FROM information_schema.processlist WHERE id = {connection_id}")
    )

    assert run_statement(connection, "SELECT 7").rows == [(7,)]


def test_statement_over_the_packet_limit_is_not_sent(connection):
    with connection as driver:
        largest_sql = "SELECT 7 -- ".ljust(driver.max_statement_bytes, "x")
        with pytest.raises(DatabaseError, match=r"was not sent.*max_allowed_packet"):
            driver.run_statement(largest_sql + "x")

        assert driver.run_statement(largest_sql).rows == [(7,)]


def test_unix_socket_is_used_and_required_tls_is_not_dropped(own_mysql_server):
    url = own_mysql_server.create_database()
    socket_url = f"mysql://root@/{url.rpartition('/')[2]}?unix_socket={own_mysql_server.socket_path}"
    own_mysql_server.options.append("skip_ssl")
    own_mysql_server.restart()

    with connect(socket_url) as connection:
        assert run_statement(connection, "SELECT 7").rows == [(7,)]
    with connect(f"{url}?ssl-mode=REQUIRED") as connection, pytest.raises(DatabaseUnavailable, match="SSL is required"):
        run_statement(connection, "SELECT 7")


def test_certificate_is_verified_as_requested(own_mysql_server):
    require_program("openssl")
    certificate_path = own_mysql_server.directory / "certificate.pem"
    key_path = own_mysql_server.directory / "key.pem"
    command = [find_program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=other-name"]
    subprocess.run([*command, "-keyout", key_path, "-out", certificate_path], check=True, capture_output=True)
    key_path.chmod(0o644)
    own_mysql_server.options += [f"ssl_cert={certificate_path}", f"ssl_key={key_path}"]
    own_mysql_server.restart()
    url = own_mysql_server.create_database()

    for query in ["", "ssl_mode=REQUIRED", f"ssl_mode=VERIFY_CA&ssl_ca={certificate_path}"]:
        with connect(f"{url}?{query}") as connection:
            assert run_statement(connection, "SHOW STATUS LIKE 'Ssl_cipher'").rows[0][1]
    for query in ["ssl_mode=VERIFY_CA", f"ssl_ca={certificate_path}"]:
        with connect(f"{url}?{query}") as connection, pytest.raises(DatabaseUnavailable, match="Check ssl_ca"):
            run_statement(connection, "SELECT 7")
