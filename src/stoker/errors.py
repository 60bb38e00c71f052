"""Stoker's exception classes. Each message states what was wrong, where, and the remedy."""

from importlib.util import find_spec


class StokerError(Exception):
    """The base class of every error that Stoker raises deliberately.

    `Abort` and `Snooze` are not subclasses, because a job raises them and Stoker catches them.
    """


class ConfigurationError(StokerError, ValueError):
    """A database URL, an option or a declaration is invalid, or an optional dependency is not installed.

    It is also a `ValueError`.
    """

    # The original message, if a prefix that names the job or schedule was added to it.
    unprefixed_message: str | None = None


class ScheduleError(ConfigurationError):
    """A schedule, a cron expression, a recurrence rule or a time zone is invalid."""


class ArgumentError(StokerError, TypeError, ValueError):
    """An argument, a result or a checkpoint cannot be stored as JSON and restored unchanged.

    Raised when a call does not match the job's signature, when a value does not match its annotation, and when a
    value is larger than 1 MiB or nested more than 100 levels deep. It is also a `TypeError` and a `ValueError`.
    """


class TransactionError(StokerError, ValueError):
    """The object passed as `tx` cannot make the write part of a transaction on Stoker's database.

    Raised when its type is unsupported, when it is connected to another database, when it is in autocommit mode
    outside a transaction, and when an async connection is passed to a synchronous method. It is also a `ValueError`.
    """


class DatabaseError(StokerError):
    """A database operation failed. This is the base class of `DatabaseUnavailable` and `SchemaError`."""


class DatabaseUnavailable(DatabaseError):
    """The database is unreachable, locked or full. The same call may succeed later.

    If the connection broke during a commit, the write may have been committed.
    """


class SchemaError(DatabaseError):
    """Stoker's tables are missing or have an incompatible version, or the server's version or encoding is unsupported.

    Retrying does not help until the database is migrated or upgraded.
    """


class NotFound(StokerError, LookupError):
    """The requested job, batch or schedule does not exist. A finished job may have been pruned from history.

    It is also a `LookupError`.
    """


class WrongState(StokerError):
    """The state of the job or schedule does not allow the operation.

    Examples are retrying a job that is running, and removing a schedule that is declared in code.
    """


class JobFailed(StokerError):
    """The job failed or was cancelled, so it has no result. Raised by `Handle.result` and `Handle.aresult`."""


class RunSuperseded(StokerError):
    """The current run no longer holds its job, so its write was rejected.

    Raised inside a job by `checkpoint` and `complete_in` when the job has finished or another worker has claimed it.
    Let it propagate, which ends the run.
    """

    def __str__(self) -> str:
        return (
            "this run no longer holds its job, which has finished or been claimed by another worker. "
            "Let this error propagate to end the run."
        )


class ChannelFull(StokerError):
    """The channel already holds `capacity` items. Raised by `Channel.put_nowait`."""


class ChannelClosed(StokerError):
    """The channel accepts no items, because its app has not started or has stopped."""


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise `ConfigurationError` unless all `modules` are installed. `extra` provides them, and `feature` uses them."""
    if not all(map(find_spec, modules)):
        raise ConfigurationError(
            f'{feature} needs the extra "{extra}". Install it with: pip install "path/to/stoker[{extra}]"'
        )
