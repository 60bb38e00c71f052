"""The public test harness."""

import asyncio
import tempfile
import threading
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

from stoker.app import Stoker
from stoker.client.async_variants import make_async
from stoker.client.job import Job
from stoker.core.alerts import Alert, AppriseTarget
from stoker.core.registry import HarnessHooks
from stoker.durations import Duration, to_datetime, to_seconds, to_timestamp
from stoker.errors import ConfigurationError, StokerError
from stoker.hosting.channel import ChannelGroup
from stoker.hosting.host import Host
from stoker.hosting.injection.depends import Provider, Service
from stoker.hosting.injection.services import create_service_components
from stoker.hosting.tasks import find_running_loop
from stoker.store.reporting import job_records
from stoker.store.reporting.job_records import JobRecord
from stoker.store.temporary import create_temporary_store
from stoker.testing.engine import Engine, ManualClock
from stoker.testing.error_collector import ErrorCollector

_CLOCK_TOLERANCE_SECONDS = 1e-6  # Timestamps are floats, which round.
_MAX_STEPS_PER_INSTANT = 100_000
_MAX_LISTED_JOBS = 1_000_000
_GRACE_SECONDS = 25


class Harness:
    """Runs an app on a temporary database, and only when the test says so. Use it in `with` or `async with`.

    Args:
        app: The app under test.
        now: The time at which the harness's clock starts. The default is the real time.

    Attributes:
        app: The app under test.
        alerts: The alerts that have been delivered so far. Alert URLs receive none.
    """

    def __init__(self, app: Stoker, now: datetime | None = None) -> None:
        self.app = app
        self.alerts: list[Alert] = []
        self._clock = ManualClock(time.time() if now is None else to_timestamp(now, "now"))
        self._starts_at_real_time = now is None
        self._exit_stack = ExitStack()
        self._error_collector = ErrorCollector()
        self._test_loop: asyncio.AbstractEventLoop | None = None
        self._engine: Engine | None = None
        self._url: str | None = None

    @property
    def now(self) -> datetime:
        """The time on the harness's clock, which only `advance` moves."""
        return to_datetime(self._clock.now)

    @property
    def url(self) -> str:
        """The URL of the temporary database. Put the application's own tables there too, to test `tx=`."""
        return self._require_open()

    def __enter__(self) -> Self:
        stack = self._exit_stack
        registry = self.app.context.registry
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="stoker-test-"))
        self._url = f"sqlite:///{Path(directory, 'test.db')}"
        store = create_temporary_store(self._url, lambda: self._clock.now)
        stack.enter_context(self.app.context.store_provider.override(store))
        # A test must send no mail and page no one.
        function_targets = [target for target in registry.alert_targets if not isinstance(target, AppriseTarget)]
        hooks = HarnessHooks(start=self.astart, alert_targets=[self._record_alert, *function_targets])
        stack.enter_context(registry.use_harness_hooks(hooks))
        stack.enter_context(registry.providers.use_outermost_middleware(self._error_collector.capture_job_error))
        # A host only logs the errors of channel items, periodic loops and alert functions.
        stack.enter_context(registry.providers.observe_errors(self._error_collector.errors.append))
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()
        self._url = None
        self._test_loop = None
        self._engine = None

    async def __aenter__(self) -> Self:
        """Open the harness so that async code runs on the test's own event loop."""
        self._test_loop = asyncio.get_running_loop()
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def override(self, provider: Provider, replacement: Provider) -> None:
        """Replace a provider or a service until the harness closes.

        Args:
            provider: The provider or service to replace.
            replacement: The provider to use in its place.

        Raises:
            ConfigurationError: `provider` is a service that has already started.
        """
        if isinstance(provider, Service) and self._engine:
            raise ConfigurationError(f'service "{provider.__name__}" has started already. Override it sooner.')
        self._exit_stack.enter_context(self.app.override(provider, replacement))

    def enqueued(self, job: Any = None) -> list[JobRecord]:
        """Return the jobs that have been enqueued so far, in any state, oldest first and with nothing redacted.

        Args:
            job: A job, a Django task or a job name, to return only its jobs.

        Raises:
            ConfigurationError: The harness is not open.
        """
        self._require_open()
        name = getattr(job, "module_path", None) or (job.name if isinstance(job, Job) else job)
        job_ids = [record.id for record in self.app.jobs.list(name=name, limit=_MAX_LISTED_JOBS)]
        records = job_records.read_jobs(self.app.context.store_provider.get_store(), job_ids, reveal=True)
        for record in records:
            record.args.pop("_positional", None)  # Internal to the Django backend.
        return records[::-1]

    def start(self) -> None:
        """Start the services and channels, and store the schedules. `run` and `advance` do so if needed.

        Raises:
            ConfigurationError: The harness is not open, or this call would block the test's event loop.
        """
        self._ensure_started()

    def run(self, *, raise_errors: bool = True) -> None:
        """Run all work that is due now, and all work that results from it.

        Args:
            raise_errors: Raise the first error of a job, loop or channel item. If False, errors are only recorded.

        Raises:
            StokerError: Work is still due after 100,000 steps.
        """
        self.advance(raise_errors=raise_errors)

    def advance(
        self,
        by: Duration = 0,
        /,
        *,
        days: float = 0,
        hours: float = 0,
        minutes: float = 0,
        seconds: float = 0,
        raise_errors: bool = True,
    ) -> None:
        """Advance the clock, stopping to run each schedule tick, due job and periodic loop on the way.

        Args:
            by: The duration to advance by. The four units are added to it.
            days: Days to add.
            hours: Hours to add.
            minutes: Minutes to add.
            seconds: Seconds to add.
            raise_errors: Raise the first error of a job, loop or channel item. If False, errors are only recorded.

        Raises:
            StokerError: Work is still due after 100,000 steps at one instant.
        """
        duration = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds + to_seconds(by, "advance"))
        engine = self._ensure_started()
        end = self._clock.now + to_seconds(duration, "advance")
        self._run_due_work(engine, raise_errors)
        while engine.next_due_at <= end + _CLOCK_TOLERANCE_SECONDS:
            self._clock.now = engine.next_due_at
            self._run_due_work(engine, raise_errors)
        self._clock.now = max(self._clock.now, end)

    astart = make_async(start)
    arun = make_async(run)
    aadvance = make_async(advance)

    def _require_open(self) -> str:
        if self._url is None:
            raise ConfigurationError("this harness is not open. Use it inside `with Harness(app) as harness`.")
        return self._url

    def _run_due_work(self, engine: Engine, raise_errors: bool) -> None:
        errors = self._error_collector.errors
        for _ in range(_MAX_STEPS_PER_INSTANT):
            did_work = engine.run_next_step()
            if errors and raise_errors:
                raise errors.pop(0)
            errors.clear()
            if not did_work:
                return
        raise StokerError(
            f"work is still due after {_MAX_STEPS_PER_INSTANT:,} steps. Does a job enqueue itself for ever?"
        )

    def _ensure_started(self) -> Engine:
        self._require_open()
        if self._test_loop is not None and find_running_loop() is self._test_loop:
            raise ConfigurationError("this would block the test's event loop. Use astart, arun or aadvance.")
        if self._engine is None:
            registry = self.app.context.registry
            registry.validate()
            if self._starts_at_real_time:  # So that an hour from the real time is due after advance(hours=1).
                self._clock.now = max(self._clock.now, time.time())
            loop = self._test_loop or self._start_event_loop()
            engine = Engine(self.app.context, self._clock, loop, self._error_collector.collect_run_errors)
            services = create_service_components(registry.providers, registry.providers.services)
            host = Host([*services, ChannelGroup(registry.channels)], _GRACE_SECONDS)
            host_task = engine.run_on_loop(_start_host(host))
            self._exit_stack.callback(lambda: engine.run_on_loop(_stop_host(host, host_task)))
            self._engine = engine
        return self._engine

    def _start_event_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, name="stoker-test", daemon=True)
        thread.start()
        # Called in the reverse order.
        self._exit_stack.callback(loop.close)
        self._exit_stack.callback(thread.join)
        self._exit_stack.callback(loop.call_soon_threadsafe, loop.stop)
        return loop

    async def _record_alert(self, alert: Alert) -> None:
        self.alerts.append(alert)


async def _start_host(host: Host) -> asyncio.Task[None]:
    host_task = asyncio.create_task(host.run())
    await host.wait_until_started(host_task)
    return host_task


async def _stop_host(host: Host, host_task: asyncio.Task[None]) -> None:
    host.stop()
    await host_task
