"""Accumulates a worker's throughput and waiting times for the activity charts, and stores them every few seconds."""

import threading
from operator import attrgetter

from stoker.jobs.outcome import Outcome
from stoker.store.models import ClaimResponse
from stoker.store.reporting import activity
from stoker.store.reporting.activity import ActivityTotals
from stoker.store.store import Store
from stoker.system import clock

_SAVE_INTERVAL_SECONDS = 3

_get_due_at = attrgetter("due_at")


class ActivityRecorder:
    """The dispatcher's thread counts, and the status reporter's thread saves."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals = ActivityTotals()
        self._unsaved_totals: ActivityTotals | None = None
        self._database_time = 0.0
        self._next_save_at = 0.0

    def count_response(self, response: ClaimResponse) -> None:
        due_times = list(map(_get_due_at, response.jobs))
        with self._lock:
            totals = self._totals
            self._database_time = response.now
            totals.succeeded += response.completed_count
            if due_times:
                totals.claimed += len(due_times)
                totals.waited += max(response.now * len(due_times) - sum(due_times), 0)
                totals.longest_wait = max(totals.longest_wait, response.now - min(due_times))

    def count_outcome(self, outcome: Outcome) -> None:
        with self._lock:
            if outcome.kind == "succeeded":
                self._totals.succeeded += 1
            elif outcome.next_state == "failed":
                self._totals.failed += 1
            elif outcome.kind == "failed":
                self._totals.retried += 1

    def save_totals(self, store: Store, *, force: bool = False) -> None:
        """Store the totals if the interval has passed or `force` is set. A failed write is retried by the next call."""
        is_due = force or clock() >= self._next_save_at
        if self._unsaved_totals is None and is_due and self._totals != ActivityTotals():
            self._next_save_at = clock() + _SAVE_INTERVAL_SECONDS
            with self._lock:
                self._unsaved_totals = self._totals
                self._totals = ActivityTotals()
        if self._unsaved_totals is not None:
            activity.add_totals(store, self._database_time, self._unsaved_totals)
            self._unsaved_totals = None
