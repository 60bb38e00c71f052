"""The types of the ASGI protocol, and a minimal HTTP response."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

type Message = MutableMapping[str, Any]
type Header = tuple[bytes, bytes]
type Receive = Callable[[], Awaitable[Message]]
type Send = Callable[[Message], Awaitable[None]]
type AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]


async def send_text_response(send: Send, status: int, body: bytes, headers: Iterable[Header]) -> None:
    content_headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": [*content_headers, *headers]})
    await send({"type": "http.response.body", "body": body})
