"""Injection plans: which providers a function needs, and the order in which to open them."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple

from stoker.errors import ConfigurationError
from stoker.hosting.injection.depends import Marker, Provider, Service, find_provider_markers
from stoker.hosting.injection.introspection import get_callable_name, is_async_callable, unwrap_callable


class Step(NamedTuple):
    """One provider to open.

    Attributes:
        key: The key of the provider's value in a scope.
        open: The callable that opens the provider.
        argument_keys: For each parameter of `open`, the key of the value to pass.
        is_async: Whether `open` returns an awaitable or an async context manager.
        is_context: Whether `open` returns a context manager.
    """

    key: Hashable
    open: Provider
    argument_keys: Mapping[str, Hashable]
    is_async: bool = False
    is_context: bool = False


class Plan(NamedTuple):
    """How to resolve the injected parameters of a function.

    Attributes:
        steps: The providers to open, each after its dependencies.
        argument_keys: For each injected parameter, the key of the value to pass.
    """

    steps: tuple[Step, ...]
    argument_keys: Mapping[str, Hashable]


def build_plan(markers: Mapping[str, Marker], overrides: Mapping[Provider, Provider]) -> Plan:
    steps: dict[Hashable, Step] = {}

    def add_step(marker: Marker, path: tuple[Provider, ...]) -> Hashable:
        dependency = marker.dependency
        assert dependency is not None
        check_for_cycle(dependency, path)
        key = dependency if marker.use_cache else object()
        if key in steps:
            return key
        if isinstance(dependency, Service):
            steps[key] = Step(key, dependency.get, argument_keys={})
        else:
            provider = overrides.get(dependency, dependency)
            steps[key] = build_step(key, provider, add_steps(find_provider_markers(provider), (*path, dependency)))
        return key

    def add_steps(parameters: Mapping[str, Marker], path: tuple[Provider, ...]) -> dict[str, Hashable]:
        return {name: add_step(marker, path) for name, marker in parameters.items()}

    argument_keys = add_steps(markers, path=())
    return Plan(tuple(steps.values()), argument_keys)


def check_for_cycle(provider: Provider, path: tuple[Provider, ...]) -> None:
    """Raise `ConfigurationError` if `provider` is in `path`, the chain of providers that depend on it."""
    if provider in path:
        cycle = (*path[path.index(provider) :], provider)
        names = " -> ".join(get_callable_name(member) for member in cycle)
        raise ConfigurationError(f"circular dependency: {names}. Remove one of the Depends.")


def build_step(key: Hashable, provider: Provider, argument_keys: Mapping[str, Hashable]) -> Step:
    unwrapped = unwrap_callable(provider)
    if inspect.isasyncgenfunction(unwrapped):
        open_context = _make_context_factory(provider, asynccontextmanager)
        return Step(key, open_context, argument_keys, is_async=True, is_context=True)
    if inspect.isgeneratorfunction(unwrapped):
        open_context = _make_context_factory(provider, contextmanager)
        return Step(key, open_context, argument_keys, is_context=True)
    return Step(key, provider, argument_keys, is_async=is_async_callable(provider))


def _make_context_factory(provider: Provider, decorator: Callable[[Any], Provider]) -> Provider:
    """Convert a generator function, which may be decorated, to a function that returns a context manager."""
    if not hasattr(provider, "__wrapped__"):
        return decorator(provider)

    def open_decorated(**arguments: object) -> object:
        result = provider(**arguments)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            return decorator(lambda: result)()
        return result  # The user's own decorator, such as `contextmanager`, has already converted it.

    return open_decorated
