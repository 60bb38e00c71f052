"""Derives async methods from blocking ones."""

from collections.abc import Callable, Coroutine
from typing import Any, Concatenate


def make_async[S, **P, T](
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """Return an async method that runs `method` on a thread."""

    async def async_variant(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        import asyncio

        return await asyncio.to_thread(method, self, *args, **kwargs)

    async_variant.__doc__ = method.__doc__
    return async_variant
