"""The checks of a MySQL or MariaDB server for `stoker doctor`."""

from stoker.errors import DatabaseError
from stoker.formatting import format_duration
from stoker.store.backend import OldReader, UnsafeSetting
from stoker.store.backends.mysql.driver import errors
from stoker.store.backends.mysql.driver.managed_connection import DriverConnection
from stoker.store.backends.mysql.schema import read_variables

# InnoDB purges for the whole server, so a transaction in any database counts. `trx_started` is in the system time zone.
_SELECT_TRANSACTIONS = """
    SELECT trx_mysql_thread_id, process.user, TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(NOW(), '+00:00', 'SYSTEM'))
    FROM information_schema.innodb_trx
    LEFT JOIN information_schema.processlist AS process ON process.id = trx_mysql_thread_id
    WHERE trx_mysql_thread_id NOT IN (0, CONNECTION_ID())
    ORDER BY trx_started
"""
_DURABLE_FLUSH_VALUES = ("1", "3")  # 3 exists only in MariaDB, and flushes more often than 1.


def find_old_readers(driver: DriverConnection, min_age_seconds: float) -> list[OldReader]:
    """Return the transactions that are older than `min_age_seconds`, or none without the PROCESS privilege."""
    try:
        rows = driver.run_statement(_SELECT_TRANSACTIONS).rows
    except DatabaseError as error:
        if errors.get_error_code(error) in errors.ACCESS_DENIED_CODES:
            return []
        raise
    return [
        OldReader(
            f"a transaction of {user} in connection {connection_id} has held back InnoDB's purge for "
            f"{format_duration(age_seconds)}, so deleted rows accumulate",
            f"Find out whose it is. To end it, run KILL {connection_id}.",
        )
        for connection_id, user, age_seconds in rows
        if age_seconds > min_age_seconds
    ]


def find_unsafe_settings(driver: DriverConnection) -> list[UnsafeSetting]:
    variables = read_variables(driver, "innodb_flush_log_at_trx_commit", "log_bin", "sync_binlog")
    unsafe_settings = []
    flush_value = variables["innodb_flush_log_at_trx_commit"]
    if flush_value not in _DURABLE_FLUSH_VALUES:
        message = f"innodb_flush_log_at_trx_commit is {flush_value}, so a crash can lose the jobs committed last"
        unsafe_settings.append(UnsafeSetting(message, "Set innodb_flush_log_at_trx_commit to 1."))
    if variables["log_bin"] == "ON" and variables["sync_binlog"] != "1":
        message = f"sync_binlog is {variables['sync_binlog']}, so a power failure can lose commits from the binary log"
        unsafe_settings.append(UnsafeSetting(message, "Set sync_binlog to 1."))
    return unsafe_settings
