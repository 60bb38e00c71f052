"""The dependency container of an application."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stoker.errors import ConfigurationError
from stoker.hosting.injection.depends import Marker, Provider, Service, find_markers, find_provider_markers
from stoker.hosting.injection.introspection import get_callable_name, is_async_callable, read_signature
from stoker.hosting.injection.plan import Plan, build_plan, build_step, check_for_cycle
from stoker.hosting.injection.scope import Scope, ThreadScope
from stoker.hosting.thread_pool import ThreadPool


class Providers:
    """Holds an application's services, overrides and middleware, and calls functions with injected arguments."""

    def __init__(self) -> None:
        self.services: list[Service[Any]] = []
        self.overrides: dict[Provider, Provider] = {}
        self._middleware: dict[Provider, bool] = {}  # Outermost first. The value is the `async_only` option.
        self._plans: dict[Provider, Plan] = {}
        self._middleware_plans: dict[Provider, Plan] = {}
        self._error_observers: list[Callable[[Exception], object]] = []

    @contextmanager
    def override(self, provider: Provider, replacement: Provider) -> Iterator[None]:
        """Use `replacement` instead of `provider` for the duration of a `with` block."""
        previous_overrides = self.overrides
        self._set_overrides(previous_overrides | {provider: replacement})
        try:
            yield
        finally:
            self._set_overrides(previous_overrides)

    def add_middleware(self, provider: Provider, async_only: bool = False) -> None:
        """Add `provider` as the innermost middleware. With `async_only`, it wraps only `async def` functions."""
        if not build_step(provider, provider, argument_keys={}).is_context:
            raise ConfigurationError(
                f'middleware "{get_callable_name(provider)}" needs a `yield`, at the point where the job runs.'
            )
        self._middleware = self._middleware | {provider: async_only}
        self._middleware_plans = {}

    @contextmanager
    def use_outermost_middleware(self, provider: Provider) -> Iterator[None]:
        """Add `provider` as the outermost middleware for the duration of a `with` block."""
        self._middleware = {provider: False} | self._middleware
        self._middleware_plans = {}
        try:
            yield
        finally:
            del self._middleware[provider]
            self._middleware_plans = {}

    @contextmanager
    def observe_errors(self, callback: Callable[[Exception], object]) -> Iterator[None]:
        """Within a `with` block, pass every `Exception` that `call` raises to `callback` before it propagates."""
        self._error_observers.append(callback)
        try:
            yield
        finally:
            self._error_observers.remove(callback)

    def plan_with_middleware(self, function: Provider) -> Plan:
        """Return the plan for `function` with its middleware: providers that open first, and are not injected."""
        plan = self._middleware_plans.get(function)
        if plan is None:
            plan = self._build_middleware_plan(function)
            self._middleware_plans[function] = plan
        return plan

    def plan_call(self, function: Provider) -> Plan:
        """Return the plan that `call` uses for `function`, without middleware.

        Raises:
            ConfigurationError: `function` is not callable, is a generator function, or has an invalid dependency.
        """
        if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(
                f'"{get_callable_name(function)}" cannot be run. Pass a function that contains no `yield`.'
            )
        # A closure, a lambda or a partial may hold a large payload, which the cache would keep alive.
        if not inspect.isfunction(function) or "<" in function.__qualname__:
            return self._build_plan(function)
        plan = self._plans.get(function)
        if plan is None:
            plan = self._build_plan(function)
            self._plans[function] = plan
        return plan

    def create_scope(self) -> Scope:
        return Scope(self.overrides)

    async def call(self, thread_pool: ThreadPool, function: Provider, /, *args: object, **kwargs: object) -> None:
        """Call `function` in a new scope: an `async def` in the current task, and a `def` on `thread_pool`."""
        try:
            plan = self.plan_call(function)
            if is_async_callable(function):
                async with self.create_scope() as scope:
                    await function(*args, **kwargs, **await scope.aresolve_arguments(plan))
                return
            loop = asyncio.get_running_loop()

            def call_in_thread() -> object:
                with ThreadScope(loop) as scope:
                    return function(*args, **kwargs, **scope.resolve_arguments(plan))

            result = await thread_pool.run(call_in_thread)
            if inspect.isawaitable(result):  # For example, from `lambda: async_function(7)`.
                await result
        except Exception as error:
            for callback in self._error_observers:
                callback(error)
            raise

    def sort_services(self, services: list[Service[Any]]) -> Mapping[Service[Any], Mapping[str, Marker]]:
        """Return `services` and their dependencies in start order, each mapped to its markers.

        Raises:
            ConfigurationError: The dependencies form a cycle, or a service depends on a scoped provider.
        """
        sorted_services: dict[Service[Any], Mapping[str, Marker]] = {}

        def add_service(service: Service[Any], path: tuple[Provider, ...]) -> None:
            check_for_cycle(service, path)
            if service in sorted_services:
                return
            markers = find_provider_markers(self.overrides.get(service, service.provider))
            for marker in markers.values():
                if not isinstance(marker.dependency, Service):
                    name = get_callable_name(marker.dependency) if marker.dependency else ""
                    raise ConfigurationError(
                        f'service "{service.__name__}" has process lifetime, but depends on "{name}", which has '
                        f'scope lifetime. Make "{name}" a service too, or open it with app.scope().'
                    )
                add_service(marker.dependency, (*path, service))
            sorted_services[service] = markers

        for service in services:
            add_service(service, path=())
        return sorted_services

    def _set_overrides(self, overrides: dict[Provider, Provider]) -> None:
        self.overrides = overrides
        self._plans = {}
        self._middleware_plans = {}

    def _build_plan(self, function: Provider) -> Plan:
        return build_plan(find_markers(read_signature(function)), self.overrides)

    def _build_middleware_plan(self, function: Provider) -> Plan:
        function_markers = find_markers(read_signature(function))
        # An index is never a parameter name, so these keys cannot collide with those of `function_markers`.
        middleware_markers = {
            str(index): Marker(provider)
            for index, (provider, async_only) in enumerate(self._middleware.items())
            if not async_only or is_async_callable(function)
        }
        plan = build_plan(middleware_markers | function_markers, self.overrides)
        return Plan(plan.steps, {name: plan.argument_keys[name] for name in function_markers})
