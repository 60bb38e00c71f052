"""Drives a worker's dispatcher and maintenance services one step at a time, on the test's thread and clock."""

import asyncio
import contextvars
import math
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from stoker.core.context import AppContext
from stoker.hosting.channel import ChannelGroup
from stoker.hosting.loops import PeriodicLoop
from stoker.runtime.execution.invocation import call_async, call_sync
from stoker.runtime.execution.run import ExecutionContext, Run
from stoker.runtime.leases.shared_state import SharedWorkerState
from stoker.runtime.maintenance.alert_sender import AlertSender
from stoker.runtime.maintenance.ownership import UnownedJobAdopter
from stoker.runtime.maintenance.resolver import Resolver
from stoker.runtime.maintenance.scheduler import Scheduler
from stoker.runtime.service_thread import TimerThread
from stoker.runtime.worker.completer import JobCompleter
from stoker.runtime.worker.dispatcher import Dispatcher
from stoker.runtime.worker.prefetch import PrefetchController
from stoker.store.jobs import catalog
from stoker.store.models import DueTimes, WorkerCapabilities
from stoker.store.schedules.revisions import AppRevision
from stoker.system import clock


@dataclass
class ManualClock:
    now: float


class _ManualSlot:
    """The dispatcher's `Slots`: at most one run, which the engine executes. While `size` is 0, nothing is claimed."""

    assigned_count = 0
    waiting_count = 0
    is_event_loop_blocked = False

    def __init__(self) -> None:
        self.size = 0
        self.claimed_runs: list[Run] = []
        self.finished_runs: list[Run] = []

    def add_runs(self, runs: list[Run]) -> None:
        self.claimed_runs += runs

    def take_finished_runs(self) -> list[Run]:
        finished_runs = self.finished_runs
        self.finished_runs = []
        return finished_runs

    def take_waiting_runs(self) -> list[Run]:
        return []

    def take_event_loop_runs(self) -> list[Run]:
        return []


class Engine:
    def __init__(
        self,
        app: AppContext,
        test_clock: ManualClock,
        loop: asyncio.AbstractEventLoop,
        on_run_ended: Callable[[Run], None],
    ) -> None:
        self._channels = app.registry.channels
        self._clock = test_clock
        self._loop = loop
        self._on_run_ended = on_run_ended
        self._due_times: DueTimes | None = None
        self.next_due_at = test_clock.now  # Valid once `run_next_step` has returned False.
        self._create_services(app)
        loops = [create_loop() for create_loop in app.registry.loop_factories]
        self._periodic_due_times = {loop: test_clock.now for loop in loops if isinstance(loop, PeriodicLoop)}

    def _create_services(self, app: AppContext) -> None:
        config = app.config
        events = app.events
        registry = app.registry
        definitions = registry.definitions
        store = app.store_provider.get_store()
        capabilities = WorkerCapabilities(config.name, frozenset(definitions))
        worker_state = SharedWorkerState.create_local()
        worker_state.lease.worker_id = 1
        worker_state.lease.lease_valid_until = math.inf
        worker_state.lease.effective_concurrency = 1

        self._slot = _ManualSlot()
        self._completer = JobCompleter(events, store, config.name)
        self._resolver = Resolver(
            events,
            store=store,
            capabilities=capabilities,
            definitions=definitions,
            claimed_runs=self._completer.claimed_runs,
            on_resolved=_ignore,
        )
        self._dispatcher = Dispatcher(
            events,
            store=store,
            capabilities=capabilities,
            execution_context=ExecutionContext(
                providers=registry.providers,
                loop=self._loop,
                context_variables=contextvars.copy_context(),
                get_store=app.store_provider.get_store,
                stop_flag=worker_state,
                definitions=definitions,
            ),
            worker_state=worker_state,
            slots=self._slot,
            completer=self._completer,
            prefetch=PrefetchController(max_prefetch_count=0),
            on_due_times=self._set_due_times,
            on_rate_limited_runs=self._resolver.track_starts,
        )
        revision = AppRevision.from_schedules(
            config.name, registry.schedules, config.keep_succeeded_seconds, config.keep_failed_seconds
        )
        self._scheduler = Scheduler(events, store=store, revision=revision, on_fired=_ignore)
        self._adopter = UnownedJobAdopter(
            events, store=store, app_name=config.name, app_aliases=(), definitions=definitions, on_adopted=_ignore
        )
        self._alert_sender = AlertSender(
            events, store=store, config=config, registry=registry, loop=self._loop, on_sent=_ignore
        )
        self._scheduler.reconcile_schedules()
        catalog.publish_entries(
            store, [catalog.CatalogEntry.from_definition(config.name, name, job) for name, job in definitions.items()]
        )

    def run_next_step(self) -> bool:
        """Do one piece of work that is due. Returns False if there is none."""
        if any(channel.is_busy for channel in self._channels):
            self.run_on_loop(ChannelGroup(self._channels).drain())
            return True
        due_times = self._run_dispatcher(slot_count=0)
        if service := self._find_due_service(due_times):
            service.process_due_work()
            return True
        if self._run_next_job():
            return True
        now = self._clock.now
        for loop, due_at in self._periodic_due_times.items():
            if due_at <= now:
                self._periodic_due_times[loop] += loop.interval_seconds
                self.run_on_loop(loop.run_once())
                return True
        delays = (due_times.next_job, due_times.next_tick, due_times.next_alert, due_times.next_resolver_item)
        stored_due_times = [now + delay for delay in delays if delay is not None]
        self.next_due_at = min([*self._periodic_due_times.values(), *stored_due_times], default=math.inf)
        return self.next_due_at <= now

    def run_on_loop[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _set_due_times(self, due_times: DueTimes) -> None:
        self._due_times = due_times

    def _run_dispatcher(self, *, slot_count: int) -> DueTimes:
        """Record the finished run, claim up to `slot_count` jobs, and return what is due next."""
        self._slot.size = slot_count
        self._due_times = None
        while self._due_times is None:  # The dispatcher repeats an iteration whose successes were diverted.
            self._dispatcher.request_head_scan(has_ready_jobs=False)
            self._dispatcher.run_iteration()
        return self._due_times

    def _find_due_service(self, due_times: DueTimes) -> TimerThread | None:
        for service, delay in (
            (self._scheduler, due_times.next_tick),
            (self._resolver, due_times.next_resolver_item),
            (self._adopter, due_times.next_adoption),
            (self._alert_sender, due_times.next_alert),
        ):
            if delay is not None and delay <= 0:
                return service
        return None

    def _run_next_job(self) -> bool:
        """Return whether a job was claimed. The dispatcher releases one that lacks a permit without running it."""
        self._run_dispatcher(slot_count=1)
        if not self._slot.claimed_runs:
            return bool(self._completer.claimed_runs)
        run = self._slot.claimed_runs.pop()
        self._execute_run(run)
        if run.definition.rate:
            self._resolver.process_due_work()  # Stores the start time, before the test's clock moves.
        self._slot.finished_runs.append(run)
        self._run_dispatcher(slot_count=0)
        self._on_run_ended(run)
        return True

    def _execute_run(self, run: Run) -> None:
        context = contextvars.copy_context()
        if run.definition.is_async:
            outcome = context.run(self.run_on_loop, call_async(run))
        else:
            outcome = context.run(call_sync, run)
        if outcome.rejected_by:  # No other version of the code will come.
            outcome = replace(outcome, kind="failed", next_state="failed", rejected_by=None)
        run.outcome = replace(outcome, output=run.output)
        run.started_at = clock()
        run.ended_at = run.started_at  # On the test's clock, a run takes no time.


def _ignore(*_: object) -> None:
    """The engine polls before each step, so it needs no wake-up."""
