"""Listening sockets, and the standalone dashboard server of `stoker web` and `stoker run --web`."""

import os
import secrets
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from stoker.core.context import AppContext
from stoker.errors import ConfigurationError, require_extra

_MIN_TOKEN_LENGTH = 16
_GENERATED_TOKEN_BYTES = 24
_SHUTDOWN_TIMEOUT_SECONDS = 2


@dataclass(kw_only=True)
class DashboardServer:
    listener: socket.socket
    token: str
    read_only: bool
    hosts: Sequence[str]

    @classmethod
    def bind(cls, address: str, *, read_only: bool, hosts: Sequence[str]) -> Self:
        """Listen at `address` and print the URL, which includes the token unless `$STOKER_TOKEN` sets it."""
        require_extra("web", "the dashboard", "starlette", "jinja2", "uvicorn")
        configured_token = os.environ.get("STOKER_TOKEN", "").strip()
        if configured_token and len(configured_token) < _MIN_TOKEN_LENGTH:
            raise ConfigurationError(f"STOKER_TOKEN could be guessed. Give {_MIN_TOKEN_LENGTH} characters or more.")
        listener = create_listener(address, "the dashboard")
        token = configured_token or secrets.token_urlsafe(_GENERATED_TOKEN_BYTES)
        suffix = ", with the token in STOKER_TOKEN" if configured_token else f"?token={token}"
        print(f"The dashboard is at {format_listener_url(listener)}{suffix}", file=sys.stderr, flush=True)
        return cls(listener=listener, token=token, read_only=read_only, hosts=hosts)

    def serve_forever(self, context: AppContext) -> None:
        import uvicorn

        from stoker.web.app import build_asgi_app
        from stoker.web.tokens import TokenAccessPolicy

        asgi_app = build_asgi_app(context, TokenAccessPolicy(self.token, self.read_only, self.hosts))
        config = uvicorn.Config(
            asgi_app, log_level="warning", server_header=False, timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS
        )
        uvicorn.Server(config).run([self.listener])


def create_listener(address: str, service_name: str) -> socket.socket:
    """Listen at `[HOST:]PORT`, on loopback if the host is omitted. `service_name` is for the error message."""
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigurationError(
            f'cannot serve {service_name} at "{address}": {error}. Give a free [HOST:]PORT.'
        ) from None


def format_listener_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}/"
