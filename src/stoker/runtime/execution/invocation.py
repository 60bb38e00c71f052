"""Calls a job's function with its decoded arguments and its dependencies, and turns the call into an outcome."""

from types import CoroutineType
from typing import Any

from stoker.errors import ArgumentError, StokerError
from stoker.hosting.injection.scope import ThreadScope
from stoker.jobs.failure import describe_error
from stoker.jobs.outcome import RELEASED, SUCCEEDED, NonRetryableError, Outcome
from stoker.runtime.execution.run import Run, current_run
from stoker.system.forks import confine_forks_in_context, mark_fork_boundary

confine_forks_in_context(current_run)


class RunStopped(StokerError):
    """Thrown into the providers of a job that continued after it was stopped, so that they roll back."""


@mark_fork_boundary
async def call_async(run: Run) -> Outcome:
    current_run.set(run)
    function = run.definition.function
    providers = run.context.providers
    try:
        args, kwargs = _decode_arguments(run)
        plan = providers.plan_with_middleware(function)
        if not plan.steps:
            return _build_return_outcome(run, await function(*args, **kwargs))
        async with providers.create_scope() as scope:
            dependencies = await scope.aresolve_arguments(plan)
            return _build_return_outcome(run, await function(*args, **kwargs | dependencies))
    except BaseException as error:
        return run.build_error_outcome(error)


@mark_fork_boundary
def call_sync(run: Run) -> Outcome:
    current_run.set(run)
    function = run.definition.function
    try:
        args, kwargs = _decode_arguments(run)
        plan = run.context.providers.plan_with_middleware(function)
        if not plan.steps:
            return _build_return_outcome(run, function(*args, **kwargs))
        with ThreadScope(run.context.loop) as scope:
            dependencies = scope.resolve_arguments(plan)
            return _build_return_outcome(run, function(*args, **kwargs | dependencies))
    except BaseException as error:
        return run.build_error_outcome(error)


def _decode_arguments(run: Run) -> tuple[tuple[Any, ...], dict[str, Any]]:
    codec = run.definition.arguments
    try:
        values = codec.load(run.job.args)
    except ArgumentError as error:
        raise NonRetryableError(error) from None
    return ((), values) if codec.has_only_named_parameters else codec.to_args_and_kwargs(values)


def _build_return_outcome(run: Run, value: object) -> Outcome:
    """Called inside the dependency scope, so that the providers see any error that this raises."""
    definition = run.definition
    if run.has_called_complete_in:
        return SUCCEEDED
    # A thread cannot be interrupted, so one that finishes its work during a shutdown has succeeded.
    if run.stop_reason and (run.stop_reason != "release" or definition.is_async):
        raise RunStopped(f"{run} was stopped: {run.stop_reason}")
    if run.has_observed_stop:
        return RELEASED  # The job may have returned early, so running it again is the safe choice.
    if value is None:
        return SUCCEEDED
    if isinstance(value, CoroutineType):
        value.close()
        message = f"{run} returned a coroutine, which was never run. Make it `async def`, and await."
        raise NonRetryableError(ArgumentError(message))
    if not definition.keep:
        return SUCCEEDED
    try:
        return Outcome("succeeded", next_state="succeeded", result=definition.result_codec.dump(value))
    except ArgumentError as error:
        if definition.requires_storable_result:
            raise NonRetryableError(error) from None
        # The work is done, and a failure would invite a second run.
        reason = describe_error(error, run.find_secrets()).message
        return Outcome("succeeded", next_state="succeeded", result_error=f"its result was not stored: {reason}")
