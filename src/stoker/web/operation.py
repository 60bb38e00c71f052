"""One operation of the HTTP API. Its handler's annotations drive both request parsing and the OpenAPI document."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any, get_type_hints

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from stoker.admin.admin import Admin
from stoker.web.responses import build_json_response


@dataclass(kw_only=True)
class Operation:
    """An HTTP method and path, with the function that handles them.

    Attributes:
        method: The HTTP method.
        path: The path template below `/api`, such as `/jobs/{id}`.
        operation_id: The OpenAPI `operationId`. Generated clients depend on it, so it must not change.
        handler: Takes the `Admin`, then any of the path's parameters, `query` and `body`, by those names.
    """

    method: str
    path: str
    operation_id: str
    handler: Callable[..., object]

    @cached_property
    def type_hints(self) -> dict[str, Any]:
        """The handler's annotations by parameter name, including `return` and excluding `admin`."""
        return {name: annotation for name, annotation in get_type_hints(self.handler).items() if name != "admin"}

    async def handle_request(self, admin: Admin, request: Request) -> Response:
        """Run the handler in a thread, and respond with its result as JSON, or with 204 if it returns None."""
        arguments = await self._parse_arguments(request)
        result = await run_in_threadpool(self.handler, admin, **arguments)
        if result is None:
            return Response(status_code=HTTPStatus.NO_CONTENT)
        return build_json_response(result)

    async def _parse_arguments(self, request: Request) -> dict[str, Any]:
        url_values = {**request.path_params, "query": dict(request.query_params)}
        arguments = {
            name: msgspec.convert(url_values[name], annotation, strict=False)
            for name, annotation in self.type_hints.items()
            if name in url_values
        }
        if "body" in self.type_hints:
            body = await request.body()
            arguments["body"] = msgspec.json.decode(body or b"{}", type=self.type_hints["body"])
        return arguments
