"""Validates declarations of jobs and schedules, and adds them to a registry."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from stoker.client.job import Call, Job
from stoker.core.command_hook import run_command
from stoker.core.context import AppContext
from stoker.core.registry import Registry
from stoker.errors import ConfigurationError, ScheduleError
from stoker.hosting.injection.depends import find_markers
from stoker.hosting.injection.introspection import get_callable_name, is_async_callable, read_signature
from stoker.jobs.command import Command
from stoker.jobs.definition import JobDefinition, JobOptions, check_name, check_options

if TYPE_CHECKING:
    from stoker.schedules.spec import ScheduleSpec
    from stoker.schedules.timetable import When

JOB_OPTIONS = JobOptions.__optional_keys__


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Prepend `subject` to the message of a `ConfigurationError` that the block raises, keeping its type."""
    try:
        yield
    except ConfigurationError as error:
        prefixed_error = type(error)(f"{subject}: {error}")
        prefixed_error.unprefixed_message = error.unprefixed_message or str(error)
        raise prefixed_error from None


def select_options(options: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in names}


def define_job(function: Callable[..., Any], options: Mapping[str, Any], *, is_command: bool = False) -> JobDefinition:
    if isinstance(function, Job):
        raise ConfigurationError(f'"{function.name}" is a job already. To add a schedule for it, use app.schedule.')
    if not callable(function):
        raise ConfigurationError(f"a job must be a function, got {function!r:.80}. Pass options by name.")

    def inspect_function() -> tuple[inspect.Signature, Collection[str]]:
        signature = read_signature(function)
        return signature, find_markers(signature)

    with prefix_errors(f'job "{options["name"]}"'):
        check_options(options, JOB_OPTIONS)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError("calling a generator runs none of its code. Remove the yield.")
        return JobDefinition(function, is_async_callable(function), inspect_function, **options, is_command=is_command)


def define_command(command: Command, options: Mapping[str, Any], description: str | None = None) -> JobDefinition:
    def run() -> None:
        run_command(command)

    run.__name__ = options["name"]
    run.__doc__ = description
    return define_job(run, {**options, "run_in": "thread"}, is_command=True)


def register_job(registry: Registry, app_name: str, definition: JobDefinition) -> None:
    with prefix_errors(f'job "{definition.name}"'):
        for name in definition.names:
            if existing := registry.definitions.get(name):
                function_path = f"{existing.function.__module__}.{get_callable_name(existing.function)}"
                raise ConfigurationError(f'"{name}" is taken by {function_path}. Pass a different name= to either job.')
        _check_shared_capacities(registry, app_name, definition)
    registry.definitions |= dict.fromkeys(definition.names, definition)


def _check_shared_capacities(registry: Registry, app_name: str, definition: JobDefinition) -> None:
    """Reject a limit or rate that a registered job declares under the same name with a different capacity."""
    for rule in definition.semaphore_rules:
        rule_id = rule.get_id(app_name)
        for existing in registry.definitions.values():
            for existing_rule in existing.semaphore_rules:
                if existing_rule.get_id(app_name) == rule_id and existing_rule.capacity != rule.capacity:
                    raise ConfigurationError(
                        f'job "{existing.name}" has a limit or rate of the same name, with other numbers. '
                        "Pass the same Limit or Rate to both jobs."
                    )


def build_schedule_spec(
    job: Job[..., Any] | Call[Any], when: When, options: Mapping[str, Any], app_name: str
) -> ScheduleSpec:
    """Build the spec of a schedule of the app `app_name`."""
    from stoker.schedules.spec import build_spec

    if not isinstance(job, Job | Call):
        raise ScheduleError(f"job must be a job or job.bind(...), got a {type(job).__name__}.")
    call: Call[Any] = job.bind() if isinstance(job, Job) else job
    routing = call.job.routing
    if routing.delay_seconds or routing.run_at is not None or call.job.tx is not None or call.job.flow:
        raise ScheduleError("a schedule's job can be given only a queue and a priority with `using`.")
    spec = build_spec(routing.name, call.args, routing.queue, routing.priority, when, options)
    return replace(spec, job_app=_get_job_app_name(call.job, app_name))


def _get_job_app_name(job: Job[..., Any], schedule_app_name: str) -> str | None:
    """Return the name of the app that runs a scheduled job, or None for a remote job whose app is not known yet."""
    if job.remote is not None:
        return job.remote.name
    if isinstance(job.owner, AppContext):
        return job.owner.config.name
    return schedule_app_name  # A group's job belongs to the app that declares the schedule.


def register_schedule(registry: Registry, name: str, create_spec: Callable[[], ScheduleSpec]) -> None:
    """Add the result of `create_spec`, which is called here so that its errors name the schedule."""
    with prefix_errors(f'schedule "{name}"'):
        if check_name(name, "name") in registry.schedules:
            raise ScheduleError("the name is taken. Pass a different name= to each schedule of a job.")
        registry.schedules[name] = create_spec()
