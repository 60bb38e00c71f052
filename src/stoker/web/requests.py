"""Reads an HTTP request: its path within the application, its form and its query parameters."""

from collections.abc import Mapping

import msgspec
from starlette.datastructures import QueryParams
from starlette.requests import Request

# `SecurityMiddleware` sets this key of the ASGI scope to a bool once the request is authorized.
READ_ONLY_SCOPE_KEY = "stoker.read_only"


def get_route_path(request: Request) -> str:
    """Return the request's path without the prefix at which the application is mounted."""
    return str(request.scope["path"]).removeprefix(request.scope.get("root_path", ""))


def is_api_request(request: Request) -> bool:
    return get_route_path(request).startswith("/api/")


async def read_form(request: Request) -> QueryParams:
    """Parse the request body as a URL-encoded form."""
    return QueryParams(await request.body())


def parse_fields[T: msgspec.Struct](fields: Mapping[str, str], schema: type[T]) -> T:
    """Convert the form or query `fields` of a dashboard request to `schema`.

    Blank fields count as omitted, because a browser submits empty inputs. Fields that `schema` lacks are ignored,
    because forms also carry navigation fields such as `back`.
    """
    schema_field_names = {field.name for field in msgspec.structs.fields(schema)}
    values = {name: value.strip() for name, value in fields.items() if name in schema_field_names and value.strip()}
    return msgspec.convert(values, schema, strict=False)
