"""The main functions of a process that an application owns: standalone, or as the supervisor's child."""

import asyncio
import logging
import threading
import traceback
from typing import Any, NoReturn

from stoker import system
from stoker.core.context import AppContext
from stoker.core.events import log_later, log_writer
from stoker.errors import StokerError
from stoker.hosting.event_loop import run_event_loop
from stoker.hosting.host import Host
from stoker.hosting.shutdown_budget import ShutdownBudget
from stoker.hosting.signals import StopSignals
from stoker.hosting.tasks import cancel_tasks
from stoker.runtime.bootstrap import build_host
from stoker.runtime.leases.lease_manager import LeaseManager
from stoker.runtime.leases.shared_state import MAX_HEALTH_ERROR_BYTES, ExitCause, SharedWorkerState, WorkerPhase
from stoker.runtime.supervisor.messages import AppLoaded, SupervisorLink, WorkerConfig
from stoker.runtime.worker.job_monitor import DESCRIPTORS_EXHAUSTED
from stoker.runtime.worker.options import WorkerOptions
from stoker.system.private_apis import run_exit_handlers

_SYNC_INTERVAL_SECONDS = 0.2
_STARTUP_SYNC_INTERVAL_SECONDS = 0.01
_DESCRIPTOR_CHECK_INTERVAL_SECONDS = 1
_FLUSH_TIMEOUT_SECONDS = 5
_BLOCKED_LOG_EXIT_TIMEOUT_SECONDS = 1


def run_supervised(pipe: Any, config: WorkerConfig, state: SharedWorkerState, lock_name: str) -> NoReturn:
    """The main function of a worker process under `stoker run`."""
    try:
        app = config.load_app()
        if config.initialize:
            config.initialize(app, config.worker_index)
        pipe.send(AppLoaded(app.config.liveness))
        supervisor = SupervisorLink(
            send=pipe.send,
            worker_state=state,
            lock_name=lock_name,
            is_replacement=config.is_replacement,
            load_app=config.load_app,
        )
        components = build_host(app, config.options, ShutdownBudget(config.grace).host_seconds, supervisor=supervisor)
        stop_when_started = config.options.burst and components.lease_manager is None
        run_event_loop(_run_supervised_host(components.host, state, stop_when_started=stop_when_started))
    except BaseException as error:
        _log_fatal_error(error)
        state.status.exit_cause = ExitCause.FATAL_ERROR
        _flush_logs()
        system.exit_now(1)
    # Error reporters and the like need the exit handlers, but the handler of `logging` can block indefinitely.
    exit_timeout = config.grace if _flush_logs() else _BLOCKED_LOG_EXIT_TIMEOUT_SECONDS
    exit_timer = threading.Timer(exit_timeout, system.exit_now, (0,))
    exit_timer.daemon = True
    exit_timer.start()
    run_exit_handlers()
    system.exit_now(0)


async def _run_supervised_host(host: Host, state: SharedWorkerState, *, stop_when_started: bool) -> None:
    loop = asyncio.get_running_loop()
    # A second signal does not force the stop, as systemd sends its own beside the supervisor's.
    StopSignals(lambda: loop.call_soon_threadsafe(host.stop), lambda: None).install()
    sync_task = asyncio.create_task(_sync_with_supervisor(host, state, stop_when_started=stop_when_started))
    try:
        await host.run()
    finally:
        sync_task.cancel()
        state.status.has_started |= host.ready.is_set()
        state.status.advance_phase(WorkerPhase.STOPPING)


async def _sync_with_supervisor(host: Host, state: SharedWorkerState, *, stop_when_started: bool) -> None:
    """Publish the host's status in shared memory, and apply the phase that is found there."""
    status = state.status
    while True:
        status.event_loop_active_at = system.clock()
        status.health_error = (host.get_health_error() or "").encode("ascii", "replace")[:MAX_HEALTH_ERROR_BYTES]
        status.has_started |= host.ready.is_set()
        if host.is_stopping:
            status.advance_phase(WorkerPhase.STOPPING)

        if state.phase == WorkerPhase.FORCE_STOPPING:
            if state.is_retiring and not host.is_stopping and state.request.phase < WorkerPhase.STOPPING:
                host.stop_for_replacement()
            host.force_stop()
        elif state.is_stopping or (status.has_started and stop_when_started):
            host.stop()
        elif state.is_retiring and not status.last_active_at:  # If the app has jobs, the worker decides when.
            host.stop_for_replacement()
        await asyncio.sleep(_SYNC_INTERVAL_SECONDS if status.has_started else _STARTUP_SYNC_INTERVAL_SECONDS)


def run_standalone(app: AppContext, options: WorkerOptions, grace: float) -> None:
    """The implementation of `app.run`."""
    host, lease_manager, watchdog = build_host(app, options, ShutdownBudget(grace).host_seconds)
    was_signalled = False
    log_writer.start()

    def has_unstopped_jobs() -> bool:
        return lease_manager is not None and lease_manager.has_unstopped_jobs

    async def run_host() -> None:
        loop = asyncio.get_running_loop()

        def handle_stop_signal() -> None:
            nonlocal was_signalled
            was_signalled = True
            host.on_stop_signal()
            log_later(logging.INFO, "stopping; a second signal skips the wait")
            loop.call_soon_threadsafe(host.stop)

        signals = StopSignals(handle_stop_signal, lambda: loop.call_soon_threadsafe(host.force_stop))
        signals.install()
        host_task = asyncio.create_task(host.run())
        leak_task = asyncio.create_task(_stop_on_descriptor_leak(host, lease_manager, app.config.liveness.lease))
        try:
            await host.wait_until_started(host_task)
            if options.burst and lease_manager is None:
                host.stop()
            await host_task
        finally:
            await cancel_tasks([leak_task])
            if not has_unstopped_jobs():
                signals.restore()

    try:
        run_event_loop(run_host())
    except BaseException as error:
        if not has_unstopped_jobs():
            raise
        _log_fatal_error(error)
    finally:
        # The watchdog's timer still runs. With blocked output, the interpreter's own exit would never finish.
        if not _flush_logs() and was_signalled:
            watchdog.terminate_process()
        watchdog.cancel_timer()
    if has_unstopped_jobs():
        watchdog.terminate_process()


async def _stop_on_descriptor_leak(host: Host, lease_manager: LeaseManager | None, timeout: float) -> None:
    """With no supervisor, failing is the only way to have the process replaced."""
    if lease_manager is None:
        return
    healthy_at = system.clock()
    while system.clock() - healthy_at <= timeout:
        await asyncio.sleep(_DESCRIPTOR_CHECK_INTERVAL_SECONDS)
        if not lease_manager.worker_state.status.are_descriptors_exhausted:
            healthy_at = system.clock()
    host.stop(StokerError(f"{DESCRIPTORS_EXHAUSTED}."))


def _flush_logs() -> bool:
    """Return whether the queued records and the buffered output were written in time."""
    return log_writer.flush(_FLUSH_TIMEOUT_SECONDS) and system.flush_output_within(_FLUSH_TIMEOUT_SECONDS)


def _log_fatal_error(error: BaseException) -> None:
    notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
    if isinstance(error, StokerError):
        cause = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
        log_later(logging.ERROR, f"{error}{notes}\n{cause}".rstrip())
    else:
        log_later(logging.ERROR, f"{type(error).__name__}: {error}{notes}", error)
