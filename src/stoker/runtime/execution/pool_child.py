"""The main function of a pool process. A `def` job runs on its main thread, and services on an event loop beside it."""

import asyncio
import contextlib
import contextvars
import ctypes
import enum
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any

from stoker.core.app_loader import AppLoader
from stoker.core.registry import Registry
from stoker.core.store_provider import StoreProvider
from stoker.errors import ConfigurationError
from stoker.hosting.channel import ChannelGroup
from stoker.hosting.host import Component, Host
from stoker.hosting.injection.depends import Service
from stoker.hosting.injection.services import create_service_components
from stoker.jobs.definition import JobDefinition
from stoker.jobs.failure import Failure, describe_error
from stoker.jobs.outcome import Outcome
from stoker.runtime.execution.invocation import call_async, call_sync
from stoker.runtime.execution.run import ExecutionContext, Run
from stoker.runtime.execution.working_directory import get_working_directory, restore_working_directory
from stoker.store.models import ClaimedJob, Progress
from stoker.store.url import StoreSettings
from stoker.system import are_descriptors_exhausted, exit_now, flush_output, new_event_loop

_PROGRESS_INTERVAL_SECONDS = 0.2


class ChildEvent(enum.Enum):
    JOB_STARTED = enum.auto()  # The services are running, and the job's code is called next.
    COMPLETE_IN_CALLED = enum.auto()  # The job has called `complete_in`.
    DESCRIPTORS_EXHAUSTED = enum.auto()  # The process has too few file descriptors left for another job.


# The worker sends a `ClaimedJob` to run, or None to exit. A `Failure` means that the process itself has failed.
type ChildMessage = ChildEvent | Progress | Outcome | Failure


class SharedStopFlag(ctypes.Structure):
    """Written by the worker, and read by all of its pool processes."""

    is_stopping: bool

    _fields_ = (("is_stopping", ctypes.c_bool),)


def run_pool_child(
    pipe: Any, load_app: AppLoader, settings: StoreSettings, stop_flag: SharedStopFlag, working_directory: str | None
) -> None:
    try:
        restore_working_directory(working_directory)  # A job in the worker may have changed the inherited one.
        app = load_app()
        app.store_provider.settings = settings
        _PoolChild(pipe, app.registry, app.store_provider, stop_flag).serve_jobs()
    except BaseException as error:
        with contextlib.suppress(OSError):
            pipe.send(describe_error(error))
    exit_now(0)


class _PoolChild:
    def __init__(self, pipe: Any, registry: Registry, store_provider: StoreProvider, stop_flag: SharedStopFlag) -> None:
        self._pipe = pipe
        self._send_lock = threading.Lock()
        self._loop = new_event_loop()
        self._context = ExecutionContext(
            providers=registry.providers,
            loop=self._loop,
            context_variables=contextvars.copy_context(),
            get_store=store_provider.get_store,
            stop_flag=stop_flag,
            definitions=registry.definitions,
        )
        self._host = Host([], grace=0)
        self._started_services: dict[str, Component] = {}
        self._active_run: Run | None = None
        threading.Thread(target=self._run_event_loop, daemon=True).start()
        threading.Thread(target=self._send_progress_periodically, daemon=True).start()
        self._channels = ChannelGroup(registry.channels)
        self._run_on_loop(self._channels.start(self._host))

    def serve_jobs(self) -> None:
        working_directory = get_working_directory()
        while (job := self._pipe.recv()) is not None:
            if get_working_directory() != working_directory:
                restore_working_directory(working_directory)
            outcome = self._execute_job(job)
            flush_output()
            if are_descriptors_exhausted():
                self._send(ChildEvent.DESCRIPTORS_EXHAUSTED)
            self._send(outcome)
        for service in reversed(self._started_services.values()):
            self._run_on_loop(service.stop())

    def _execute_job(self, job: ClaimedJob) -> Outcome:
        definition = self._context.definitions.get(job.name)
        if definition is None:
            raise ConfigurationError(f'importing the app does not declare job "{job.name}". Declare it in a module.')
        self._start_services(definition)
        self._send(ChildEvent.JOB_STARTED)
        run = _ChildRun(
            job,
            definition,
            self._context,
            worker_id=0,
            on_complete_in=lambda: self._send(ChildEvent.COMPLETE_IN_CALLED),
        )
        self._active_run = run
        try:
            context = self._context.context_variables.copy()
            if definition.is_async:
                return context.run(self._run_on_loop, call_async(run))
            return context.run(call_sync, run)
        finally:
            self._run_on_loop(self._channels.drain())
            self._active_run = None

    def _start_services(self, definition: JobDefinition) -> None:
        providers = self._context.providers
        if definition.runs_in_child_process:
            steps = providers.plan_with_middleware(definition.function).steps
            services = [step.key for step in steps if isinstance(step.key, Service)]
        else:  # The job is here only for crash isolation, and expects every service that the worker has.
            services = providers.services
        for component in create_service_components(providers, services):
            if component.name not in self._started_services:
                self._run_on_loop(component.start(self._host))
                self._started_services[component.name] = component

    def _run_on_loop[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _send(self, message: ChildMessage) -> None:
        with self._send_lock:
            self._pipe.send(message)

    def _run_event_loop(self) -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _send_progress_periodically(self) -> None:
        sent_progress = None
        while True:
            time.sleep(_PROGRESS_INTERVAL_SECONDS)
            with self._send_lock:  # Taken before the read, so that no progress follows its run's outcome.
                run = self._active_run
                progress = run.progress if run else None
                if progress and progress is not sent_progress:
                    self._pipe.send(progress)
                    sent_progress = progress


class _ChildRun(Run):
    on_complete_in: Callable[[], None] = lambda: None

    def mark_complete_in_called(self) -> None:
        # Sent before the commit, so that the worker knows even if this process dies right after it.
        super().mark_complete_in_called()
        self.on_complete_in()
