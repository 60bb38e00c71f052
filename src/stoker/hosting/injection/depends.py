"""Dependency declarations: `Depends` markers and services."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from stoker.errors import ConfigurationError
from stoker.hosting.injection.introspection import get_callable_name, read_signature

type Provider = Callable[..., Any]


class Marker(NamedTuple):
    """The value of `Depends(...)`. The fields have the same names as those of `fastapi.Depends`."""

    dependency: Provider | None
    use_cache: bool = True


def Depends(provider: Provider | None = None, *, use_cache: bool = True) -> Any:
    """Mark a parameter as injected from a provider or a service.

    Use the result as the parameter's default value, or inside `Annotated`. An injected parameter of a job is not stored
    with the job's arguments.

    Args:
        provider: A service, or a callable that returns or yields the value. It can be sync or async, and can have
            `Depends` parameters of its own. If None, the class in the parameter's annotation is the provider.
        use_cache: Whether to share one value among all users of `provider` in a scope. If False, the provider is called
            again for this parameter.

    Returns:
        A marker. Its type is `Any`, so that it is a valid default for a parameter of any type.
    """
    return Marker(provider, use_cache)


class Service[T]:
    """A provider that is opened once per process. Create one with `@app.service`.

    Pass a service to `Depends` or `fastapi.Depends` to inject its value, or call `get`.

    Attributes:
        provider: The decorated function.
    """

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.__name__ = get_callable_name(provider)
        self.__doc__ = provider.__doc__
        self._values: list[T] = []  # A stack, with one value for each host that is running the service.

    async def __call__(self) -> T:
        """Return the same value as `get`. FastAPI calls this to resolve the dependency."""
        return self.get()

    def get(self) -> T:
        """Return the value of the running service.

        Returns:
            The value that the provider returned or yielded.

        Raises:
            ConfigurationError: The service has not started, or has stopped.
        """
        if not self._values:
            raise ConfigurationError(
                f'service "{self.__name__}" is not running. Use it under `stoker run`, `app.running()` or `app.wrap()`.'
            )
        return self._values[-1]

    @contextmanager
    def running(self, value: T) -> Iterator[None]:
        """Make `get` return `value` for the duration of a `with` block. The host calls this."""
        self._values.append(value)
        try:
            yield
        finally:
            self._values.pop()


def find_markers(signature: inspect.Signature) -> dict[str, Marker]:
    """Return the marker of each injected parameter by name. FastAPI's markers are converted to Stoker's."""
    markers = {}
    for parameter in signature.parameters.values():
        if get_origin(parameter.annotation) is Annotated:
            parameter_type, *metadata = get_args(parameter.annotation)
        else:
            parameter_type = parameter.annotation
            metadata = []
        for candidate in (*metadata, parameter.default):
            if isinstance(candidate, Marker) or (_is_fastapi_parameter(candidate) and hasattr(candidate, "dependency")):
                markers[parameter.name] = Marker(candidate.dependency or parameter_type, candidate.use_cache)
    return markers


def find_provider_markers(function: Provider) -> dict[str, Marker]:
    """Return the markers of a function that is called with injected arguments only.

    Raises:
        ConfigurationError: `function` is not callable, or has a required parameter that is not injected.
    """
    if not callable(function) or function is inspect.Parameter.empty:
        raise ConfigurationError("Depends needs a callable provider, or a parameter that is annotated with a class.")
    signature = read_signature(function)
    markers = find_markers(signature)
    for name, parameter in signature.parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        # A default such as `fastapi.Header()` has a value only in a request.
        is_required = parameter.default is parameter.empty or _is_fastapi_parameter(parameter.default)
        if is_required and not is_variadic and name not in markers:
            raise ConfigurationError(
                f'no value is provided for the parameter "{name}" of "{get_callable_name(function)}". '
                "Add a Depends or a plain default value."
            )
    return markers


def _is_fastapi_parameter(value: object) -> bool:
    return type(value).__module__ == "fastapi.params"
