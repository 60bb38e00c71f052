"""Every use of PyMySQL's private API.

PyMySQL connects, authenticates and sends. This module reads the responses itself, since PyMySQL creates an object for
each packet and makes several calls for each value, which would dominate the cost of a claim. `pyproject.toml` caps
PyMySQL's version because of this module. Before raising the cap, run `test_managed_connection.py` on the new release.
"""

import ssl
from collections.abc import Callable
from typing import Any

import pymysql
from pymysql.constants import COMMAND, FIELD_TYPE, SERVER_STATUS
from pymysql.err import raise_mysql_exception

from stoker.store.backends.mysql.driver.connect_arguments import create_unverified_tls_context
from stoker.store.backends.mysql.driver.results import StatementResult

type _Converter = Callable[[bytes], object]

_HEADER_BYTES = 4  # A payload length of three bytes, and a sequence number.
_MAX_PAYLOAD_BYTES = 0xFFFFFF  # A payload of this length continues in the next packet.

_OK_MARKER = 0x00
_NULL_MARKER = 0xFB  # A smaller first byte of a length-encoded integer is its value.
_EOF_MARKER = 0xFE
_ERROR_MARKER = 0xFF
_INTEGER_BYTES_BY_MARKER = {0xFC: 2, 0xFD: 3, 0xFE: 8}
_MAX_EOF_PAYLOAD_BYTES = 8  # A longer payload that starts with `_EOF_MARKER` is a row.
_EOF_STATUS_OFFSET = 3
_COLUMN_TYPE_OFFSET = -6  # From the end of a column definition.


def _convert_decimal(value: bytes) -> int | float:
    return float(value) if b"." in value else int(value)


# A value of any other type is decoded as UTF-8.
_CONVERTERS_BY_TYPE: dict[int, _Converter] = {
    FIELD_TYPE.TINY: int,
    FIELD_TYPE.SHORT: int,
    FIELD_TYPE.INT24: int,
    FIELD_TYPE.LONG: int,
    FIELD_TYPE.LONGLONG: int,
    FIELD_TYPE.FLOAT: float,
    FIELD_TYPE.DOUBLE: float,
    FIELD_TYPE.DECIMAL: _convert_decimal,
    FIELD_TYPE.NEWDECIMAL: _convert_decimal,
}


class _PymysqlConnection(pymysql.Connection):
    def _create_ssl_ctx(self, sslp: Any) -> ssl.SSLContext:
        """For optional TLS, PyMySQL would load the system's CA certificates on each connection and not use them."""
        return sslp if isinstance(sslp, ssl.SSLContext) else create_unverified_tls_context()


class ProtocolConnection:
    """Sends text queries and reads their results. A failure in the middle of a response closes the connection."""

    def __init__(self, connect_arguments: dict[str, Any]) -> None:
        connection: Any = _PymysqlConnection(**connect_arguments)
        self._connection = connection
        self._read: Callable[[int], bytes] = connection._rfile.read
        self._server_status = 0
        self.timeout_seconds: float = connect_arguments["read_timeout"]

    @property
    def closed(self) -> bool:
        return not self._connection.open

    @property
    def is_in_transaction(self) -> bool:
        """Whether a transaction was open after the last statement that succeeded."""
        return bool(self._server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def fileno(self) -> int:
        return int(self._connection._sock.fileno())

    def close(self) -> None:
        if not self.closed:
            self._connection.close()

    def _run_query(self, sql: bytes) -> StatementResult:
        """Return the last result of `sql`. Raises PyMySQL's error for a server error, or else an `OSError`."""
        connection = self._connection
        if not connection.open:
            raise ConnectionError("the connection was closed after an earlier error")
        connection._write_timeout = self.timeout_seconds  # Sending sets this on the socket, so it covers reads too.
        try:
            connection._execute_command(COMMAND.COM_QUERY, sql)
        except BaseException as error:
            connection._force_close()
            if isinstance(error, pymysql.Error) and isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise
        try:
            result = self._read_result()
            while self._server_status & SERVER_STATUS.SERVER_MORE_RESULTS_EXISTS:
                result = self._read_result()
        except pymysql.Error:
            raise  # An error packet ends the response, so the connection stays usable.
        except BaseException:
            connection._force_close()
            raise
        return result

    def _read_result(self) -> StatementResult:
        payload = self._read_payload()
        if payload[0] == _ERROR_MARKER:
            raise_mysql_exception(payload)
        if payload[0] == _OK_MARKER:
            row_count, offset = _decode_integer(payload, 1)
            last_insert_id, offset = _decode_integer(payload, offset)
            self._server_status = payload[offset] | payload[offset + 1] << 8
            return StatementResult([], row_count, last_insert_id)
        column_count, _ = _decode_integer(payload, 0)
        column_types = [self._read_payload()[_COLUMN_TYPE_OFFSET] for _ in range(column_count)]
        self._read_payload()  # The EOF packet that ends the column definitions.
        rows = self._read_rows([_CONVERTERS_BY_TYPE.get(column_type, bytes.decode) for column_type in column_types])
        return StatementResult(rows, len(rows), 0)

    def _read_rows(self, converters: list[_Converter]) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        while True:
            payload = self._read_payload()
            if payload[0] >= _EOF_MARKER:
                if payload[0] == _ERROR_MARKER:
                    raise_mysql_exception(payload)
                if len(payload) <= _MAX_EOF_PAYLOAD_BYTES:
                    self._server_status = payload[_EOF_STATUS_OFFSET] | payload[_EOF_STATUS_OFFSET + 1] << 8
                    return rows
            row: list[object] = []
            offset = 0
            for convert in converters:
                length = payload[offset]
                if length < _NULL_MARKER:
                    start = offset + 1
                elif length == _NULL_MARKER:
                    row.append(None)
                    offset += 1
                    continue
                else:
                    length, start = _decode_integer(payload, offset)
                offset = start + length
                row.append(convert(payload[start:offset]))
            rows.append(tuple(row))

    def _read_payload(self) -> bytes:
        header = self._read(_HEADER_BYTES)
        length = int.from_bytes(header, "little") & _MAX_PAYLOAD_BYTES
        payload = self._read(length)
        if len(header) < _HEADER_BYTES or len(payload) < length:
            raise ConnectionError("the server closed it")
        return payload + self._read_payload() if length == _MAX_PAYLOAD_BYTES else payload


def _decode_integer(payload: bytes, offset: int) -> tuple[int, int]:
    """Return the length-encoded integer at `offset`, and the offset that follows it."""
    marker = payload[offset]
    if marker < _NULL_MARKER:
        return marker, offset + 1
    end = offset + 1 + _INTEGER_BYTES_BY_MARKER[marker]
    return int.from_bytes(payload[offset + 1 : end], "little"), end
