"""Decides when a worker completes and claims on two connections at once, since a server session uses one core."""

from typing import Any

from stoker.errors import DatabaseUnavailable
from stoker.store.managed_connection import ManagedServerConnection
from stoker.store.models import ClaimRequest, ClaimResponse
from stoker.system import clock

_MIN_PARALLEL_BATCH_SIZE = 40  # For smaller batches, a second connection costs more than it saves.
_IDLE_TIMEOUT_SECONDS = 2
_RETRY_INTERVAL_SECONDS = 60


class SecondaryConnectionPolicy:
    """Keeps the connection that records successes open only while batches are large."""

    def __init__(self, connection: ManagedServerConnection[Any]) -> None:
        self._connection = connection
        self._close_at = 0.0
        self._retry_at = 0.0

    def try_open_for(self, request: ClaimRequest) -> bool:
        """Return whether `request` should use the secondary connection, which is then open."""
        is_large = min(len(request.successes), request.claim_limit) >= _MIN_PARALLEL_BATCH_SIZE
        if is_large and clock() >= self._retry_at:
            try:
                with self._connection:
                    self._close_at = clock() + _IDLE_TIMEOUT_SECONDS
                    return True
            except DatabaseUnavailable:  # The server may be at its connection limit.
                self._retry_at = clock() + _RETRY_INTERVAL_SECONDS
        if clock() > self._close_at:
            self._connection.close()
        return False


def merge_parallel_results(request: ClaimRequest, response: ClaimResponse, completed_count: int) -> ClaimResponse:
    """Return the response to `request`, given that of its claim and the count from the secondary connection."""
    if response.due_times and len(response.jobs) < request.claim_limit:
        # The claim could not see the resolver items that these successes inserted.
        response.due_times.next_resolver_item = 0
    return response._replace(completed_count=completed_count)
