"""Every use of psycopg's private or undocumented API.

psycopg has no public client-side timeout, and no public way to wait for a statement that was sent through libpq.
`pyproject.toml` caps psycopg's version because of this module. Before raising the cap, run the contract test
`test_psycopg_internals.py` against the new release.
"""

from typing import Any

import psycopg
from psycopg import generators
from psycopg.errors import _WaitTimeout, error_from_result
from psycopg.pq.abc import PGresult

__all__ = ["PGresult", "TimeoutConnection", "create_error_from_result", "is_wait_timeout"]

_SIGNAL_CHECK_INTERVAL_SECONDS = 0.1  # psycopg's default.


class TimeoutConnection(psycopg.Connection[Any]):
    """A connection on which every wait for the server ends after `timeout_seconds`."""

    timeout_seconds = 30.0

    def wait(self, gen: Any, interval: float = _SIGNAL_CHECK_INTERVAL_SECONDS, timeout: float | None = None) -> Any:
        """Override the method through which psycopg does all network I/O on an open connection."""
        return super().wait(gen, interval, self.timeout_seconds if timeout is None else timeout)

    def wait_for_result(self) -> PGresult:
        """Return the last result of the statement that was sent through `pgconn`. A failed result is not raised."""
        results: list[PGresult] = self.wait(generators.execute(self.pgconn))
        return results[-1]


def is_wait_timeout(error: BaseException) -> bool:
    """Return whether `error` means that `timeout_seconds` passed. Such an error is also a `psycopg.Error`."""
    return isinstance(error, _WaitTimeout)


def create_error_from_result(result: PGresult) -> psycopg.Error:
    """Return the exception that a cursor would raise for a failed `result`."""
    return error_from_result(result)
