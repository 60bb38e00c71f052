"""The `Stoker` facade, which records what an application declares and passes it to the runtime.

Many processes only enqueue, so everything else is imported on first use.
"""

import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from stoker.client.async_variants import make_async
from stoker.client.decorators import Decorators
from stoker.client.group import JobGroup
from stoker.client.handle import Handle
from stoker.client.job import Call, Job, aenqueue_many, enqueue_many
from stoker.core.command_hook import install_command_runner
from stoker.core.config import AppConfig
from stoker.core.context import AppContext
from stoker.core.liveness import Liveness
from stoker.core.registry import Origin, Registry
from stoker.core.store_provider import StoreProvider
from stoker.durations import Duration, to_seconds
from stoker.errors import ConfigurationError, require_extra
from stoker.hosting.injection.depends import Provider
from stoker.jobs.command import Command
from stoker.jobs.definition import check_name
from stoker.schedules.time_zones import Zone, get_zone_name
from stoker.store.url import StoreSettings, parse_url

if TYPE_CHECKING:
    from stoker.admin.batches import Batches
    from stoker.admin.jobs import Jobs
    from stoker.admin.queues import Queues
    from stoker.admin.schedules import Schedules
    from stoker.hosting.asgi.protocol import AsgiApp
    from stoker.hosting.asgi.wrapper import AsgiWrapper
    from stoker.hosting.channel import Channel
    from stoker.hosting.injection.scope import Scope

_DAY_SECONDS = 86400
_DEFAULT_URL = "sqlite:///stoker.db"


class Stoker(Decorators):
    """An application's jobs, schedules and services. No connection opens until one is needed.

    Durations are seconds or a `timedelta`.

    Args:
        url: The URL of a SQLite or PostgreSQL database. Defaults to `$STOKER_URL`, else `sqlite:///stoker.db`.
        name: Distinguishes this app from others on the same database. Defaults to `"default"`.
        aliases: Previous names of the app. Its workers adopt the jobs that are stored under them.
        timezone: The default time zone of schedules: an IANA name, a `ZoneInfo`, or an offset such as `"+09:00"`.
        migrate: Whether to create and upgrade Stoker's tables automatically. Defaults to true, unless
            `$STOKER_MIGRATE` is `0`, `false`, `no` or `off`.
        direct_url: The URL of the PostgreSQL server itself, if `url` is that of a connection pooler. It is used for
            `LISTEN` and for leases. Defaults to `$STOKER_DIRECT_URL`.
        keep_succeeded: How long succeeded jobs stay in history.
        keep_failed: How long failed and cancelled jobs stay in history, as do skipped ticks and alerts.
        liveness: The timing of workers' leases and heartbeats.
        alerts: Apprise URLs to send alerts to, as a list or as one string separated by whitespace.
        alert_window: The period within which repeats of an alert are merged.

    Attributes:
        name: The app's name.
        timezone: The name of the default time zone.
        stopping: A `threading.Event` that is set when a shutdown begins, for code that runs on threads.

    Raises:
        ConfigurationError: An option is invalid, or needs an extra that is not installed.
    """

    def __init__(
        self,
        url: object = None,
        *,
        name: str | None = None,
        aliases: Sequence[str] = (),
        timezone: Zone = "UTC",
        migrate: bool | None = None,
        direct_url: object = None,
        keep_succeeded: Duration = 7 * _DAY_SECONDS,
        keep_failed: Duration = 30 * _DAY_SECONDS,
        liveness: Liveness | None = None,
        alerts: str | Sequence[str] = (),
        alert_window: Duration = 300,
    ) -> None:
        settings = _build_store_settings(url, direct_url, migrate)
        if isinstance(aliases, str):
            aliases = [aliases]
        self.name = "default" if name is None else check_name(name, "name")
        self.timezone = get_zone_name(timezone)
        config = AppConfig(
            name=self.name,
            is_named=name is not None,
            timezone=self.timezone,
            liveness=liveness or Liveness(),
            keep_succeeded_seconds=to_seconds(keep_succeeded, "keep_succeeded"),
            keep_failed_seconds=to_seconds(keep_failed, "keep_failed"),
            alert_window_seconds=to_seconds(alert_window, "alert_window"),
            aliases=tuple(check_name(alias, "aliases") for alias in aliases if alias != self.name),
        )
        self.context = AppContext(config, Registry(_find_origin()), StoreProvider(settings))
        if alerts:
            from stoker.core.alerts import AppriseTarget

            alert_urls = alerts.split() if isinstance(alerts, str) else alerts
            self.context.registry.alert_targets.extend(AppriseTarget(alert_url) for alert_url in alert_urls)
        self.stopping = self.context.stopping
        super().__init__(self.context, lambda registration: registration(self.context))

    def __repr__(self) -> str:
        return f"<Stoker {self.name!r} on {self.context.store_provider.settings.url}>"

    @property
    def blueprint(self) -> AppContext:
        """An argument that `prometheus.DatabaseCollector` accepts in place of the app."""
        return self.context

    def close(self) -> None:
        """Close this process's database connections. They reopen when they are next needed."""
        self.context.store_provider.close()

    # Jobs and schedules

    def include(self, *groups: JobGroup) -> None:
        """Add the jobs, schedules and services of groups, including those that the groups declare later.

        Args:
            *groups: The groups to add. Their jobs are enqueued through this app from now on.

        Raises:
            ConfigurationError: An argument is not a `JobGroup`, the name of a job or schedule is taken, or a schedule
                is invalid.
        """
        calling_module = sys._getframe(1).f_globals["__name__"]
        self.context.registry.including_modules.append(calling_module)
        for group in groups:
            if not isinstance(group, JobGroup):
                raise ConfigurationError(f"include takes a JobGroup, got {group!r:.80}.")
            group.attach_to(self.context)

    def enqueue_many[T](self, calls: Iterable[Call[T]], *, tx: object = None) -> list[Handle[T]]:
        """Enqueue several jobs atomically.

        Args:
            calls: Results of `job.bind(...)`, at most 128 MiB in total.
            tx: A connection or session whose open transaction the enqueue joins.

        Returns:
            A handle for each call, in order.

        Raises:
            ArgumentError: `calls` holds something other than a `Call`, or exceeds the size limit.
            ConfigurationError: The calls have different `tx` options, or a job belongs to another database.
            TransactionError: `tx` has no transaction on this app's database.
            DatabaseError: The database is unavailable, or rejected the write.
        """
        return enqueue_many(self.context, calls, tx)

    async def aenqueue_many[T](self, calls: Iterable[Call[T]], *, tx: object = None) -> list[Handle[T]]:
        """The async variant of `enqueue_many`. `tx` is an async connection or session."""
        return await aenqueue_many(self.context, calls, tx)

    def find_job(self, name: str, *, app: str | None = None) -> Job[..., Any]:
        """Look up a job by name: in this app, else among the jobs that workers on this database have declared.

        Args:
            name: The job's name.
            app: The name of the app that runs the job. Required only if several apps declare `name`.

        Returns:
            The job. If its code is not in this app, it takes keyword arguments in JSON's types.

        Raises:
            NotFound: No such job has been declared.
            ConfigurationError: Several apps declare `name`, and `app` was not passed.
        """
        from stoker.client.remote import find_job

        return find_job(self.context, name, app)

    afind_job = make_async(find_job)

    def middleware[F: Callable[..., Any]](self, provider: F) -> F:
        """Wrap every run in a generator. Use as a decorator.

        Args:
            provider: A sync or async generator function. The run executes at its `yield`, which raises the run's
                error, if any.

        Returns:
            `provider`, unchanged.

        Raises:
            ConfigurationError: `provider` has no `yield`.
        """
        self.context.registry.providers.add_middleware(provider)
        return provider

    # Administration

    @cached_property
    def jobs(self) -> Jobs:
        """List, inspect, retry, cancel and delete stored jobs."""
        from stoker.admin.jobs import Jobs

        return Jobs(self.context.store_provider.get_store, self.name, self.context.registry.definitions)

    @cached_property
    def queues(self) -> Queues:
        """List, pause and resume queues."""
        from stoker.admin.queues import Queues

        return Queues(self.context.store_provider.get_store)

    @cached_property
    def batches(self) -> Batches:
        """Read the progress of batches."""
        from stoker.admin.batches import Batches

        return Batches(self.context.store_provider.get_store)

    @cached_property
    def schedules(self) -> Schedules:
        """List, add, edit, pause, resume, trigger and remove this app's stored schedules."""
        from stoker.admin.schedules import Schedules

        return Schedules(
            self.context.store_provider.get_store, self.name, self.context.registry.schedules, self.timezone
        )

    def acting_as(self, name: str) -> AbstractContextManager[None]:
        """Attribute the changes made within a `with` block to an actor in the audit trail.

        Args:
            name: The actor's name.

        Returns:
            The context manager.
        """
        from stoker.store.cluster import audit

        return audit.acting_as(name)

    def dashboard(
        self,
        *,
        authorize: Callable[[Any], bool | Awaitable[bool]],
        read_only: bool | Callable[[Any], bool | Awaitable[bool]] = False,
        user: Callable[[Any], str | Awaitable[str]] | None = None,
        hosts: Sequence[str] = (),
    ) -> AsgiApp:
        """Create the dashboard and the HTTP API. Each callback takes a Starlette request, and may be async.

        Args:
            authorize: Returns whether the request is allowed, or raises `HTTPException` to redirect or to ask for a
                password.
            read_only: Whether to reject changes, or a callback that decides it for each request.
            user: Returns the actor's name for the audit trail. Defaults to the client's address.
            hosts: The host names that the dashboard is reached by. Requests for other names are rejected.

        Returns:
            An ASGI application to mount in another.

        Raises:
            ConfigurationError: `authorize` is not callable, or the extra `web` is not installed.
        """
        require_extra("web", "the dashboard", "starlette", "jinja2")
        from stoker.web.app import build_asgi_app
        from stoker.web.security import AccessPolicy

        return build_asgi_app(self.context, AccessPolicy(authorize, read_only, user, hosts))

    def on_alert[F: Callable[..., Any]](self, function: F) -> F:
        """Register an alert handler. Use as a decorator.

        Args:
            function: Called with each `Alert`, once for the whole cluster. If it raises, it is retried later.

        Returns:
            `function`, unchanged.
        """
        self.context.registry.alert_targets.append(function)
        return function

    # Hosting

    @overload
    def background[F: Callable[..., Any]](self, function: F, /) -> F: ...
    @overload
    def background[F: Callable[..., Any]](self, /, *, critical: bool = False) -> Callable[[F], F]: ...
    def background(self, function: Any = None, /, *, critical: bool = False) -> Any:
        """Run a function in the background until it returns or the app stops. Use as a decorator.

        Args:
            function: A sync or async function. After an error it restarts, with backoff.
            critical: Stop the app after an error, instead of restarting the function.

        Returns:
            `function` unchanged, or a decorator if `function` was not passed.
        """
        from stoker.hosting.loops import BackgroundLoop

        if function is None:
            return partial(self.background, critical=critical)
        registry = self.context.registry
        registry.loop_factories.append(partial(BackgroundLoop, registry.providers, function, critical))
        return function

    def periodic[F: Callable[..., Any]](self, every: Duration) -> Callable[[F], F]:
        """Run a function in every process, at startup and then at a fixed interval.

        Args:
            every: The interval.

        Returns:
            A decorator that registers the function and returns it unchanged.

        Raises:
            ConfigurationError: `every` is not a positive duration.
        """
        from stoker.hosting.loops import PeriodicLoop

        interval_seconds = to_seconds(every, "periodic interval", positive=True)

        def register_loop(function: F) -> F:
            registry = self.context.registry
            registry.loop_factories.append(partial(PeriodicLoop, registry.providers, function, interval_seconds))
            return function

        return register_loop

    def on_stopping[F: Callable[..., Any]](self, function: F) -> F:
        """Register a hook for the start of a shutdown. Use as a decorator.

        Args:
            function: Called while requests are still served, for example to deregister from a load balancer.

        Returns:
            `function`, unchanged.
        """
        from stoker.hosting.stop_hooks import StoppingHook

        registry = self.context.registry
        registry.stopping_hook_factories.append(partial(StoppingHook, registry.providers, function))
        return function

    def channel(self, name: str, *, capacity: int = 100, consumers: int = 1) -> Channel:
        """Create a bounded in-memory queue, for work that need not be durable.

        Args:
            name: Identifies the channel in logs and errors.
            capacity: The maximum number of waiting items.
            consumers: The maximum number of items that run concurrently.

        Returns:
            The channel, which starts and stops with the app.

        Raises:
            ConfigurationError: `capacity` or `consumers` is not an integer of at least 1.
        """
        from stoker.hosting.channel import Channel

        channel = Channel(self.context.registry.providers, name, capacity, consumers)
        self.context.registry.channels.append(channel)
        return channel

    def scope(self) -> Scope:
        """Create a dependency injection scope, for code that runs outside a job.

        Returns:
            An async context manager, which tears down the scope's dependencies on exit.
        """
        return self.context.registry.providers.create_scope()

    def override(self, provider: Provider, replacement: Provider) -> AbstractContextManager[None]:
        """Replace a provider within a `with` block. Override a service before the app starts.

        Args:
            provider: The provider or service that `Depends` names.
            replacement: The provider to call instead.

        Returns:
            The context manager.
        """
        return self.context.registry.providers.override(provider, replacement)

    # Running

    def running(
        self, *, concurrency: int = 10, queues: Sequence[str] | None = None, grace: Duration = 25, worker: bool = True
    ) -> AbstractAsyncContextManager[None]:
        """Run the app in the current event loop during an `async with` block. No signal handler is installed.

        Args:
            concurrency: The maximum number of jobs that run at a time.
            queues: The queues to serve. Defaults to all.
            grace: The time limit of the shutdown, which begins when the block exits.
            worker: Pass `False` for a process that runs no jobs and fires no schedules.

        Returns:
            The async context manager.

        Raises:
            ConfigurationError: An option is invalid.
        """
        from stoker.runtime.bootstrap import build_host
        from stoker.runtime.worker.options import WorkerOptions

        options = WorkerOptions(concurrency=concurrency, queues=queues) if worker else None
        grace_seconds = to_seconds(grace, "grace", positive=True)
        return build_host(self.context, options, grace_seconds).host.running()

    def run(
        self, *, concurrency: int = 10, queues: Sequence[str] | None = None, grace: Duration = 25, burst: bool = False
    ) -> None:
        """Run the app until SIGTERM or Ctrl-C. Return after the shutdown, or raise the error that stopped the app.

        Args:
            concurrency: The maximum number of jobs that run at a time.
            queues: The queues to serve. Defaults to all.
            grace: The time limit of the shutdown.
            burst: Also stop once no job is ready and the running jobs have finished.

        Raises:
            ConfigurationError: An option is invalid.
        """
        from stoker.runtime import entry_points, logging_config
        from stoker.runtime.worker.options import WorkerOptions

        logging_config.configure_logging("info", "text")
        options = WorkerOptions(concurrency=concurrency, queues=queues, burst=burst)
        grace_seconds = to_seconds(grace, "grace", positive=True)
        entry_points.run_standalone(self.context, options, grace_seconds)

    def wrap(
        self,
        asgi: AsgiApp,
        *,
        delay: Duration = 5,
        grace: Duration = 25,
        concurrency: int = 10,
        queues: Sequence[str] | None = None,
        worker: bool = True,
    ) -> AsgiWrapper:
        """Run the app inside an ASGI server, alongside a web application.

        Args:
            asgi: The web application.
            delay: How long to keep serving after SIGTERM, while the load balancer stops sending requests.
            grace: The time limit of the shutdown, including `delay`.
            concurrency: The maximum number of jobs that run at a time.
            queues: The queues to serve. Defaults to all.
            worker: Pass `False` for a process that runs no jobs and fires no schedules.

        Returns:
            An ASGI application that serves `asgi`, answers `/readyz` and `/livez`, and drains at SIGTERM.

        Raises:
            ConfigurationError: An option is invalid, or `delay` is not shorter than `grace`.
        """
        from stoker.hosting.asgi.wrapper import AsgiWrapper
        from stoker.runtime.bootstrap import build_asgi_host
        from stoker.runtime.worker.options import WorkerOptions

        options = WorkerOptions(concurrency=concurrency, queues=queues) if worker else None
        delay_seconds = to_seconds(delay, "delay")
        grace_seconds = to_seconds(grace, "grace", positive=True)
        if not callable(asgi):
            raise ConfigurationError(f"wrap takes an ASGI application, got {asgi!r:.80}.")
        if delay_seconds >= grace_seconds:
            raise ConfigurationError(
                f"delay={delay_seconds:g} is part of grace={grace_seconds:g}, and must be shorter. Lower delay."
            )
        create_host = partial(build_asgi_host, self.context, options, grace_seconds, delay_seconds)
        return AsgiWrapper(asgi, create_host, delay_seconds)


def _build_store_settings(url: object, direct_url: object, migrate: bool | None) -> StoreSettings:
    """Take each option that was not passed from its environment variable."""
    if url is None:
        url = os.environ.get("STOKER_URL") or _DEFAULT_URL
    direct_url = direct_url or os.environ.get("STOKER_DIRECT_URL")
    if migrate is None:
        migrate = os.environ.get("STOKER_MIGRATE", "").lower() not in ("0", "false", "no", "off")
    return StoreSettings(url=parse_url(url), migrate=migrate, direct_url=parse_url(direct_url) if direct_url else None)


def _find_origin() -> Origin:
    """Return the file whose code is creating a `Stoker`, skipping the constructors of subclasses."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name == "__init__":
        frame = frame.f_back
    path = Path(frame.f_code.co_filename).absolute()
    module = str(frame.f_globals.get("__name__"))
    if module in ("__main__", "__mp_main__"):  # `stoker run` imports the same script under its own name.
        module = path.stem
    return Origin(str(path), module)


def _run_command(command: Command) -> None:
    from stoker.runtime.execution.command_runner import run_command

    run_command(command)


# `client` declares command jobs but may not import `runtime`, which runs them.
install_command_runner(_run_command)
