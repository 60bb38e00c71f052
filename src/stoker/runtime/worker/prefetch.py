"""Decides how many jobs to claim beyond the free slots. Pure: the caller passes the time."""

_HORIZON_SECONDS = 0.01  # Prefetch the jobs that should start within this time.
_RELEASE_TIMEOUT_SECONDS = 0.1  # Release the jobs that have not started after this time.
_MAX_GROWTH_FACTOR = 8
_MIN_ELAPSED_SECONDS = 1e-6
MAX_PREFETCH_COUNT = 2000


class PrefetchController:
    def __init__(self, max_prefetch_count: int = MAX_PREFETCH_COUNT) -> None:
        self._max_prefetch_count = max_prefetch_count
        self.prefetch_count = 0
        self._delivered_at = 0.0  # When the oldest job that waits for a slot was claimed, approximately.

    @property
    def release_at(self) -> float:
        """The time after which the jobs that still wait for a slot are released to other workers."""
        return self._delivered_at + _RELEASE_TIMEOUT_SECONDS

    def reset(self) -> None:
        self.prefetch_count = 0

    def record_throughput(self, finished_count: int, elapsed_seconds: float) -> None:
        """Set the prefetch count from the rate at which the last batch of runs finished."""
        jobs_per_second = finished_count / max(elapsed_seconds, _MIN_ELAPSED_SECONDS)
        growth_limit = _MAX_GROWTH_FACTOR * max(self.prefetch_count, finished_count)
        self.prefetch_count = int(min(jobs_per_second * _HORIZON_SECONDS, growth_limit, self._max_prefetch_count))

    def record_delivery(self, *, waiting_count: int, previous_claim_at: float, now: float) -> None:
        """Record that claimed jobs are added behind `waiting_count` jobs that have no slot yet."""
        if not waiting_count:
            self._delivered_at = now
        elif waiting_count <= self.prefetch_count:  # Only the previous batch is left.
            self._delivered_at = max(self._delivered_at, previous_claim_at)

    def compute_claim_limit(self, *, slot_count: int, assigned_count: int) -> int:
        """Return how many jobs to claim, given `assigned_count` jobs that are running or waiting for a slot."""
        free_slot_count = max(slot_count - assigned_count, 0)
        # The next batch is fetched while the current one runs, so two batches may be outstanding.
        remaining_capacity = slot_count + 2 * self.prefetch_count - assigned_count
        return max(min(free_slot_count + self.prefetch_count, remaining_capacity), 0)
