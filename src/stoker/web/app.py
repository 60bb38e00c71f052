"""Builds the ASGI application: its route table, its body size limit and its exception handlers."""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from stoker import errors
from stoker.admin.admin import Admin
from stoker.core.context import AppContext
from stoker.web import actions, api, openapi, pages
from stoker.web.responses import build_error_response, build_json_response
from stoker.web.security import AccessPolicy, SecurityMiddleware

type _Handler = Callable[[Admin, Request], Response | Awaitable[Response]]

_MAX_BODY_BYTES = 2 * 2**20
_HANDLED_ERROR_TYPES = (errors.StokerError, msgspec.DecodeError, RecursionError, UnicodeError, HTTPException)
_STATUS_BY_ERROR_TYPE = {
    errors.NotFound: HTTPStatus.NOT_FOUND,
    errors.WrongState: HTTPStatus.CONFLICT,
    errors.DatabaseError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def build_asgi_app(context: AppContext, access_policy: AccessPolicy) -> Starlette:
    """Return the application that serves the dashboard and the HTTP API to requests that `access_policy` allows."""
    asgi_app = Starlette(
        routes=_build_routes(Admin(context)),
        middleware=[Middleware(SecurityMiddleware, access_policy)],
        exception_handlers=dict.fromkeys(_HANDLED_ERROR_TYPES, _handle_error),
        max_body_size=_MAX_BODY_BYTES,
    )
    asgi_app.router.redirect_slashes = False
    return asgi_app


def _build_routes(admin: Admin) -> list[BaseRoute]:
    routes: list[BaseRoute] = []

    def add_route(method: str, path: str, handler: _Handler) -> None:
        routes.append(Route(path, partial(handler, admin), methods=[method], name=path))

    for page_path, page_handler in pages.PAGES.items():
        add_route("GET", f"/{page_path}", page_handler)
    for action_path, action_handler in actions.ACTIONS.items():
        add_route("POST", f"/{action_path}", partial(actions.handle_form, action_handler))
    add_route("GET", "/api/openapi.json", _serve_openapi_document)
    for operation in api.OPERATIONS:
        # The `path` converter lets a schedule, queue or batch name contain slashes.
        operation_path = operation.path.replace("{name}", "{name:path}")
        add_route(operation.method, f"/api{operation_path}", operation.handle_request)
    routes.append(Route("/sign-in", _redirect_to_overview, methods=["GET", "POST"], name="/sign-in"))
    routes.append(Mount("/static", StaticFiles(packages=[("stoker.web", "static")])))
    return routes


def _serve_openapi_document(admin: Admin, request: Request) -> Response:
    return build_json_response(openapi.build_openapi_document())


def _redirect_to_overview(request: Request) -> Response:
    """Handle `/sign-in` for a client that is already authorized. The access policy intercepts all other clients."""
    return RedirectResponse("./", HTTPStatus.SEE_OTHER)


def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return build_error_response(request, error.status_code, error.detail, error.headers)
    message = str(error) if isinstance(error, errors.StokerError) else f"the request cannot be read: {error}"
    return build_error_response(request, _get_error_status(error), message)


def _get_error_status(error: Exception) -> HTTPStatus:
    for error_type, status in _STATUS_BY_ERROR_TYPE.items():
        if isinstance(error, error_type):
            return status
    return HTTPStatus.BAD_REQUEST
