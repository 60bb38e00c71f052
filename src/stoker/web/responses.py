"""Builds HTTP responses: HTML pages, JSON, redirects and errors."""

from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import quote, unquote

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from stoker.admin import display
from stoker.formatting import escape_control_characters
from stoker.web.requests import READ_ONLY_SCOPE_KEY, get_route_path, is_api_request
from stoker.web.templating import render_template

_FLASH_COOKIE_NAME = "stoker_notice"
_FLASH_COOKIE_MAX_AGE_SECONDS = 30
_MAX_FLASH_MESSAGE_LENGTH = 300


def render_page(request: Request, template_name: str, /, status: int = HTTPStatus.OK, **variables: object) -> Response:
    """Render a template with `variables`, plus `flash_message`, `read_only` and `current_url`."""
    flash_message = unquote(request.cookies.get(_FLASH_COOKIE_NAME, ""))
    page_path = get_route_path(request)[1:]
    variables |= {
        "flash_message": flash_message,
        "read_only": request.scope.get(READ_ONLY_SCOPE_KEY, True),
        "current_url": f"./{page_path}?{request.url.query}".removesuffix("?"),
    }
    response = HTMLResponse(render_template(template_name, variables), status)
    if flash_message:
        response.delete_cookie(_FLASH_COOKIE_NAME, path=None)  # type: ignore[arg-type]
    return response


def sanitize_return_url(url: str) -> str:
    """Return `url` if it is relative to the dashboard, or else the overview's URL. This prevents an open redirect."""
    return url if url.startswith("./") else "./"


def redirect_with_flash(url: str, message: str) -> Response:
    """Redirect to `url` after a form submission. The next page that is rendered shows `message` once."""
    response = RedirectResponse(sanitize_return_url(url), HTTPStatus.SEE_OTHER)
    response.set_cookie(
        _FLASH_COOKIE_NAME,
        quote(display.truncate_text(message, _MAX_FLASH_MESSAGE_LENGTH)),
        max_age=_FLASH_COOKIE_MAX_AGE_SECONDS,
        path=None,
        httponly=True,
    )
    return response


def build_json_response(
    value: object, status: int = HTTPStatus.OK, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(value), status, headers, media_type="application/json")


def build_error_response(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return `message` as JSON for the API, as plain text for an unauthorized request, and otherwise as a page."""
    if is_api_request(request):
        return build_json_response({"error": escape_control_characters(message)}, status, headers)
    if READ_ONLY_SCOPE_KEY not in request.scope:
        # An unauthorized client could not load the style sheet of an HTML page either.
        return Response(f"{display.format_sentence(message)}\n", status, headers, media_type="text/plain")
    return render_page(request, "error.html", status=status, message=message)
