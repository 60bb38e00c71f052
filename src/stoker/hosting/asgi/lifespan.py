"""The host component that drives the ASGI lifespan of the wrapped web application."""

import asyncio
import traceback
from typing import Literal

from stoker.errors import StokerError
from stoker.hosting.asgi.protocol import AsgiApp, Message
from stoker.hosting.host import Component, Host


class AppLifespan(Component):
    """Sends the lifespan events to `app`, as a server would. An application without a lifespan is allowed."""

    name = "the web application's lifespan"

    def __init__(self, app: AsgiApp, scope: Message) -> None:
        self._app = app
        self._scope = scope
        self._is_running = False
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._replies: asyncio.Queue[Message] = asyncio.Queue()

    async def start(self, host: Host) -> None:
        self._task = asyncio.create_task(self._run_app(host))
        try:
            await self._send_event("startup")
            self._is_running = True
        except asyncio.CancelledError:
            self._task.cancel()
            raise

    async def stop(self) -> None:
        self._is_running = False
        await self._send_event("shutdown")

    async def _run_app(self, host: Host) -> None:
        try:
            await self._app(self._scope, self._events.get, self._replies.put)
        except Exception as error:
            if self._is_running:
                error.add_note(f"in {self.name}")
                host.stop(error)
            elif self._events.empty():  # In ASGI, raising before reading the event means that there is no lifespan.
                self._replies.put_nowait({"type": "failed", "message": "".join(traceback.format_exception(error))})
        self._replies.put_nowait({"type": "ended"})  # Unblocks `_send_event` if the application sent no reply.

    async def _send_event(self, phase: Literal["startup", "shutdown"]) -> None:
        """Send the event and wait for the reply. Raise `StokerError` if the application reports a failure."""
        if self._task.done():
            return
        self._events.put_nowait({"type": f"lifespan.{phase}"})
        reply = await self._replies.get()
        if reply["type"].endswith("failed"):
            raise StokerError(f"the web application's {phase} failed:\n{reply.get('message', '')}")
