"""The kinds of transient database error that the store's callers distinguish."""

from stoker.errors import DatabaseUnavailable


class RowLocked(DatabaseUnavailable):
    """Nothing was changed, because another transaction holds a unique key or a row that the call needs."""


class StatementTimeout(DatabaseUnavailable):
    """A statement timed out. If the database responds to other calls, the statement itself is too slow."""


class Deadlock(DatabaseUnavailable):
    """The database rolled the transaction back to end a deadlock, so it is safe to run it again."""
