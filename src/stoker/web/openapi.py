"""Generates the OpenAPI document from the type annotations of the API's operations."""

from functools import cache
from importlib.metadata import version
from types import NoneType
from typing import Any

import msgspec

from stoker.web.api import OPERATIONS
from stoker.web.operation import Operation
from stoker.web.schemas import ErrorResponse

type _JsonObject = dict[str, Any]

_COMPONENT_REF_PREFIX = "#/components/schemas/"


@cache
def build_openapi_document() -> _JsonObject:
    annotations = [annotation for operation in OPERATIONS for annotation in operation.type_hints.values()]
    unique_types = list(dict.fromkeys([ErrorResponse, *annotations]))
    type_schemas, components = msgspec.json.schema_components(
        unique_types, ref_template=_COMPONENT_REF_PREFIX + "{name}"
    )
    schemas_by_type = dict(zip(unique_types, type_schemas, strict=True))
    paths: dict[str, _JsonObject] = {}
    for operation in OPERATIONS:
        path_item = paths.setdefault(operation.path, {})
        path_item[operation.method.lower()] = _describe_operation(operation, schemas_by_type, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stoker", "version": version("stoker")},
        "servers": [{"url": "."}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _describe_operation(
    operation: Operation, schemas_by_type: dict[Any, _JsonObject], components: dict[str, _JsonObject]
) -> _JsonObject:
    path_parameter_types = dict(operation.type_hints)
    query_type = path_parameter_types.pop("query", None)
    body_type = path_parameter_types.pop("body", None)
    return_type = path_parameter_types.pop("return")

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas_by_type[parameter_type]}
        for name, parameter_type in path_parameter_types.items()
    ]
    if query_type is not None:
        component_name = schemas_by_type[query_type]["$ref"].removeprefix(_COMPONENT_REF_PREFIX)
        for name, schema in components[component_name]["properties"].items():
            parameters.append({"name": name, "in": "query", "schema": schema})

    responses: dict[str, _JsonObject] = {}
    if return_type is NoneType:
        responses["204"] = {"description": "Done"}
    else:
        responses["200"] = {"description": "Done", "content": _describe_json_content(schemas_by_type[return_type])}
    responses["default"] = {"description": "Refused", "content": _describe_json_content(schemas_by_type[ErrorResponse])}

    description: _JsonObject = {
        "operationId": operation.operation_id,
        "summary": operation.handler.__doc__,
        "parameters": parameters,
    }
    if body_type is not None:
        description["requestBody"] = {"content": _describe_json_content(schemas_by_type[body_type])}
    description["responses"] = responses
    return description


def _describe_json_content(schema: _JsonObject) -> _JsonObject:
    return {"application/json": {"schema": schema}}
