"""Closing the web server's listening socket."""

import asyncio

from stoker.hosting.asgi.server_signals import ServerSignals


class ServerListener:
    """Closes the listener by starting the server's own graceful shutdown, since ASGI has no message for that.

    On a stop signal, a server stops accepting, finishes its connections, and then waits for the lifespan to end.
    """

    def __init__(self, signals: ServerSignals, server_handles_signals: bool) -> None:
        self._signals = signals
        # Without a handler, the signal would terminate the process while its jobs are running.
        self._can_close = server_handles_signals and signals.is_intercepting
        self._closed = asyncio.Event()
        self.is_closing = False

    def close(self) -> bool:
        """Start the server's shutdown if that is possible, and return whether it has started."""
        if self._can_close and not self.is_closing:
            self.is_closing = True  # Once only: on a second SIGINT, uvicorn exits without waiting for the lifespan.
            self._signals.forward_to_server()
            self._signals.install()  # A second signal must still cancel the drain.
        return self.is_closing

    def mark_closed(self) -> None:
        """Record that the lifespan's `receive` has returned, after which the server delivers no further request."""
        self.is_closing = True
        self._closed.set()

    async def wait_closed(self) -> None:
        await self._closed.wait()
