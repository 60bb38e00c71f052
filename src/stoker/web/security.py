"""Access control and security headers, applied to every HTTP request before it is routed."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTP_PORT, HTTPS_PORT
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stoker.errors import ConfigurationError
from stoker.hosting.injection.introspection import get_callable_name, is_async_callable
from stoker.store.cluster import audit
from stoker.web.requests import READ_ONLY_SCOPE_KEY
from stoker.web.responses import build_error_response

type RequestCallback = Callable[[Request], Any]

_SECURITY_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass
class AccessPolicy:
    """The access options of `Stoker.dashboard`. Each callback takes the request, and may be sync or async.

    Attributes:
        authorize: Returns whether the request is allowed, or raises `HTTPException`.
        read_only: Whether requests that make changes are rejected, or a callback that decides for each request.
        user: Returns the user name for the audit log. The default is the client's address.
        hosts: The allowed host names, in addition to `localhost` and IP addresses.
    """

    authorize: RequestCallback
    read_only: bool | RequestCallback = False
    user: RequestCallback | None = None
    hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not callable(self.authorize):
            # The message omits the value, which could be a token that was passed by mistake.
            raise ConfigurationError(
                "authorize must be a function that takes a request and returns True or False, "
                f"got a value of type {type(self.authorize).__name__}."
            )
        host_names = [self.hosts] if isinstance(self.hosts, str) else self.hosts
        self.hosts = [host_name.lower() for host_name in host_names]

    async def intercept_request(self, request: Request) -> Response | None:
        """Return the response to a request that must not be routed, or None if `request` is authorized."""
        try:
            is_authorized = await _invoke_callback(self.authorize, request)
        except HTTPException as error:  # The callback asks for a password, or redirects to a sign-in page.
            return build_error_response(request, error.status_code, str(error.detail), error.headers)
        # A returned response or error message is truthy, and would otherwise authorize the request.
        if is_authorized is not None and not isinstance(is_authorized, bool):
            raise ConfigurationError(
                f'authorize "{get_callable_name(self.authorize)}" must return True or False, '
                f"got a value of type {type(is_authorized).__name__}."
            )
        if is_authorized:
            return None
        return build_error_response(
            request, HTTPStatus.FORBIDDEN, "you may not see this. Sign in to the application first."
        )


class SecurityMiddleware:
    """Rejects requests that fail the host, cross-site or access checks, and adds security headers to responses."""

    def __init__(self, app: ASGIApp, access_policy: AccessPolicy) -> None:
        self._app = app
        self._access_policy = access_policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        if response := await self._check_request(request):
            await response(scope, receive, send_with_security_headers)
            return
        with audit.acting_as(await self._resolve_actor(request)):
            await self._app(scope, receive, send_with_security_headers)

    async def _check_request(self, request: Request) -> Response | None:
        """Return the response to a request that must not be routed, or None if `request` passes every check."""
        policy = self._access_policy
        if not _is_allowed_host(request, policy.hosts):
            return build_error_response(
                request,
                HTTPStatus.MISDIRECTED_REQUEST,
                "this host name is not known here. List it in hosts=, or with --host-name.",
            )
        if _is_cross_site(request):
            return build_error_response(request, HTTPStatus.FORBIDDEN, "this request came from another site.")
        if response := await policy.intercept_request(request):
            return response
        if callable(policy.read_only):
            is_read_only = bool(await _invoke_callback(policy.read_only, request))
        else:
            is_read_only = bool(policy.read_only)
        request.scope[READ_ONLY_SCOPE_KEY] = is_read_only
        if is_read_only and _is_write_request(request):
            return build_error_response(request, HTTPStatus.FORBIDDEN, "this dashboard is read-only.")
        return None

    async def _resolve_actor(self, request: Request) -> str:
        """Return the name under which the audit log records the changes that `request` makes."""
        user_name = None
        if self._access_policy.user and _is_write_request(request):
            user_name = await _invoke_callback(self._access_policy.user, request)
        if not user_name:
            user_name = request.client.host if request.client else "someone"
        return f"{user_name} (web)"


async def _invoke_callback(callback: RequestCallback, request: Request) -> Any:
    """Call an async `callback` on the event loop, and a sync one in a thread, as it may block."""
    if is_async_callable(callback):
        result = callback(request)
    else:
        result = await run_in_threadpool(callback, request)
    if inspect.isawaitable(result):
        return await result
    return result


def _is_write_request(request: Request) -> bool:
    return request.method not in ("GET", "HEAD")


def _is_cross_site(request: Request) -> bool:
    """Return whether a browser sent `request` for another site, other than by following a link (CSRF protection).

    Browsers send `Sec-Fetch-Site` or `Origin`. Other clients send neither, and do not hold a user's cookies.
    """
    headers = request.headers
    if fetch_site := headers.get("sec-fetch-site"):
        is_navigation = not _is_write_request(request) and headers.get("sec-fetch-dest") == "document"
        return fetch_site not in ("same-origin", "none") and not is_navigation
    if "origin" not in headers:
        return False
    _, _, origin_host = headers["origin"].partition("://")
    return origin_host.lower() != headers.get("host", "").lower()


def _is_allowed_host(request: Request, allowed_hosts: Sequence[str]) -> bool:
    """Validate the `Host` header, as protection against DNS rebinding.

    Another site can resolve its own name to this machine. The browser then sends that name with this server's port.
    If `allowed_hosts` is empty, only that case is rejected, and only if the server's address is a loopback address.
    """
    default_port = HTTPS_PORT if request.scope["scheme"] == "https" else HTTP_PORT
    try:
        authority = urlsplit(f"//{request.headers.get('host', '')}")
        host_name = (authority.hostname or "").removesuffix(".")
        port = authority.port or default_port
    except ValueError:
        return False
    is_localhost = host_name == "localhost" or host_name.endswith(".localhost")
    if is_localhost or host_name in allowed_hosts or _parse_ip_address(host_name) is not None:
        return True
    if allowed_hosts:
        return False
    server_host, server_port = request.scope.get("server") or ("", None)
    if port != server_port:
        return True
    server_address = _parse_ip_address(server_host)
    return server_address is None or not server_address.is_loopback


def _parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
