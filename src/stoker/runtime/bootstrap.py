"""Builds the host for an application, with its components in the order in which they start."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from stoker.core.app_loader import reject_main_reimport
from stoker.core.context import AppContext
from stoker.hosting.channel import ChannelGroup
from stoker.hosting.host import Component, Host
from stoker.hosting.injection.services import create_service_components
from stoker.hosting.shutdown_budget import ShutdownBudget
from stoker.hosting.stop_hooks import StoppingFlag
from stoker.runtime.leases.lease_manager import LeaseManager
from stoker.runtime.log_monitor import LogMonitor
from stoker.runtime.shutdown_watchdog import ShutdownWatchdog
from stoker.runtime.supervisor.messages import SupervisorLink
from stoker.runtime.worker.options import WorkerOptions
from stoker.runtime.worker.worker import Worker


class HostComponents(NamedTuple):
    host: Host
    lease_manager: LeaseManager | None
    watchdog: ShutdownWatchdog


def build_host(
    app: AppContext,
    options: WorkerOptions | None,
    grace: float,
    *,
    delay: float = 0,
    supervisor: SupervisorLink | None = None,
    before_worker: Sequence[Component] = (),
    after_worker: Sequence[Component] = (),
) -> HostComponents:
    """If `options` is None or the app declares no job, the host has no worker and does not use the database."""
    reject_main_reimport()
    registry = app.registry
    registry.validate()
    lease_manager = LeaseManager(app, options, supervisor) if options and registry.definitions else None
    watchdog = ShutdownWatchdog(app.store_provider, lease_manager, grace)

    # Components stop in the reverse order, so the log outlives the lease, and the lease outlives all user code.
    components: list[Component] = [LogMonitor(app.config.liveness.wedged_after), watchdog, StoppingFlag(app.stopping)]
    if lease_manager:
        components.append(lease_manager)
    components += create_service_components(registry.providers, registry.providers.services)
    components.append(ChannelGroup(registry.channels))
    components += before_worker
    components += [create_loop() for create_loop in registry.loop_factories]
    if options and lease_manager:
        components.append(Worker(app, options, lease_manager))
    components += after_worker
    components += [create_hook() for create_hook in reversed(registry.stopping_hook_factories)]
    return HostComponents(Host(components, grace, delay), lease_manager, watchdog)


def build_asgi_host(
    app: AppContext,
    options: WorkerOptions | None,
    grace: float,
    delay: float,
    lifespan: Component,
    request_tracker: Component,
) -> Host:
    """Build a host inside a web server. The web application starts after the services, and the worker after both."""
    if harness_hooks := app.registry.harness_hooks:
        return Host([_HarnessStarter(harness_hooks.start), lifespan, request_tracker], grace)
    host_grace = ShutdownBudget(grace, delay).host_seconds
    return build_host(
        app, options, host_grace, delay=delay, before_worker=[lifespan], after_worker=[request_tracker]
    ).host


class _HarnessStarter(Component):
    def __init__(self, start_harness: Callable[[], Awaitable[None]]) -> None:
        self._start_harness = start_harness

    async def start(self, host: Host) -> None:
        await self._start_harness()
