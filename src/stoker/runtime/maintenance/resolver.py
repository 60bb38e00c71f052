"""Enforces unique keys, limits, rates and prerequisites, on a thread of its own so that they delay no other job."""

from collections import deque
from collections.abc import Callable, Container, Mapping
from functools import cache

from stoker.core.events import EventBus
from stoker.jobs.definition import JobDefinition
from stoker.runtime.execution.run import Run
from stoker.runtime.service_thread import TimerThread
from stoker.store.cluster import leases
from stoker.store.cluster.leases import Lease
from stoker.store.flow import resolver
from stoker.store.flow.permits import RunStart
from stoker.store.models import QueuePartition, WorkerCapabilities
from stoker.store.store import Store
from stoker.system import clock

_LOCKED_RETRY_SECONDS = 0.005  # While another worker is resolving.
_START_POLL_INTERVAL_SECONDS = 0.02
_BACKLOG_PAUSE_FACTOR = 0.1  # Leaves the connection, and SQLite's write lock, to others between two full rounds.


class Resolver(TimerThread):
    name = "resolver"

    def __init__(
        self,
        events: EventBus,
        *,
        store: Store,
        capabilities: WorkerCapabilities,
        definitions: Mapping[str, JobDefinition],
        claimed_runs: Container[Run],
        on_resolved: Callable[[bool], None],
    ) -> None:
        """`on_resolved` is called after each round, with whether it made a job ready."""
        super().__init__(events)
        self._store = store
        self._capabilities = capabilities
        self._claimed_runs = claimed_runs
        self._on_resolved = on_resolved
        self._capacities = {
            rule.get_id(capabilities.app): rule.capacity
            for definition in definitions.values()
            for rule in definition.semaphore_rules
        }
        self._new_rate_limited_runs: deque[Run] = deque()
        self._rate_limited_runs: list[Run] = []  # Kept until their start times are stored.
        self._observed_workers = {capabilities}
        self._reviewed_workers = {capabilities}

    def apply_capacities(self) -> None:
        """This version of the code may have changed a limit or a rate, and may serve jobs that were parked."""
        resolver.request_availability_scan(self._store, self._capacities)

    def observe_leases(self, all_leases: list[Lease]) -> None:
        self._observed_workers = {self._capabilities, *_list_active_capabilities(all_leases)}
        if self._observed_workers != self._reviewed_workers:
            self.wake()

    def track_starts(self, runs: list[Run]) -> None:
        """A rate counts from a run's real start, which only its worker knows."""
        self._new_rate_limited_runs.extend(runs)
        self.wake()

    def run_iteration(self) -> float:
        observed_workers = self._observed_workers
        if observed_workers != self._reviewed_workers:
            resolver.request_availability_scan(self._store)
            self._reviewed_workers = observed_workers
            self.schedule_next_run(0)
        if self._list_started_runs():
            self.schedule_next_run(0)
        delay = super().run_iteration()
        return min(delay, _START_POLL_INTERVAL_SECONDS) if self._rate_limited_runs else delay

    def process_due_work(self) -> float:
        @cache
        def read_active_workers() -> list[WorkerCapabilities]:
            return _list_active_capabilities(leases.list_leases(self._store))

        def is_served(partition: QueuePartition) -> bool:
            if self._capabilities.can_run(partition):
                return True
            return any(capabilities.can_run(partition) for capabilities in read_active_workers())

        round_started_at = clock()
        started_runs = self._list_started_runs()
        starts = [RunStart(run.job.id, run.job.claim_number, round_started_at - run.started_at) for run in started_runs]
        result = resolver.run_resolver_round(self._store, self._capacities, is_served, starts)
        if result is None:
            self._on_resolved(False)
            return _LOCKED_RETRY_SECONDS
        self._rate_limited_runs = list(set(self._rate_limited_runs).difference(started_runs))
        self._on_resolved(result.has_unblocked_jobs)
        if not result.has_more:
            return 0
        self.schedule_next_run(0)
        return (clock() - round_started_at) * _BACKLOG_PAUSE_FACTOR

    def _list_started_runs(self) -> list[Run]:
        while self._new_rate_limited_runs:
            self._rate_limited_runs.append(self._new_rate_limited_runs.popleft())
        self._rate_limited_runs = [
            run for run in self._rate_limited_runs if run.started_at or run in self._claimed_runs
        ]
        return [
            run for run in self._rate_limited_runs if run.started_at and (run.ended_at or not run.is_process_starting)
        ]


def _list_active_capabilities(all_leases: list[Lease]) -> list[WorkerCapabilities]:
    return [lease.info.capabilities for lease in all_leases if not lease.is_revoked and not lease.is_stopping]
