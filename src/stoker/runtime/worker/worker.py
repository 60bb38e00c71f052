"""The host component for a worker: starts its threads, reports their health, and shuts them down.

`stoker.hosting.host` calls the shutdown hooks in order, and the supervisor enforces the deadline.
"""

import asyncio
import logging
import threading
import time
from functools import partial

from stoker.core.context import AppContext
from stoker.core.fingerprint import create_fingerprint
from stoker.formatting import format_duration
from stoker.hosting.host import Component, Host
from stoker.runtime.leases.lease_manager import LeaseManager
from stoker.runtime.worker.options import WorkerOptions
from stoker.runtime.worker.wiring import WorkerServices
from stoker.store.cluster import programs
from stoker.store.jobs import catalog

_STALL_TIMEOUT_FACTOR = 6  # Of `wedged_after`, as one iteration may wait a minute for a lock.
_CHILD_EXIT_POLL_INTERVAL_SECONDS = 0.005


class Worker(Component):
    name = "the worker"

    def __init__(self, app: AppContext, options: WorkerOptions, lease_manager: LeaseManager) -> None:
        self._app = app
        self._options = options
        self._lease_manager = lease_manager

    async def start(self, host: Host) -> None:
        self._services = WorkerServices(self._app, self._options, self._lease_manager, self.get_health_error)
        try:
            await self._join_cluster()
        except BaseException:
            self._services.close_connections()
            raise
        self._log_start()
        self._lease_manager.worker_state.status.has_started = True
        self._lease_manager.dispatcher_thread = self._services.dispatcher.thread
        for service in self._services.all_threads:
            service.start()
        self._stop_task = asyncio.create_task(self._stop_host_when_ready_to_exit(host))

    async def _join_cluster(self) -> None:
        config = self._app.config
        registry = self._app.registry
        services = self._services
        store = services.maintenance_store
        run_step = self._lease_manager.run_startup_step
        # Before the lease, which would have other workers apply this program's schedules.
        fingerprint = create_fingerprint(registry)
        await run_step(partial(programs.register_program, store, config.name, fingerprint, config.is_named))
        await self._lease_manager.acquire_lease()
        # Before the first claim, which then sees the jobs of dead workers and the current schedules.
        entries = [
            catalog.CatalogEntry.from_definition(config.name, name, definition)
            for name, definition in registry.definitions.items()
        ]
        await run_step(partial(catalog.publish_entries, store, entries, config.aliases))
        await run_step(services.adopter.adopt_at_start)
        await run_step(services.rescuer.run_iteration)
        await run_step(services.resolver.apply_capacities)
        await run_step(services.scheduler.reconcile_schedules)

    def _log_start(self) -> None:
        url = self._app.store_provider.settings.url
        options = self._options
        queues = "all queues" if options.queues is None else f"queues {', '.join(options.queues)}"
        message = f"worker started on {url}: {options.concurrency} at a time, {queues}"
        self._app.events.emit("worker_started", logging.INFO, message, database=str(url))

    async def _stop_host_when_ready_to_exit(self, host: Host) -> None:
        """Stop the host when a burst is over, or when a retiring worker has finished its jobs."""
        await self._services.dispatcher.ready_to_exit.wait_async()
        state = self._lease_manager.worker_state
        if state.is_retiring and not state.is_stopping:
            host.stop_for_replacement()
        elif not host.is_stopping:
            host.stop()

    def get_health_error(self) -> str | None:
        errors = [
            *(service.health_error for service in self._services.all_threads),
            self._services.completer.health_error,
        ]
        return next(filter(None, errors), None) or self._describe_stall()

    def _describe_stall(self) -> str | None:
        """Describe a thread that has made no progress for a long time, although the database has been answering."""
        services = self._services
        now = time.monotonic()
        timeout = self._app.config.liveness.wedged_after * _STALL_TIMEOUT_FACTOR
        for service in (services.dispatcher, services.resolver, services.scheduler, services.rescuer, services.cleaner):
            stalled_since = service.stalled_since
            if stalled_since and now - max(stalled_since, services.dispatcher.last_outage_at) > timeout:
                return f"the {service.name} has made no progress for over {format_duration(timeout)}"
        return None

    def stop_accepting_work(self) -> None:
        self._lease_manager.mark_stopping()
        self._stop_task.cancel()
        for service in self._services.cluster_threads:
            service.stop()
        self._services.dispatcher.wake()

    async def drain(self) -> None:
        services = self._services
        await services.dispatcher.drained.wait_async()
        services.status_reporter.stop()
        services.alert_sender.stop()
        await services.status_reporter.join()
        await services.alert_sender.join()
        await services.rescuer.join()

    async def cancel(self) -> None:
        for run in list(self._services.completer.claimed_runs):
            run.request_stop("release")
        await self._services.dispatcher.drained.wait_async()

    async def stop(self) -> None:
        services = self._services
        services.alert_sender.stop()
        if active_runs := services.completer.list_active_runs():
            names = ", ".join(map(str, active_runs))
            message = f"{names} did not stop, and will be released once this process has ended"
            self._app.events.emit("job_lingering", logging.WARNING, message)
        self._lease_manager.has_unstopped_jobs = not services.dispatcher.drained.is_set()
        threading.Thread(target=self._stop_threads_when_drained, name="stoker-shutdown", daemon=True).start()
        try:
            while services.process_pool.poll(is_stopping=True):
                await asyncio.sleep(_CHILD_EXIT_POLL_INTERVAL_SECONDS)
        finally:
            services.process_pool.kill()

    def _stop_threads_when_drained(self) -> None:
        """A job whose thread did not stop keeps its claim, so the services run until it or the process ends."""
        services = self._services
        services.dispatcher.drained.wait()
        for service in services.all_threads:
            service.stop()
        for service in services.all_threads:
            service.thread.join()
        services.close_connections()
