"""Token authentication, for a dashboard that is served standalone instead of mounted in an application."""

import hashlib
from collections.abc import Sequence
from hmac import compare_digest
from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stoker.web.requests import get_route_path, is_api_request, read_form
from stoker.web.responses import build_error_response, render_page
from stoker.web.security import AccessPolicy

_SESSION_MAX_AGE_SECONDS = 30 * 86400
_COOKIE_NAME_SUFFIX_LENGTH = 8


class TokenAccessPolicy(AccessPolicy):
    """Authorizes requests that carry `token` as a bearer token, or the session cookie that signing in sets."""

    def __init__(self, token: str, read_only: bool, hosts: Sequence[str]) -> None:
        super().__init__(authorize=self._is_authenticated, read_only=read_only, hosts=hosts)
        self._token = token
        self._cookie_value = _compute_sha256(f"cookie {token}")
        # Browsers share cookies between the ports of a host, so each dashboard needs a distinct cookie name.
        self._cookie_name = f"stoker_{_compute_sha256(self._cookie_value)[:_COOKIE_NAME_SUFFIX_LENGTH]}"

    async def intercept_request(self, request: Request) -> Response | None:
        """Sign in a browser that submits the token, and respond with 401 to an unauthenticated request."""
        path = get_route_path(request)
        submitted_token = request.query_params.get("token")
        if request.method == "POST" and path == "/sign-in":
            form = await read_form(request)
            submitted_token = form.get("token", "")
        has_submitted_token = submitted_token is not None
        if (
            not is_api_request(request)
            and submitted_token is not None
            and _matches_secret(submitted_token, self._token)
        ):
            return self._start_session(request)
        if path.startswith("/static/") or await self._is_authenticated(request):
            return None
        if is_api_request(request):
            return build_error_response(
                request,
                HTTPStatus.UNAUTHORIZED,
                'send the token, as "Authorization: Bearer TOKEN".',
                headers={"www-authenticate": "Bearer"},
            )
        return render_page(
            request, "sign_in.html", status=HTTPStatus.UNAUTHORIZED, is_token_invalid=has_submitted_token
        )

    async def _is_authenticated(self, request: Request) -> bool:
        scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _matches_secret(bearer_token, self._token):
            return True
        return _matches_secret(request.cookies.get(self._cookie_name, ""), self._cookie_value)

    def _start_session(self, request: Request) -> Response:
        response = RedirectResponse("./", HTTPStatus.SEE_OTHER)
        response.set_cookie(
            self._cookie_name,
            self._cookie_value,
            max_age=_SESSION_MAX_AGE_SECONDS,
            httponly=True,
            secure=request.url.scheme == "https",
        )
        return response


def _compute_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _matches_secret(candidate: str, secret: str) -> bool:
    """Compare in constant time, ignoring whitespace around `candidate`."""
    return compare_digest(candidate.strip().encode(errors="replace"), secret.encode(errors="replace"))
