"""The host component that starts and stops a service."""

import asyncio
import threading
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from stoker.errors import StokerError
from stoker.hosting.host import Component, Host
from stoker.hosting.injection.depends import Marker, Service
from stoker.hosting.injection.plan import build_step
from stoker.hosting.injection.providers import Providers
from stoker.hosting.injection.scope import ThreadScope
from stoker.hosting.thread_pool import ThreadPool


def create_service_components(providers: Providers, services: list[Service[Any]]) -> list[Component]:
    """Return a component for each of `services` and of their dependencies, in start order."""
    sorted_services = providers.sort_services(services)
    return [ServiceComponent(providers, service, markers) for service, markers in sorted_services.items()]


class ServiceComponent(Component):
    """Keeps a service open in a dedicated task (a thread, if it is sync), which runs both its setup and teardown."""

    def __init__(self, providers: Providers, service: Service[Any], markers: Mapping[str, Marker]) -> None:
        self.name = f'service "{service.__name__}"'
        self._service = service
        self._markers = markers
        self._step = build_step(service, providers.overrides.get(service, service.provider), argument_keys={})
        self._stop_requested = asyncio.Event()
        self._thread_stop_requested = threading.Event()
        self._exit_stack = AsyncExitStack()

    async def start(self, host: Host) -> None:
        arguments = {
            name: marker.dependency.get()
            for name, marker in self._markers.items()
            if isinstance(marker.dependency, Service)
        }
        value_future = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._run_provider(host, arguments, value_future), name=self.name)

        def fail_if_not_started(_: object) -> None:
            if not value_future.done():
                value_future.set_exception(StokerError(f"{self.name} raised CancelledError before it had started"))

        self._task.add_done_callback(fail_if_not_started)
        try:
            self._exit_stack.enter_context(self._service.running(await value_future))
        except asyncio.CancelledError:
            self._thread_stop_requested.set()
            self._task.cancel()
            await asyncio.wait([self._task])
            raise

    async def stop(self) -> None:
        self._stop_requested.set()
        self._thread_stop_requested.set()
        async with self._exit_stack:  # `Service.get` returns the value until the teardown has ended.
            if teardown_error := await self._task:
                raise teardown_error

    async def _run_provider(
        self, host: Host, arguments: dict[str, Any], value_future: asyncio.Future[Any]
    ) -> BaseException | None:
        """Open the provider, resolve `value_future`, and close the provider at `stop`. Return a teardown error."""
        step = self._step
        loop = asyncio.get_running_loop()

        def publish_value(value: object) -> None:
            if not value_future.done():
                value_future.set_result(value)

        def run_in_thread() -> None:
            with ThreadScope(loop) as scope:
                loop.call_soon_threadsafe(publish_value, scope.open_provider(step, arguments))
                self._thread_stop_requested.wait()

        try:
            if not step.is_async:
                await ThreadPool(self.name).run(run_in_thread)
            elif step.is_context:
                async with step.open(**arguments) as value:
                    publish_value(value)
                    await self._stop_requested.wait()
            else:
                publish_value(await step.open(**arguments))
        except (Exception, SystemExit) as error:
            if not value_future.done():
                value_future.set_exception(error)
            elif self._stop_requested.is_set():
                return error
            else:  # A task group inside the service has failed.
                error.add_note(f"in {self.name}")
                host.stop(error)
        return None
