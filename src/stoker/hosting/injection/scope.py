"""Scopes, which hold one value per provider for one job run, loop iteration or channel item.

Providers are closed in reverse order, and each receives the latest error. Unlike in an `ExitStack`, a provider cannot
suppress the error: if it could, the next provider would commit the writes of a failed job.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Self, overload

from stoker.errors import ConfigurationError
from stoker.hosting.injection.depends import Marker, Provider
from stoker.hosting.injection.plan import Plan, Step, build_plan


class Scope:
    """A dependency scope, for use with `async with`. Create one with `app.scope()`.

    A scope opens each provider at most once, in the current task, whether the provider is sync or async. When the block
    ends, the providers are closed in reverse order. An error from the block is thrown into each of them at its `yield`,
    and none can suppress it.
    """

    __slots__ = ("_get_lock", "_is_open", "_open_contexts", "_overrides", "_values")

    def __init__(self, overrides: Mapping[Provider, Provider]) -> None:
        self._overrides = overrides
        self._is_open = False
        self._get_lock: asyncio.Lock | None = None  # Created lazily, because the scope of a job never needs it.
        self._values: dict[Hashable, Any] = {}
        self._open_contexts: list[tuple[Any, bool]] = []  # Pairs of (context manager, is_async).

    @overload
    async def get[T](self, provider: Callable[..., AsyncIterator[T] | Iterator[T] | Awaitable[T]]) -> T: ...
    @overload
    async def get[T](self, provider: Callable[..., T]) -> T: ...
    async def get(self, provider: Provider) -> Any:
        """Return the value of a provider in this scope, opening the provider and its dependencies if necessary.

        Args:
            provider: A provider or a service, as for `Depends`.

        Returns:
            The value that `provider` returned or yielded. Later calls in this scope return the same value.

        Raises:
            ConfigurationError: The scope is not open, a dependency is invalid, or a required service is not running.
        """
        if not self._is_open:
            raise ConfigurationError("this scope is not open. Use it inside `async with app.scope() as scope`.")
        if self._get_lock is None:
            self._get_lock = asyncio.Lock()
        async with self._get_lock:
            arguments = await self.aresolve_arguments(build_plan({"value": Marker(provider)}, self._overrides))
            return arguments["value"]

    async def aresolve_arguments(self, plan: Plan) -> dict[str, Any]:
        """Open the providers of `plan` that are not yet open, and return the injected arguments by name."""
        values = self._values
        for key, open_provider, argument_keys, is_async, is_context in plan.steps:
            if key in values:
                continue
            if argument_keys:
                result = open_provider(**{name: values[argument_key] for name, argument_key in argument_keys.items()})
            else:
                result = open_provider()
            if is_context:
                values[key] = await result.__aenter__() if is_async else result.__enter__()
                self._open_contexts.append((result, is_async))
            else:
                values[key] = await result if is_async else result
        return {name: values[key] for name, key in plan.argument_keys.items()}

    async def __aenter__(self) -> Self:
        self._is_open = True
        return self

    async def __aexit__(self, _type: object, block_error: BaseException | None, _traceback: object) -> None:
        self._is_open = False
        error = block_error
        for context, is_async in reversed(self._open_contexts):
            try:
                if is_async:
                    await context.__aexit__(*_to_exc_info(error))
                else:
                    context.__exit__(*_to_exc_info(error))
            except BaseException as teardown_error:
                error = teardown_error
        if error is not None and error is not block_error:
            raise error


class ThreadScope:
    """A scope for a thread. It opens sync providers in the current thread, and async providers on `loop`."""

    __slots__ = ("_loop", "_open_contexts")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._open_contexts: list[Any] = []

    def resolve_arguments(self, plan: Plan) -> dict[str, Any]:
        """Open the providers of `plan`, and return the injected arguments by name."""
        values: dict[Hashable, Any] = {}
        for step in plan.steps:
            values[step.key] = self.open_provider(step, {name: values[key] for name, key in step.argument_keys.items()})
        return {name: values[key] for name, key in plan.argument_keys.items()}

    def open_provider(self, step: Step, arguments: dict[str, Any]) -> Any:
        """Open the provider of `step` until the scope ends, and return its value."""
        result = step.open(**arguments)
        if not step.is_context:
            return asyncio.run_coroutine_threadsafe(result, self._loop).result() if step.is_async else result
        context = _AsyncContextAdapter(result, self._loop) if step.is_async else result
        value = context.__enter__()
        self._open_contexts.append(context)
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, block_error: BaseException | None, _traceback: object) -> None:
        error = block_error
        for context in reversed(self._open_contexts):
            try:
                context.__exit__(*_to_exc_info(error))
            except BaseException as teardown_error:
                error = teardown_error
        if error is not None and error is not block_error:
            raise error


class _AsyncContextAdapter:
    """Lets a thread use an async context manager. One task on `loop` enters and exits it, as task groups require."""

    def __init__(self, context: AbstractAsyncContextManager[Any], loop: asyncio.AbstractEventLoop) -> None:
        self._context = context
        self._loop = loop
        self._enter_result: Future[Any] = Future()
        self._exit_request: Future[BaseException | None] = Future()  # The result is the error to exit with.

    async def _run_context(self) -> None:
        try:
            self._enter_result.set_result(await self._context.__aenter__())
        except BaseException as error:
            self._enter_result.set_exception(error)
            return
        try:
            block_error = await asyncio.shield(asyncio.wrap_future(self._exit_request))
        except asyncio.CancelledError as cancellation:
            await self._context.__aexit__(*_to_exc_info(cancellation))
            raise
        await self._context.__aexit__(*_to_exc_info(block_error))

    def __enter__(self) -> Any:
        self._task_result = asyncio.run_coroutine_threadsafe(self._run_context(), self._loop)
        return self._enter_result.result()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._exit_request.set_result(error)
        self._task_result.result()


def _to_exc_info(error: BaseException | None) -> tuple[Any, Any, Any]:
    """Return the three arguments of `__exit__` for `error`."""
    if error is None:
        return None, None, None
    return type(error), error, error.__traceback__
