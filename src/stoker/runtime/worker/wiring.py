"""Creates the threads of one worker, and connects them to each other."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from functools import partial

from stoker.core.context import AppContext
from stoker.runtime.execution.process_pool import ProcessPool
from stoker.runtime.execution.run import ExecutionContext, Run
from stoker.runtime.leases.lease_manager import LeaseManager
from stoker.runtime.maintenance.alert_sender import AlertSender
from stoker.runtime.maintenance.cleaner import Cleaner
from stoker.runtime.maintenance.notification_listener import NotificationThread
from stoker.runtime.maintenance.ownership import UnownedJobAdopter
from stoker.runtime.maintenance.rescuer import Rescuer
from stoker.runtime.maintenance.resolver import Resolver
from stoker.runtime.maintenance.scheduler import Scheduler
from stoker.runtime.maintenance.status_reporter import StatusReporter
from stoker.runtime.service_thread import ServiceThread
from stoker.runtime.worker.completer import JobCompleter
from stoker.runtime.worker.dispatcher import Dispatcher
from stoker.runtime.worker.job_monitor import JobMonitor
from stoker.runtime.worker.options import WorkerOptions
from stoker.runtime.worker.prefetch import PrefetchController
from stoker.runtime.worker.slot_pool import SlotPool
from stoker.store.cluster.leases import Lease
from stoker.store.models import DueTimes

_STATEMENT_TIMEOUT_SECONDS = 10
_DISPATCHER_STALL_SECONDS = 0.5


class WorkerServices:
    def __init__(
        self,
        app: AppContext,
        options: WorkerOptions,
        lease_manager: LeaseManager,
        get_health_error: Callable[[], str | None],
    ) -> None:
        config = app.config
        events = app.events
        definitions = dict(app.registry.definitions)
        worker_info = lease_manager.worker_info
        supervisor = lease_manager.supervisor
        loop = asyncio.get_running_loop()
        self._worker_state = lease_manager.worker_state

        # The claim loop has a connection of its own, so that no other thread can delay it.
        store = app.store_provider.get_store()
        self._dispatcher_store = store.open_dedicated(_STATEMENT_TIMEOUT_SECONDS)
        self.maintenance_store = store.open_dedicated(_STATEMENT_TIMEOUT_SECONDS)

        self.process_pool = ProcessPool(app, worker_info.lock_name, supervisor.load_app if supervisor else None)
        self.completer = JobCompleter(events, self._dispatcher_store, config.name)
        slots = SlotPool(
            options.concurrency,
            loop=loop,
            worker_state=self._worker_state,
            events=events,
            process_pool=self.process_pool,
        )
        self.dispatcher = Dispatcher(
            events,
            store=self._dispatcher_store,
            capabilities=worker_info.capabilities,
            execution_context=ExecutionContext(
                providers=app.registry.providers,
                loop=loop,
                context_variables=contextvars.copy_context(),
                get_store=app.store_provider.get_store,
                stop_flag=self._worker_state,
                definitions=app.registry.definitions,
                lock_name=worker_info.lock_name,
            ),
            worker_state=self._worker_state,
            slots=slots,
            completer=self.completer,
            prefetch=PrefetchController(),
            on_due_times=self._schedule_timers,
            on_rate_limited_runs=self._track_rate_limited_runs,
            max_jobs=options.max_jobs,
            burst=options.burst,
        )
        slots.on_finish = self.dispatcher.wake
        notify_new_work = self.dispatcher.notify_new_work

        self.resolver = Resolver(
            events,
            store=self.maintenance_store,
            capabilities=worker_info.capabilities,
            definitions=definitions,
            claimed_runs=self.completer.claimed_runs,
            on_resolved=self.dispatcher.request_head_scan,
        )
        self.adopter = UnownedJobAdopter(
            events,
            store=self.maintenance_store,
            app_name=config.name,
            app_aliases=config.aliases,
            definitions=definitions,
            on_adopted=notify_new_work,
        )
        self.scheduler = Scheduler(
            events, store=self.maintenance_store, revision=lease_manager.revision, on_fired=notify_new_work
        )
        self.rescuer = Rescuer(
            events,
            store=self.maintenance_store,
            app_name=config.name,
            worker_state=self._worker_state,
            liveness=config.liveness,
            on_leases=self._observe_leases,
            on_recovered=notify_new_work,
        )
        self.cleaner = Cleaner(events, store=self.maintenance_store, config=config)
        self.alert_sender = AlertSender(
            events,
            store=self.maintenance_store,
            config=config,
            registry=app.registry,
            loop=loop,
            on_sent=notify_new_work,
        )
        self.status_reporter = StatusReporter(
            events,
            store=self.maintenance_store,
            worker_info=worker_info,
            lease_state=self._worker_state.lease,
            activity_recorder=self.completer.activity_recorder,
            get_health_error=get_health_error,
            on_alert=partial(self.alert_sender.schedule_next_run, 0),
        )
        job_monitor = JobMonitor(
            events,
            completer=self.completer,
            process_pool=self.process_pool,
            status_reporter=self.status_reporter,
            worker_state=self._worker_state,
            liveness=config.liveness,
            supervisor=supervisor,
            on_change=self._handle_monitor_change,
        )
        notification_thread = NotificationThread(events, store.create_listener(), notify_new_work)

        # These stop when a shutdown begins. The others run until the last job has ended.
        self.cluster_threads: list[ServiceThread] = [
            self.scheduler,
            self.resolver,
            self.adopter,
            self.rescuer,
            self.cleaner,
        ]
        self.all_threads: list[ServiceThread] = [
            job_monitor,
            self.dispatcher,
            notification_thread,
            self.alert_sender,
            self.status_reporter,
            *self.cluster_threads,
        ]

    def close_connections(self) -> None:
        self._dispatcher_store.close()
        self.maintenance_store.close()

    def _schedule_timers(self, due_times: DueTimes) -> None:
        self.scheduler.schedule_next_run(due_times.next_tick)
        self.alert_sender.schedule_next_run(due_times.next_alert)
        self.resolver.schedule_next_run(due_times.next_resolver_item)
        self.adopter.schedule_next_run(due_times.next_adoption)

    def _track_rate_limited_runs(self, runs: list[Run]) -> None:
        self.resolver.track_starts(runs)

    def _observe_leases(self, all_leases: list[Lease]) -> None:
        self.scheduler.observe_leases(all_leases)
        self.resolver.observe_leases(all_leases)
        # The dispatcher would notice a failover, but it can be blocked, as in a write to the log.
        stalled_since = self.dispatcher.stalled_since
        if stalled_since and time.monotonic() - stalled_since > _DISPATCHER_STALL_SECONDS:
            self.dispatcher.reconciler.stop_stale_runs(self.maintenance_store, self._worker_state.lease.worker_id)

    def _handle_monitor_change(self) -> None:
        self.dispatcher.wake()
        self.status_reporter.wake()
