"""The components that notify user code of a shutdown: `@app.on_stopping` and `app.stopping`."""

import asyncio
import threading
from functools import partial

from stoker.formatting import format_duration
from stoker.hosting.host import Component, Host, log
from stoker.hosting.injection.depends import Provider, find_provider_markers
from stoker.hosting.injection.introspection import get_callable_name
from stoker.hosting.injection.providers import Providers
from stoker.hosting.thread_pool import ThreadPool


class StoppingHook(Component):
    """Calls `function`, with a timeout, when a shutdown is announced."""

    def __init__(self, providers: Providers, function: Provider) -> None:
        self.name = f'on_stopping "{get_callable_name(function)}"'
        find_provider_markers(function)  # Validates the parameters now, rather than during the shutdown.
        self._call_function = partial(providers.call, ThreadPool(self.name), function)

    async def start(self, host: Host) -> None:
        self._timeout = host.budget.hook_seconds

    async def announce_shutdown(self) -> None:
        task = asyncio.create_task(self._call_function())
        try:
            await asyncio.wait([task], timeout=self._timeout)
            if task.done():
                task.result()
            else:
                log.error(
                    "%s did not return within %s; continuing the shutdown", self.name, format_duration(self._timeout)
                )
        finally:
            task.cancel()


class StoppingFlag(Component):
    """Sets `flag` when a shutdown begins, so that code on threads can observe it."""

    def __init__(self, flag: threading.Event) -> None:
        self._flag = flag

    async def start(self, host: Host) -> None:
        self._flag.clear()

    def stop_accepting_work(self) -> None:
        self._flag.set()
