"""The methods that declare jobs, schedules and services, shared by `Stoker` and `JobGroup`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, overload

from msgspec.structs import replace

from stoker.client.job import Call, Job, Owner
from stoker.client.registration import (
    JOB_OPTIONS,
    build_schedule_spec,
    define_command,
    define_job,
    prefix_errors,
    register_job,
    register_schedule,
    select_options,
)
from stoker.client.remote_app import RemoteApp
from stoker.core.context import AppContext
from stoker.durations import Duration
from stoker.errors import ConfigurationError
from stoker.hosting.injection.depends import Provider, Service
from stoker.hosting.injection.introspection import get_callable_name
from stoker.jobs.command import Command, CommandLine, CommandOptions, CommandStep
from stoker.jobs.definition import JobDefinition, JobOptions, check_name, check_options
from stoker.jobs.limits import Limit, Rate
from stoker.jobs.retry import Retry
from stoker.schedules.options import SCHEDULE_OPTIONS, ScheduleOptions

if TYPE_CHECKING:
    from stoker.schedules.spec import ScheduleSpec
    from stoker.schedules.timetable import When

# Adds one declaration to an app. A `Stoker` calls it immediately, and a `JobGroup` when the group is included.
type Registration = Callable[[AppContext], None]


class CronOptions(JobOptions, ScheduleOptions, total=False):
    """The keyword arguments of `cron`."""


class CommandJobOptions(CommandOptions, total=False):
    """The keyword arguments of `command`."""

    aliases: Sequence[str]
    queue: str
    priority: int
    retries: int | Retry
    timeout: Duration | None
    keep: bool
    limit: Limit | None
    rate: Rate | None


class JobDecorator:
    """Turns a function into a job. This is a class so that type checkers preserve the function's signature."""

    def __init__(self, declare_job: Callable[[Callable[..., Any]], Any]) -> None:
        self._declare_job = declare_job

    def __call__[**P, R](self, function: Callable[P, R]) -> Job[P, R]:
        job: Job[P, R] = self._declare_job(function)
        return job


class Decorators:
    def __init__(self, owner: Owner, add_registration: Callable[[Registration], None]) -> None:
        self._owner = owner
        self._add_registration = add_registration

    @overload
    def job[**P, R](self, function: Callable[P, R], /, **options: Unpack[JobOptions]) -> Job[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> JobDecorator: ...
    def job(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Job[..., Any] | JobDecorator:
        """Declare a function as a job. Use as a decorator, with or without options.

        Args:
            function: A `def` or an `async def`.
            **options: The keyword arguments below.

        Keyword Args:
            name: Stored with each job, and unique in the app. Defaults to the function's name.
            aliases: Previous names, so that jobs stored before a rename still run.
            queue: The queue's name. Defaults to `"default"`.
            priority: Within a queue, higher starts first. Defaults to 0.
            retries: The number of retries, or a `Retry`. Defaults to 3.
            timeout: A run that takes longer is stopped, and counts as failed. Defaults to none.
            run_in: `"thread"` or `"process"`. By default an `async def` runs on the event loop, a `def` with a
                `timeout` in a child process, and any other `def` on a thread.
            keep: Whether to keep a record of a success, and so its result. Defaults to true.
            limit: A `Limit` on the number of concurrent runs.
            rate: A `Rate` that limits the number of starts in a time window.
            redact: Paths of arguments to hide from operators, such as `"card.number"`, or `True` for all.

        Returns:
            The job, or a decorator if `function` was not passed.

        Raises:
            ConfigurationError: An option is unknown or invalid, the name is taken, or `function` is a generator.
        """
        if function is None:
            return JobDecorator(partial(self.job, **options))
        return self._add_job(define_job(function, self._apply_defaults(get_callable_name(function), options)))

    def remote(self, /, *, app: str | None = None, **options: Unpack[JobOptions]) -> JobDecorator:
        """Declare the signature of a job whose code is elsewhere. This app can enqueue the job, but does not run it.

        Args:
            app: The name of the app that runs the job. Required only if several apps declare the job's name.
            **options: The options of `job`. `name` and `queue` should match those of the real job.

        Returns:
            A decorator for a stub function.

        Raises:
            ConfigurationError: An option is unknown or invalid.
        """

        def declare_job(stub: Callable[..., Any]) -> Job[..., Any]:
            remote_app = RemoteApp(None if app is None else check_name(app, "app"))
            definition = define_job(stub, self._apply_defaults(get_callable_name(stub), options))
            return Job(definition, self._owner, remote_app)

        return JobDecorator(declare_job)

    def cron(self, when: When, /, **options: Unpack[CronOptions]) -> JobDecorator:
        """Declare a job, and a schedule of the same name that runs it with no arguments.

        Args:
            when: A cron expression, a `Cron`, an `Every`, a `Recurrence`, or a list of these.
            **options: The options of `job` and of `schedule`.

        Returns:
            A decorator for the job's function.

        Raises:
            ConfigurationError: An option is unknown or invalid, or the name is taken.
            ScheduleError: The schedule is invalid or never fires.
        """
        from stoker.schedules.spec import build_spec

        if callable(when):
            raise ConfigurationError(
                f'"{get_callable_name(when)}": @app.cron needs to know when, as in @app.cron("0 2 * * *").'
            )

        def declare_job(function: Callable[..., Any]) -> Job[..., Any]:
            job_options = self._apply_defaults(get_callable_name(function), select_options(options, JOB_OPTIONS))
            schedule_options = select_options(options, SCHEDULE_OPTIONS)
            name = job_options["name"]
            queue = job_options.get("queue", "default")
            priority = job_options.get("priority", 0)

            def create_spec(context: AppContext) -> ScheduleSpec:
                options_with_zone = {"tz": context.config.timezone, **schedule_options}
                spec = build_spec(name, "{}", queue, priority, when, options_with_zone)
                return replace(spec, job_app=context.config.name)

            with prefix_errors(f'schedule "{name}"'):
                check_options(options, JOB_OPTIONS | SCHEDULE_OPTIONS)
                # Validate first, so that an invalid schedule raises at its declaration and registers no job.
                build_spec(name, "{}", queue, priority, when, schedule_options)
            job = self._add_job(define_job(function, job_options))
            self._add_schedule(name, create_spec)
            return job

        return JobDecorator(declare_job)

    def schedule(
        self, job: Job[..., Any] | Call[Any], when: When, *, name: str | None = None, **options: Unpack[ScheduleOptions]
    ) -> None:
        """Declare a schedule for an existing job.

        Args:
            job: A job, or `job.bind(...)` to pass arguments. `using` may set its `queue` and `priority`.
            when: A cron expression, a `Cron`, an `Every`, a `Recurrence`, or a list of these.
            name: Unique in the app. Defaults to the job's name.
            **options: The keyword arguments below.

        Keyword Args:
            tz: An IANA name, a `ZoneInfo`, or an offset such as `"+09:00"`. Defaults to the app's time zone.
            dialect: `"unix"`, `"cronos"` or `"quartz"`. Required only for an expression that they read differently.
            start: No tick falls before this instant.
            end: No tick falls after this instant.
            jitter: The maximum random delay of each run, which never passes the next tick. Defaults to 0.
            misfire: The policy for ticks missed while no worker ran: `"latest"` (the default), `"skip"` or `"all"`.
            overlap: The policy for a tick while an earlier run is unfinished: `"skip"` (the default), `"queue"`,
                `"allow"` or `"replace"`.
            disable_after: Disable the schedule, with an alert, after this many consecutive runs have failed.
            expect_success_within: Raise an alert after this long without a success.
            paused: Declare the schedule paused.

        Raises:
            ConfigurationError: An option is unknown or invalid.
            ScheduleError: The schedule is invalid or never fires, or its name is taken.
        """

        def create_spec(context: AppContext) -> ScheduleSpec:
            return build_schedule_spec(job, when, {"tz": context.config.timezone, **options}, context.config.name)

        self._add_schedule(name or _get_default_schedule_name(job), create_spec)

    def command(self, name: str, run: CommandLine, **options: Unpack[CommandJobOptions]) -> Job[[], None]:
        """Declare an external program as a job.

        Args:
            name: The job's name.
            run: A list of arguments, or one string for a shell.
            **options: The keyword arguments below, and these options of `job`: `aliases`, `queue`, `priority`,
                `retries`, `timeout`, `keep`, `limit` and `rate`.

        Keyword Args:
            cwd: The working directory, in which `~` and variables are expanded. Defaults to the worker's.
            env: Environment variables to add to the worker's.
            stdin: The program's standard input. Defaults to empty.
            user: The account to run as, which requires a worker that runs as root. Not supported on Windows.
            shell: For a string `run`: the path of a shell, or `False` for none. Defaults to the system's shell.
            exit_codes: The exit codes that mean success. Defaults to `[0]`.

        Returns:
            A job that takes no arguments.

        Raises:
            ConfigurationError: `run` or an option is invalid, or the name is taken.
        """
        with prefix_errors(f'command "{name}"'):
            check_options(options, CommandJobOptions.__optional_keys__)
            command = Command([CommandStep(run)], **select_options(options, CommandOptions.__optional_keys__))
        job_options = self._apply_defaults(name, select_options(options, JOB_OPTIONS))
        return self._add_job(define_command(command, job_options))

    @overload
    def service[T](self, provider: Callable[..., AsyncIterator[T] | Iterator[T] | Awaitable[T]]) -> Service[T]: ...
    @overload
    def service[T](self, provider: Callable[..., T]) -> Service[T]: ...
    def service(self, provider: Provider) -> Service[Any]:
        """Declare a resource that each process opens before any work starts, and closes after all work has ended.

        Args:
            provider: A function that returns the resource, or a generator that yields it and then closes it. Either
                may be async.

        Returns:
            The service, to pass to `Depends`.
        """
        service = Service[Any](provider)
        self._add_registration(lambda context: context.registry.providers.services.append(service))
        return service

    def _apply_defaults(self, default_name: str, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"name": default_name, **options}

    def _add_job(self, definition: JobDefinition) -> Job[..., Any]:
        self._add_registration(lambda context: register_job(context.registry, context.config.name, definition))
        return Job(definition, self._owner)

    def _add_schedule(self, name: str, create_spec: Callable[[AppContext], ScheduleSpec]) -> None:
        self._add_registration(lambda context: register_schedule(context.registry, name, partial(create_spec, context)))


def _get_default_schedule_name(job: Any) -> str:
    """Return the name of a `Job` or a `Call`. Any other value is named too, for the error that rejects it later."""
    unbound_job = getattr(job, "job", job)
    return getattr(unbound_job, "name", None) or get_callable_name(job)
