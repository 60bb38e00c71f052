"""Inspection of user callables: functions, classes, partials and objects with `__call__`."""

import annotationlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAliasType


def get_callable_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", None) or type(function).__name__


def unwrap_callable(function: Callable[..., Any]) -> Any:
    """Return `function` without its decorators or, for a callable object, its `__call__` method."""
    function = inspect.unwrap(function)
    if inspect.isroutine(function) or isinstance(function, type | functools.partial):
        return function
    return function.__call__


def is_async_callable(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(unwrap_callable(function))


def read_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, with its annotations resolved.

    A name that cannot be resolved stays a forward reference, since it may be imported only for type checkers.
    """
    try:
        signature = inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    except ValueError:  # Some built-in callables have no signature.
        return inspect.Signature()
    owner = unwrap_callable(function.__init__ if isinstance(function, type) else function)  # type: ignore[misc]
    parameters = [
        parameter.replace(annotation=_resolve_annotation(parameter.annotation, owner))
        for parameter in signature.parameters.values()
    ]
    return_annotation = _resolve_annotation(signature.return_annotation, owner)
    return signature.replace(parameters=parameters, return_annotation=return_annotation)


def _resolve_annotation(annotation: object, owner: object) -> object:
    """Evaluate a string annotation in the namespace of the function `owner`, and expand a `type` alias."""
    if isinstance(annotation, str):
        reference = annotationlib.ForwardRef(annotation, owner=owner)
        annotation = reference.evaluate(
            globals=getattr(owner, "__globals__", {}), format=annotationlib.Format.FORWARDREF
        )
    return annotation.__value__ if isinstance(annotation, TypeAliasType) else annotation
