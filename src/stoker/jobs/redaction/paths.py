"""Translates a `redact` path, which names Python attributes, to paths in the stored JSON."""

from collections.abc import Iterator
from typing import Any

import msgspec.inspect as types

from stoker.jobs.redaction import WILDCARD
from stoker.jobs.serialization import is_pydantic_model

type _Path = tuple[str, ...]


def resolve_path(annotation: Any, path: str) -> list[str]:
    """Return the JSON paths for `path`, which starts with a parameter's name. Empty if `annotation` lacks the field."""
    parameter_name, *segments = path.split(".")
    suffixes = _resolve_in_type(types.type_info(annotation), tuple(segments))
    return sorted({".".join((parameter_name, *suffix)) for suffix in suffixes})


def _resolve_in_type(type_info: types.Type, path: _Path) -> Iterator[_Path]:
    """Yield the JSON paths for `path` in a value of type `type_info`. An empty path selects the whole value."""
    if not path:
        yield path
        return
    segment = path[0]
    remaining_path = path[1:]
    match type_info:
        case types.Metadata():
            yield from _resolve_in_type(type_info.type, path)
        case types.UnionType(types=members) | types.TupleType(item_types=members):
            for member in members:
                yield from _resolve_in_type(member, path)
        case types.CollectionType():
            yield from _resolve_in_type(type_info.item_type, path)
        case types.DictType():
            yield from _resolve_in_field(segment, type_info.value_type, remaining_path)
            if not isinstance(type_info.value_type, types.AnyType):  # As for a list, the path applies to each value.
                yield from _resolve_in_field(WILDCARD, type_info.value_type, path)
        case types.NamedTupleType() | types.StructType(array_like=True):
            if any(segment in (field.name, WILDCARD) for field in type_info.fields):
                yield ()  # The value is stored as an array without field names, so all of it is redacted.
        case types.StructType() | types.DataclassType() | types.TypedDictType():
            for field in type_info.fields:
                if segment in (field.name, field.encode_name, WILDCARD):
                    yield from _resolve_in_field(field.encode_name, field.type, remaining_path)
        case types.CustomType() if is_pydantic_model(type_info.cls):
            yield from _resolve_in_model(type_info.cls, path)
        case types.AnyType() | types.CustomType() | types.RawType():
            yield path


def _resolve_in_field(json_name: str, type_info: types.Type, path: _Path) -> Iterator[_Path]:
    return ((json_name, *suffix) for suffix in _resolve_in_type(type_info, path))


def _resolve_in_model(model: Any, path: _Path) -> Iterator[_Path]:
    if model.__pydantic_root_model__ or model.__pydantic_decorators__.model_serializers:
        yield ()  # The model's JSON need not match its fields, so all of it is redacted.
        return
    if model.model_config.get("extra") == "allow":
        yield path
    for name, field in model.model_fields.items():
        if path[0] not in (name, field.alias, field.serialization_alias, WILDCARD):
            continue
        json_name = name
        if model.model_config.get("serialize_by_alias") and field.serialization_alias:
            json_name = field.serialization_alias
        try:
            type_info = types.type_info(field.annotation)
        except TypeError:  # Pydantic accepts unions that msgspec does not.
            type_info = types.AnyType()
        yield from _resolve_in_field(json_name, type_info, path[1:])
