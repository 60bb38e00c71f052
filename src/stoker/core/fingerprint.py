"""Identifies the program that an app belongs to, so that two unnamed programs do not share jobs."""

import inspect
import socket
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from stoker.core.registry import Registry
from stoker.jobs.definition import JobDefinition
from stoker.store.cluster.programs import Fingerprint


def create_fingerprint(registry: Registry) -> Fingerprint:
    return Fingerprint(
        host=socket.gethostname(),
        path=registry.origin.path,
        module=registry.origin.module,
        job_names=frozenset(registry.definitions),
        code_hashes=frozenset(map(_hash_code, registry.definitions.values())),
    )


def _hash_code(definition: JobDefinition) -> str:
    """Hash a function's names and strings. Its location and its bytecode change with deploys and Python versions."""
    function: Callable[..., Any] = inspect.unwrap(definition.function)
    parts: list[object] = [definition.name, definition.description]
    if code := getattr(function, "__code__", None):
        parts += [code.co_names, code.co_varnames, [value for value in code.co_consts if isinstance(value, str)]]
    return sha256(repr(parts).encode(errors="replace")).hexdigest()[:12]
