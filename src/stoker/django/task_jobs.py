"""Adapts a Django task to a Stoker job. Arguments are stored by name, so that limits and `redact` can refer to them."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Any, Unpack

from django.tasks import Task, TaskContext, TaskResult
from django.tasks.signals import task_finished, task_started

from stoker.client.decorators import CronOptions
from stoker.client.job import Job
from stoker.client.registration import JOB_OPTIONS, prefix_errors, register_job, select_options
from stoker.django import project, results
from stoker.django.results import TaskArguments
from stoker.errors import ConfigurationError, JobFailed
from stoker.hosting.injection.introspection import read_signature
from stoker.jobs.definition import JobDefinition, check_options
from stoker.runtime.execution.run import current_run
from stoker.schedules.options import SCHEDULE_OPTIONS
from stoker.schedules.timetable import When
from stoker.store.reporting.job_records import JobRecord

_OPTIONS_ATTRIBUTE = "stoker_options"  # `configure` sets this on the task's function.

# Keys that are stored among a job's arguments.
_POSITIONAL_COUNT_KEY = "_positional"  # The number of arguments passed by position, which a `TaskResult` reports.
_RAW_CALL_KEY = "_call"  # `[args, kwargs]` that do not match the signature, for a decorator around the function.


def configure[F: Callable[..., Any]](*, cron: When | None = None, **options: Unpack[CronOptions]) -> Callable[[F], F]:
    """Set Stoker's options for a task. Place it under `@task`. Other backends ignore it.

    Args:
        cron: A schedule for the task: a cron expression, a `Cron`, an `Every`, a `Recurrence`, or a list of these.
        **options: The options of `Stoker.job` except `name`, `queue` and `priority`, which come from the task. With
            `cron`, also the options of `Stoker.schedule`.

    Returns:
        A decorator that records the options on the function, and returns it.

    Raises:
        ConfigurationError: An option is unknown, a schedule option is passed without `cron`, or the decorator is
            above `@task`.
    """
    check_options(options, (JOB_OPTIONS - {"name", "queue", "priority"}) | SCHEDULE_OPTIONS)
    schedule_options = select_options(options, SCHEDULE_OPTIONS)
    if cron is None and schedule_options:
        raise ConfigurationError(f"{min(schedule_options)} is an option of a schedule. Give cron too.")

    def attach_options(function: F) -> F:
        if isinstance(function, Task):
            raise ConfigurationError(f'task "{function.name}": put @configure under @task, next to the function.')
        vars(function)[_OPTIONS_ATTRIBUTE] = {**options, "cron": cron}
        return function

    return attach_options


class TaskJob:
    """A task's job in one backend. The constructor registers the job, and its schedule if it has one."""

    def __init__(self, task: Task, backend_alias: str, *, signal_sender: type) -> None:
        self.task = task
        self._backend_alias = backend_alias
        self._signal_sender = signal_sender
        parameters = list(read_signature(task.func).parameters.values())
        self._signature = Signature(parameters[1:] if task.takes_context else parameters)
        options = {
            "retries": project.get_backend_options(backend_alias).get("retries", 0),
            **getattr(task.func, _OPTIONS_ATTRIBUTE, {}),
        }
        # A decorator may accept other arguments than the function that it wraps. `redact` cannot address those.
        self._allows_raw_calls = hasattr(task.func, "__wrapped__") and not options.get("redact")

        app = project.get_app(backend_alias)
        definition = self._build_definition(select_options(options, JOB_OPTIONS))
        self.job: Job[..., Any] = Job(definition, app.context)
        register_job(app.context.registry, app.name, definition)
        # Only the backend that a task is defined with gets its schedule.
        if options.get("cron") is not None and _is_being_defined(task):
            app.schedule(self.job, options["cron"], **select_options(options, SCHEDULE_OPTIONS))

    def encode_arguments(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
        """Return the arguments as they are stored: JSON values by parameter name."""
        try:
            bound_arguments = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            if self._allows_raw_calls:
                return {_RAW_CALL_KEY: results.round_trip_json([args, kwargs])}
            raise TypeError(f'task "{self.task.module_path}": {error}') from None
        stored_arguments = {name: results.round_trip_json(value) for name, value in bound_arguments.items()}
        if args:
            stored_arguments[_POSITIONAL_COUNT_KEY] = len(args)
        return stored_arguments

    def decode_arguments(self, stored_arguments: Mapping[str, Any]) -> TaskArguments:
        """Invert `encode_arguments`."""
        if _RAW_CALL_KEY in stored_arguments:
            raw_args, raw_kwargs = stored_arguments[_RAW_CALL_KEY]
            return TaskArguments(raw_args, raw_kwargs)
        positional_count = stored_arguments.get(_POSITIONAL_COUNT_KEY, 0)
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for name, parameter in self._signature.parameters.items():
            if name not in stored_arguments:
                continue
            value = stored_arguments[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += value
            elif parameter.kind is parameter.VAR_KEYWORD:
                kwargs |= value
            elif parameter.kind is parameter.POSITIONAL_ONLY or len(args) < positional_count:
                args.append(value)
            else:
                kwargs[name] = value
        return TaskArguments(args, kwargs)

    def build_result(self, record: JobRecord) -> TaskResult:
        arguments = self.decode_arguments(record.args)
        return results.build_result_from_record(self.task, self._backend_alias, record, arguments)

    def _build_definition(self, job_options: dict[str, Any]) -> JobDefinition:
        task = self.task
        stored_parameters = [
            _to_stored_parameter(parameter, is_optional=self._allows_raw_calls)
            for parameter in self._signature.parameters.values()
        ]
        for key in (_POSITIONAL_COUNT_KEY, _RAW_CALL_KEY):
            stored_parameters.append(Parameter(key, Parameter.KEYWORD_ONLY, default=0))
        stored_signature = Signature(stored_parameters)
        with prefix_errors(f'task "{task.module_path}"'):
            return JobDefinition(
                function=self._build_job_function(),
                is_async=inspect.iscoroutinefunction(task.func),
                inspect_function=lambda: (stored_signature, ()),
                name=task.module_path,
                queue=task.queue_name,
                priority=int(task.priority),
                requires_storable_result=True,
                **job_options,
            )

    def _build_job_function(self) -> Callable[..., Any]:
        task = self.task

        def run(**stored_arguments: Any) -> Any:
            result = self._build_running_result(stored_arguments)
            with self._send_signals(result):
                return results.mark_succeeded(result, self._call_task(result))

        async def arun(**stored_arguments: Any) -> Any:
            if task.takes_context:  # The result is read from the database, which would block the event loop.
                result = await asyncio.to_thread(self._build_running_result, stored_arguments)
            else:
                result = self._build_running_result(stored_arguments)
            with self._send_signals(result):
                return results.mark_succeeded(result, await self._call_task(result))

        function = arun if inspect.iscoroutinefunction(task.func) else run
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(function, attribute, getattr(task.func, attribute))
        return function

    def _call_task(self, result: TaskResult) -> Any:
        if self.task.takes_context:
            return self.task.func(TaskContext(task_result=result), *result.args, **result.kwargs)
        return self.task.func(*result.args, **result.kwargs)

    def _build_running_result(self, stored_arguments: Mapping[str, Any]) -> TaskResult:
        """Describe the current run. Only a task that takes its context justifies a database read."""
        claimed_job = current_run.get().job
        if self.task.takes_context:
            store_provider = self.job.owner.resolve_context().store_provider
            return self.build_result(results.read_record(store_provider, claimed_job.id))
        return results.build_result_from_claim(self.task, claimed_job, self.decode_arguments(stored_arguments))

    @contextmanager
    def _send_signals(self, result: TaskResult) -> Iterator[None]:
        """Send `task_started`, and then `task_finished` if the block succeeds or fails with no retry left."""
        run = current_run.get()
        task_started.send_robust(self._signal_sender, task_result=result)
        try:
            yield
        except BaseException as error:
            outcome = run.resolve_stopped_outcome(run.build_error_outcome(error))
            if outcome.next_state == "failed" and outcome.failure:
                results.mark_failed(result, outcome.failure)
                if run.find_secrets():
                    # Django logs the exception that is being handled, which must not quote a redacted argument.
                    try:
                        raise JobFailed(str(outcome.failure)) from None
                    except JobFailed:
                        task_finished.send_robust(self._signal_sender, task_result=result)
                else:
                    task_finished.send_robust(self._signal_sender, task_result=result)
            raise
        task_finished.send_robust(self._signal_sender, task_result=result)


def _is_being_defined(task: Task) -> bool:
    """Return whether `@task` is still executing, in which case the task's module does not hold the task yet."""
    module = sys.modules.get(task.func.__module__)
    return not isinstance(getattr(module, task.name, None), Task)


def _to_stored_parameter(parameter: Parameter, *, is_optional: bool) -> Parameter:
    """Return a keyword-only parameter with no annotation, since Django passes a task plain JSON values."""
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    default = parameter.default
    if default is parameter.empty and (is_optional or is_variadic):
        default = None
    return Parameter(parameter.name, Parameter.KEYWORD_ONLY, default=default)
