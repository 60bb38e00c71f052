"""Decides when the dispatcher next polls the database, and from where it scans. Pure: the caller passes the time."""

import math

from stoker.store.models import ClaimRequest, ClaimResponse

_MIN_INTERVAL_SECONDS = 0.01
_MAX_INTERVAL_SECONDS = 1.5
_MIN_INTERVAL_WHEN_FULL_SECONDS = 0.05  # With no free slot and no success to record, a poll only finds cancellations.
_MAX_FLUSH_DELAY_SECONDS = 0.05
# Dead index entries make a scan from the head slow. This limits such scans to a tenth of the time.
_HEAD_SCAN_PAUSE_FACTOR = 9


class PollScheduler:
    def __init__(self) -> None:
        self.last_poll_at = 0.0
        self.last_queue = ""  # Queues take turns, starting after this one.
        self._cursor = ""
        self._interval_seconds = _MIN_INTERVAL_SECONDS
        self._next_head_scan_at = 0.0
        self._next_job_due_at = math.inf
        self._backlog_since = 0.0  # Since when every claim has returned a full batch, or 0.

    def reset_interval(self) -> None:
        """Undo the backoff, as there may be new work. Any thread may call this."""
        self._interval_seconds = _MIN_INTERVAL_SECONDS

    def discard_cursor(self) -> None:
        """Make the next poll scan from the head of the queue."""
        self._next_head_scan_at = 0

    def force_head_scan(self) -> None:
        """Make the next poll scan from the head, and happen at once even if no slot is free."""
        self._next_head_scan_at = 0
        self.last_poll_at = 0

    def get_cursor(self, now: float) -> str | None:
        """Return where the next claim resumes, or None to scan from the head."""
        return None if now >= self._next_head_scan_at else self._cursor

    def get_delay_when_full(self, now: float) -> float:
        """Return the seconds until a poll that neither claims nor records anything is worthwhile."""
        return self.last_poll_at + _MIN_INTERVAL_WHEN_FULL_SECONDS - now

    def should_delay_flush(self, now: float) -> bool:
        """Outcomes other than plain successes take several statements, so a backlog lets them accumulate briefly."""
        return bool(self._backlog_since) and now < self._backlog_since + _MAX_FLUSH_DELAY_SECONDS

    def reset_flush_delay(self) -> None:
        self._backlog_since = 0

    def record_poll(self, request: ClaimRequest, response: ClaimResponse, now: float) -> float:
        """Record a completed poll, and return the time of the next."""
        self.last_poll_at = now
        self.last_queue = response.last_queue
        self._cursor = response.cursor
        if due_times := response.due_times:  # Only a scan from the head returns them.
            self._next_head_scan_at = now + _HEAD_SCAN_PAUSE_FACTOR * response.scan_seconds
            if due_times.next_job is None:
                self._next_job_due_at = math.inf
            elif due_times.next_job > 0:
                self._next_job_due_at = now + due_times.next_job
            else:
                self._next_job_due_at = now + _MIN_INTERVAL_SECONDS

        if request.claim_limit and len(response.jobs) == request.claim_limit:
            self._backlog_since = self._backlog_since or now
            return now
        if self._backlog_since:
            self.reset_flush_delay()
            return now
        next_poll_at = min(now + self._interval_seconds, max(self._next_job_due_at, self._next_head_scan_at))
        self._interval_seconds = min(self._interval_seconds * 2, _MAX_INTERVAL_SECONDS)
        if due_times is None and (request.claim_limit or request.successes):
            return min(next_poll_at, self._next_head_scan_at)  # Only a scan from the head proves a queue empty.
        return next_poll_at
