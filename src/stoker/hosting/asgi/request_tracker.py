"""Tracking of in-flight web requests, so that a shutdown can drain them."""

import asyncio
import contextlib
from collections.abc import Awaitable

from stoker.hosting.asgi.protocol import AsgiApp, Header, Message, Receive, Send, send_text_response
from stoker.hosting.asgi.server_listener import ServerListener
from stoker.hosting.host import Component, log

_WEBSOCKET_SERVICE_RESTART_CODE = 1012
_REJECTION_TIMEOUT_SECONDS = 0.1
_DRAIN_POLL_INTERVAL_SECONDS = 0.01


class _TrackedRequest:
    """An in-flight HTTP request or WebSocket. The application calls this object instead of the server's `send`."""

    __slots__ = ("_last_message", "_scope", "_send", "_tracker", "is_disconnected", "task")

    def __init__(self, tracker: RequestTracker, scope: Message, send: Send) -> None:
        self._tracker = tracker
        self._scope = scope
        self._send = send
        self._last_message: Message | None = None
        self.is_disconnected = False
        self.task = asyncio.current_task()

    def __call__(self, message: Message) -> Awaitable[None]:
        if self._tracker.is_stopping:
            if self.is_disconnected:
                return asyncio.sleep(0)  # Discard the message.
            if message["type"] == "http.response.start":
                # Clients then reconnect through the load balancer, and hold no idle connection when the process exits.
                headers = [*message.get("headers", ()), *_get_close_headers(self._scope)]
                message = {**message, "headers": headers}
        self._last_message = message
        return self._send(message)

    @property
    def is_open_websocket(self) -> bool:
        return self._last_message is not None and self._last_message["type"] in ("websocket.accept", "websocket.send")

    async def disconnect(self) -> None:
        """Reject the request on the handler's behalf, because a handler that awaits a thread ignores cancellation."""
        if self.is_disconnected:
            return
        self.is_disconnected = True
        # A started response is left incomplete: the server then aborts the connection, which the client can detect.
        if self._last_message is None or self.is_open_websocket:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(_reject_request(self._scope, self._send), _REJECTION_TIMEOUT_SECONDS)

    async def cancel(self) -> None:
        await self.disconnect()
        if self.task:
            self.task.cancel()


class RequestTracker(Component):
    """Passes requests to `app` and tracks them. At shutdown it serves for `delay` more seconds, and then drains.

    Attributes:
        is_stopping: Whether a shutdown has begun.
        skip_delay: Set this event to end the `delay` early.
    """

    name = "requests"

    def __init__(self, app: AsgiApp, delay: float, listener: ServerListener) -> None:
        self.is_stopping = False
        self.skip_delay = asyncio.Event()
        self._app = app
        self._delay = delay
        self._listener = listener
        self._in_flight_requests: set[_TrackedRequest] = set()
        self._is_closed = False

    async def handle_request(self, scope: Message, receive: Receive, send: Send) -> None:
        if self._is_closed:
            await _reject_request(scope, send)
            return
        request = _TrackedRequest(self, scope, send)
        self._in_flight_requests.add(request)
        try:
            await self._app(scope, receive, request)
        except asyncio.CancelledError:
            # Suppress only the tracker's own cancellation. `uncancel` returns the number of other pending ones.
            if not request.is_disconnected or request.task is None or request.task.uncancel() > 0:
                raise
        finally:
            self._in_flight_requests.discard(request)
            request.task = None

    def stop_accepting_work(self) -> None:
        self.is_stopping = True

    async def announce_shutdown(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.skip_delay.wait(), self._delay)

    async def drain(self) -> None:
        # Other processes may share the listener, as in a reload, so a request that this process accepts must be served.
        if await self._close_listener():
            await self._listener.wait_closed()
        self._is_closed = True
        await self._wait_for_requests()

    async def cancel(self) -> None:
        await self._close_listener()
        self._is_closed = True
        if self._in_flight_requests:
            log.warning("closing %d requests or connections that were still open", len(self._in_flight_requests))
        await asyncio.gather(*(request.cancel() for request in list(self._in_flight_requests)))
        await self._wait_for_requests()

    async def _close_listener(self) -> bool:
        # WebSockets come first: a server closes them along with its listener, and granian sends no close code.
        websockets = [request for request in self._in_flight_requests if request.is_open_websocket]
        await asyncio.gather(*(websocket.disconnect() for websocket in websockets))
        return self._listener.close()

    async def _wait_for_requests(self) -> None:
        while self._in_flight_requests:
            await asyncio.sleep(_DRAIN_POLL_INTERVAL_SECONDS)


async def _reject_request(scope: Message, send: Send) -> None:
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": _WEBSOCKET_SERVICE_RESTART_CODE})
    else:
        headers = [(b"retry-after", b"1"), *_get_close_headers(scope)]
        await send_text_response(send, 503, b"shutting down\n", headers)


def _get_close_headers(scope: Message) -> list[Header]:
    if scope.get("http_version", "1.1").startswith("1"):
        return [(b"connection", b"close")]
    return []  # HTTP/2 forbids the Connection header.
