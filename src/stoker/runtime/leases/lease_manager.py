"""The host component that acquires and releases a worker's lease. `heartbeat` renews it, and the rescuer revokes it.

The component starts before the services, so that the lease is released last.
"""

import asyncio
import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable

from stoker.core.context import AppContext
from stoker.errors import DatabaseError, DatabaseUnavailable
from stoker.hosting.host import Component, Host
from stoker.hosting.thread_pool import ThreadPool
from stoker.runtime.leases import lock_file
from stoker.runtime.leases.expiry_tracker import LeaseExpiryTracker
from stoker.runtime.leases.heartbeat import Heartbeat
from stoker.runtime.leases.shared_state import SharedWorkerState, WorkerPhase
from stoker.runtime.supervisor.messages import LeaseRequest, SupervisorLink
from stoker.runtime.worker.options import WorkerOptions
from stoker.store.cluster.leases import WorkerInfo
from stoker.store.models import WorkerCapabilities
from stoker.store.schedules.revisions import AppRevision

_CONNECTION_CHECK_TIMEOUT_SECONDS = 10
_OUTAGE_RETRY_SECONDS = 0.5
_LEASE_POLL_INTERVAL_SECONDS = 0.002


class LeaseManager(Component):
    name = "the lease"

    def __init__(self, app: AppContext, options: WorkerOptions, supervisor: SupervisorLink | None) -> None:
        self._app = app
        self.supervisor = supervisor
        self.worker_state = supervisor.worker_state if supervisor else SharedWorkerState.create_local()
        config = app.config
        definitions = app.registry.definitions
        self.revision = AppRevision.from_schedules(
            config.name, app.registry.schedules, config.keep_succeeded_seconds, config.keep_failed_seconds
        )
        self.worker_info = WorkerInfo(
            capabilities=WorkerCapabilities(
                app=config.name,
                names=frozenset(definitions),
                queues=None if options.queues is None else frozenset(options.queues),
                signatures=frozenset(definition.signature_hash for definition in definitions.values()),
            ),
            revision=self.revision.revision,
            concurrency=options.concurrency,
            host=socket.gethostname(),
            pid=os.getpid(),
            lock_name=supervisor.lock_name if supervisor else lock_file.generate_name(),
        )
        self.has_unstopped_jobs = False  # The host has stopped, but a job still runs and needs the lease.
        self.dispatcher_thread: threading.Thread | None = None  # Alive for as long as the worker has claimed jobs.
        self._heartbeat: Heartbeat | None = None  # None under a supervisor, which has its own.
        self._lock_descriptor: int | None = None
        self._thread_pool = ThreadPool("stoker-lease")

    async def start(self, host: Host) -> None:
        # Report a wrong URL or schema before any service has started.
        store = self._app.store_provider.get_store()
        with contextlib.closing(store.open_dedicated(_CONNECTION_CHECK_TIMEOUT_SECONDS)) as dedicated_store:
            await self.run_startup_step(dedicated_store.read_time)

    async def run_startup_step(self, step: Callable[[], object]) -> None:
        """Run a blocking database call. A first worker fails on an outage, which may be a wrong URL; others retry."""
        while True:
            try:
                await self._thread_pool.run(step)
            except DatabaseUnavailable:
                if not (self.supervisor and self.supervisor.is_replacement):
                    raise
                await asyncio.sleep(_OUTAGE_RETRY_SECONDS)
            else:
                return

    async def acquire_lease(self) -> None:
        app = self._app
        if self.supervisor:
            self.supervisor.send(LeaseRequest(app.store_provider.settings, self.worker_info))
            while not self.worker_state.lease.lease_valid_until:  # Set by another process.
                await asyncio.sleep(_LEASE_POLL_INTERVAL_SECONDS)
            return
        lock_file.create(self.worker_info.lock_name)
        self._lock_descriptor = lock_file.acquire_shared(self.worker_info.lock_name)
        self._heartbeat = Heartbeat(
            app.events,
            store=app.store_provider.get_store(),
            worker_info=self.worker_info,
            worker_state=self.worker_state,
            liveness=app.config.liveness,
            is_supervised=False,
            expiry_tracker=LeaseExpiryTracker(),
        )
        await self._thread_pool.run(self._heartbeat.run_iteration)
        self._heartbeat.start()

    def mark_stopping(self) -> None:
        """Record the shutdown in the lease at once, so that runs that the platform then kills do not count as lost."""
        self.worker_state.status.advance_phase(WorkerPhase.STOPPING)
        if self._heartbeat:
            self._heartbeat.wake()

    def on_stop_signal(self) -> None:
        self.mark_stopping()

    def get_health_error(self) -> str | None:
        return self._heartbeat.health_error if self._heartbeat else None

    async def stop(self) -> None:
        if self._heartbeat is None:
            return
        if self.has_unstopped_jobs:
            self._thread_pool.submit(self._release_lease)
        else:
            await self._thread_pool.run(self._release_lease)

    def _release_lease(self) -> None:
        assert self._heartbeat is not None
        if self.dispatcher_thread and self.has_unstopped_jobs:
            self.dispatcher_thread.join()
        self._heartbeat.stop()
        try:
            self._heartbeat.release_lease()
        except DatabaseError as error:
            message = f"the lease could not be released, and is left to expire: {error}"
            self._app.events.emit("lease_kept", logging.WARNING, message)
        else:
            lock_file.remove(self.worker_info.lock_name, self._lock_descriptor)
        self.has_unstopped_jobs = False
