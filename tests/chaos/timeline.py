"""The harness's record of faults and enqueues. Times are on the monotonic clock; an interval is `(start, end)`."""

import contextlib
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Acknowledgement(NamedTuple):
    """An enqueue that returned. For a duplicate key, `job_id` is that of an earlier job."""

    uid: str
    job_id: int
    acknowledged_at: float
    key: str | None = None


class Freeze(NamedTuple):
    """A whole machine was stopped, so no supervisor could end its runs."""

    pids: set[int]
    started_at: float
    ended_at: float


@dataclass
class Failover:
    """The lost commits are the difference between the old primary and the promoted replica."""

    lag_started_at: float  # The replica has every commit from before this.
    promoted_at: float  # No client reached the new primary before this.
    lost_jobs: dict[int, str] = field(default_factory=dict)  # Uids by job id.
    lost_claim_numbers: dict[str, range] = field(default_factory=dict)
    running_tokens: dict[str, int] = field(default_factory=dict)  # On the old primary, when it stopped.
    rerouted_at: dict[int, float] = field(default_factory=dict)  # By worker index.

    def has_lost_job(self, job_id, observed_at):
        return job_id in self.lost_jobs and observed_at >= self.lag_started_at

    def has_lost_claim(self, run):
        if run.claim_number not in self.lost_claim_numbers.get(run.uid, ()) or run.started_at < self.lag_started_at:
            return False
        # The new primary issues the same claim numbers again.
        return run.started_at < self.promoted_at or self.running_tokens.get(run.uid) == run.fencing_token


@dataclass
class Timeline:
    acknowledgements: list[Acknowledgement] = field(default_factory=list)
    rolled_back_uids: set[str] = field(default_factory=set)
    freezes: list[Freeze] = field(default_factory=list)
    failovers: list[Failover] = field(default_factory=list)
    probe_interval: tuple[float, float] = (0, 0)
    database_outages: list = field(default_factory=list)
    database_restart_times: list[float] = field(default_factory=list)
    # The rest is by worker index.
    app_names: dict[int, str] = field(default_factory=dict)
    uptimes: dict[int, list] = field(default_factory=dict)
    network_outages: dict[int, list] = field(default_factory=lambda: defaultdict(list))
    blocked_logs: dict[int, list] = field(default_factory=lambda: defaultdict(list))
    claim_request_times: dict[int, list] = field(default_factory=lambda: defaultdict(list))

    def find_lost_claim_failover(self, run):
        return next((failover for failover in self.failovers if failover.has_lost_claim(run)), None)

    def was_frozen(self, run, before):
        return any(
            run.pid in freeze.pids and freeze.started_at < before and freeze.ended_at > run.started_at - 1
            for freeze in self.freezes
        )

    def get_reconnect_time(self, worker_index, failover):
        """Return when the worker first sent a claim request to the new primary."""
        rerouted_at = failover.rerouted_at[worker_index]
        return next((sent_at for sent_at in self.claim_request_times[worker_index] if sent_at >= rerouted_at), math.inf)

    def get_connected_intervals(self, worker_index):
        """Return the intervals in which the worker was running and could reach a working database."""
        outages = [*self.database_outages, *self.network_outages[worker_index]]
        return subtract_intervals(self.uptimes.get(worker_index, []), outages)

    def measure_connected_time(self, worker_index, since, until):
        intervals = self.get_connected_intervals(worker_index)
        return sum(max(min(end, until) - max(start, since), 0) for start, end in intervals)


@contextlib.contextmanager
def record_interval(intervals):
    started_at = time.monotonic()
    try:
        yield
    finally:
        intervals.append((started_at, time.monotonic()))


def subtract_intervals(intervals, excluded):
    remaining = []
    excluded = sorted(excluded)
    for start, end in intervals:
        for excluded_start, excluded_end in excluded:
            if excluded_start < end and excluded_end > start:
                remaining.append((start, excluded_start))
                start = excluded_end
        remaining.append((start, end))
    return [(start, end) for start, end in remaining if start < end]
