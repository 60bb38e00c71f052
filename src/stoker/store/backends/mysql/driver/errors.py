"""Maps the error codes of MySQL and MariaDB to Stoker's errors."""

from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.store.errors import Deadlock, RowLocked, StatementTimeout
from stoker.store.url import DatabaseUrl

DUPLICATE_KEY_CODE = 1062
NO_SUCH_TABLE_CODE = 1146
UNKNOWN_VARIABLE_CODE = 1193
NO_SUCH_SAVEPOINT_CODE = 1305
ACCESS_DENIED_CODES = (1044, 1142, 1143, 1227)

_DEADLOCK_CODE = 1213
_ROW_LOCKED_CODES = (1205, 3572)  # A lock wait timeout, and MySQL's code for NOWAIT. MariaDB uses the first for both.
_TIMEOUT_CODES = (1969, 3024)  # MariaDB's max_statement_time, and MySQL's max_execution_time.
_READ_ONLY_CODES = (1036, 1290, 1792, 1836, 1874)
# Retrying any error that is not listed here would hide a fault.
_TRANSIENT_CODES = frozenset(
    [
        *(1152, 1154, 1156, 1158, 1159, 1160, 1161, 1184, 2002, 2003, 2006, 2013, 2055, 4031),  # A lost connection.
        *(1047, 1053, 1317, 1927, 3169),  # A shutdown, a KILL, or a cluster node that is not ready.
        *(3, 1021, 1026, 1030, 1114),  # A full or failing disk.
        *(5, 1037, 1040, 1041, 1135, 1203, 1206, 1226, 1637),  # No memory, connections, locks or undo slots.
        *(1020, 1180, 1412, 3100, 3101),  # A conflict with another transaction or node, or a failed commit.
    ]
)


def get_error_code(error: BaseException) -> int | None:
    """Return the server's code from an error of a driver, of SQLAlchemy or of `run_statement`, if it has one."""
    driver_error = error.__cause__ if isinstance(error, DatabaseError) else getattr(error, "orig", error)
    if driver_error is not None and driver_error.args and isinstance(driver_error.args[0], int):
        return driver_error.args[0]
    return None


def get_error_message(driver_error: BaseException) -> str:
    message = driver_error.args[-1] if get_error_code(driver_error) is not None else driver_error
    return " ".join(str(message).split()).rstrip(".")


def translate_error(url: DatabaseUrl, driver_error: Exception) -> DatabaseError:
    if isinstance(driver_error, TimeoutError):
        return StatementTimeout(f"{url}: timed out waiting for the server's response.")
    if isinstance(driver_error, OSError):
        return DatabaseUnavailable(f"{url}: lost the connection to the server: {get_error_message(driver_error)}.")
    code = get_error_code(driver_error)
    message = f"{url}: {get_error_message(driver_error)} (error {code})."
    if code == _DEADLOCK_CODE:
        return Deadlock(message)
    if code in _ROW_LOCKED_CODES:
        return RowLocked(message)
    if code in _TIMEOUT_CODES:
        return StatementTimeout(message)
    if code in _READ_ONLY_CODES:
        return DatabaseUnavailable(f"{message} Use the URL of the primary server.")
    if code in _TRANSIENT_CODES:
        return DatabaseUnavailable(message)
    if code in ACCESS_DENIED_CODES:
        return DatabaseError(f"{message} Grant SELECT, INSERT, UPDATE and DELETE on Stoker's tables to this user.")
    return DatabaseError(message)


def create_statement_size_error(url: DatabaseUrl, statement_bytes: int, max_statement_bytes: int) -> DatabaseError:
    return DatabaseError(
        f"a statement of {statement_bytes:,} bytes was not sent, since max_allowed_packet on {url} limits it to "
        f"{max_statement_bytes:,} bytes. Store less data in the job, or raise max_allowed_packet."
    )
