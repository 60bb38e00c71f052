"""The ASGI application that `app.wrap` returns."""

import asyncio
import signal
import traceback
from collections.abc import Callable

from stoker.hosting.asgi.lifespan import AppLifespan
from stoker.hosting.asgi.protocol import AsgiApp, Message, Receive, Send, send_text_response
from stoker.hosting.asgi.request_tracker import RequestTracker
from stoker.hosting.asgi.server_listener import ServerListener
from stoker.hosting.asgi.server_signals import ServerSignals, has_sigterm_handler
from stoker.hosting.host import Component, Host, log
from stoker.hosting.probes import PROBE_PATHS, Health
from stoker.system import exit_now


class AsgiWrapper:
    """An ASGI application that runs a host around another ASGI application. Create one with `app.wrap`.

    The wrapper starts the host in the ASGI lifespan, answers `/readyz` and `/livez`, and passes all other requests to
    the wrapped application. On a stop signal, it drains requests and jobs before the server exits.

    Attributes:
        app: The wrapped application.
    """

    def __init__(self, app: AsgiApp, build_host: Callable[[Component, Component], Host], delay: float) -> None:
        self.app = app
        self._build_host = build_host  # Takes the `AppLifespan` and the `RequestTracker`.
        self._delay = delay
        self._host: Host | None = None
        self._tracker: RequestTracker | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._run_lifespan(scope, receive, send)
            return
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path in PROBE_PATHS and scope["type"] == "http":
            response = self._get_health().build_response(path)
            await send_text_response(send, response.status, response.body, headers=[(b"cache-control", b"no-store")])
        elif self._tracker is None:  # The server does not run the lifespan, so no shutdown will drain the requests.
            await self.app(scope, receive, send)
        else:
            await self._tracker.handle_request(scope, receive, send)

    def _get_health(self) -> Health:
        host = self._host
        if host is None:
            error = "the server did not run the ASGI lifespan, so nothing was started"
            return Health(is_started=True, is_stopping=False, error=error)
        return Health(is_started=host.ready.is_set(), is_stopping=host.is_stopping, error=host.get_health_error())

    def _on_stop_signal(self) -> None:
        if self._host is not None:
            self._host.on_stop_signal()

    async def _run_lifespan(self, scope: Message, receive: Receive, send: Send) -> None:
        await receive()  # The `lifespan.startup` event.
        server_handles_signals = has_sigterm_handler()  # Read before `ServerSignals` replaces the handler.

        def stop_host() -> None:
            if signals.first_signal == signal.SIGINT:  # Ctrl-C implies a terminal, with no load balancer to wait for.
                tracker.skip_delay.set()
            host.stop()

        signals = ServerSignals(
            on_signal=self._on_stop_signal, on_stop=stop_host, on_force_stop=lambda: host.force_stop()
        )
        listener = ServerListener(signals, server_handles_signals)
        tracker = RequestTracker(self.app, self._delay, listener)
        self._tracker = tracker
        try:
            host = self._build_host(AppLifespan(self.app, scope), tracker)
            self._host = host
            run_task = asyncio.create_task(host.run())
            await host.wait_until_started(run_task)
        except Exception:
            signals.restore()
            await send({"type": "lifespan.startup.failed", "message": traceback.format_exc()})
            return
        await send({"type": "lifespan.startup.complete"})

        server_shutdown = asyncio.ensure_future(receive())  # The `lifespan.shutdown` event.
        server_shutdown.add_done_callback(lambda _: listener.mark_closed())
        try:
            await asyncio.wait([run_task, server_shutdown], return_when=asyncio.FIRST_COMPLETED)
        finally:
            tracker.skip_delay.set()  # If the server has stopped first, its listener is already closed.
            host.stop()
            await asyncio.wait([run_task])

        error = run_task.exception()
        if error:
            log.critical("stopping because of an error", exc_info=error)
        if server_shutdown.done() or listener.is_closing:
            signals.restore()
        else:
            signals.forward_to_server()
        await server_shutdown
        if error and signals.first_signal is None and signals.is_intercepting:
            exit_now(1)  # The server would exit with status 0.
        await send({"type": "lifespan.shutdown.complete"})
