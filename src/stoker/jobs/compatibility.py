"""Detects stored arguments that were written for another version of a job's signature."""

import dataclasses
import inspect
import linecache
from collections.abc import Iterator
from typing import Any

import msgspec
import msgspec.inspect

from stoker.errors import ArgumentError
from stoker.jobs.serialization import is_pydantic_model

_RECORD_TYPES = (msgspec.inspect.StructType, msgspec.inspect.DataclassType, msgspec.inspect.TypedDictType)
_SIGNATURE_HASH_LENGTH = 12


class SignatureMismatch(ArgumentError):
    """The stored arguments are valid JSON, but do not match this version of the job's signature."""


def has_record_type(annotation: Any) -> bool:
    """Return whether `annotation` contains a class with fields, whose decoding ignores unknown fields."""
    for type_info in _walk_types(msgspec.inspect.type_info(annotation), set()):
        if isinstance(type_info, _RECORD_TYPES):
            return True
        if isinstance(type_info, msgspec.inspect.CustomType) and is_pydantic_model(type_info.cls):
            return True
    return False


def hash_signature(job_name: str, struct_type: type) -> str:
    """Hash the names, types, fields and enum members that `struct_type` accepts, and the source of its validators.

    The hash is stored with the jobs that a signature rejected, and is compared between workers.
    """
    from hashlib import sha256

    hash_inputs: list[object] = [job_name]
    validators: list[object] = []
    for type_info in _walk_types(msgspec.inspect.type_info(struct_type), set()):
        cls = getattr(type_info, "cls", None)
        validators += [getattr(cls, "__post_init__", None), getattr(cls, "__pydantic_core_schema__", None)]
        match type_info:
            case msgspec.inspect.Field():
                hash_inputs.append((type_info.encode_name, type_info.required))
            case msgspec.inspect.EnumType():
                hash_inputs.append([member.value for member in type_info.cls])
            case msgspec.inspect.CustomType() if is_pydantic_model(type_info.cls):
                hash_inputs.append(_describe_model(type_info.cls))
            case msgspec.inspect.Type():
                constraints = [value for value in msgspec.structs.astuple(type_info) if _is_scalar(value)]
                hash_inputs.append((type(type_info).__name__, constraints))
    # Whole files are hashed, because a validator often reads constants that are defined in its module.
    hash_inputs += sorted("".join(linecache.getlines(path)) for path in _find_source_paths(validators))
    return sha256(repr(hash_inputs).encode()).hexdigest()[:_SIGNATURE_HASH_LENGTH]


def find_unknown_field(stored: object, decoded: object) -> str | None:
    """Return the name of a field in the JSON value `stored` that was dropped when it was decoded."""
    pairs: Iterator[tuple[object, object]] = iter(())
    if isinstance(stored, list) and isinstance(decoded, list | tuple):
        pairs = zip(stored, decoded, strict=False)
    elif isinstance(stored, list) and isinstance(decoded, set | frozenset):
        return _find_unknown_field_in_set(stored, list(decoded))
    elif isinstance(stored, dict) and isinstance(decoded, dict) and len(stored) == len(decoded):
        # A mapping keeps its order, but its keys may have been converted. A TypedDict keeps its keys.
        has_same_keys = stored.keys() == decoded.keys()
        values = [decoded[key] for key in stored] if has_same_keys else decoded.values()
        pairs = zip(stored.values(), values, strict=True)
    elif isinstance(stored, dict) and (fields := _get_fields_by_json_name(decoded)) is not None:
        if unknown_names := stored.keys() - fields.keys():
            return str(min(unknown_names))
        pairs = ((value, fields[name]) for name, value in stored.items())
    for stored_item, decoded_item in pairs:
        if isinstance(stored_item, list | dict) and (name := find_unknown_field(stored_item, decoded_item)):
            return name
    return None


def _find_unknown_field_in_set(stored: list[object], decoded: list[object]) -> str | None:
    """Compare all field names at each depth together, because a set's elements cannot be paired with their JSON."""
    while stored_records := [value for value in _flatten_collections(stored) if isinstance(value, dict)]:
        decoded_records = []
        for value in _flatten_collections(decoded):
            if (fields := _get_fields_by_json_name(value)) is not None:
                decoded_records.append(fields)
            elif is_pydantic_model(type(value)):
                return None  # The model handles unknown fields itself.
        if unknown_names := set().union(*stored_records) - set().union(*decoded_records):
            return str(min(unknown_names))
        stored = [value for record in stored_records for value in record.values()]
        decoded = [value for record in decoded_records for value in record.values()]
    return None


def _flatten_collections(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _flatten_collections(item)
    else:
        yield value


def _find_source_paths(values: list[object]) -> set[str]:
    """Return the files that define the functions in `values`, which may be nested in pydantic core schemas."""
    paths = set()
    visited_ids: set[int] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list | tuple) and id(value) not in visited_ids:
            visited_ids.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
        elif inspect.isfunction(value) or inspect.ismethod(value):
            paths.add(inspect.getfile(value))
    return paths


def _get_fields_by_json_name(value: Any) -> dict[str, object] | None:
    """Return the fields of `value` by each name that JSON may use, or None if its class accepts other names too."""
    if isinstance(value, dict):
        return value if all(isinstance(key, str) for key in value) else None
    if isinstance(value, msgspec.Struct):
        tag_field = value.__struct_config__.tag_field
        fields = {field.encode_name: getattr(value, field.name) for field in msgspec.structs.fields(value)}
        if tag_field:
            fields[tag_field] = None
        return fields
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not is_pydantic_model(type(value)) or _handles_unknown_fields(type(value)):
        return None
    return {
        name: getattr(value, attribute)
        for attribute, field in type(value).model_fields.items()
        for name in (attribute, field.alias, field.validation_alias, field.serialization_alias)
        if isinstance(name, str)
    }


def _handles_unknown_fields(model: Any) -> bool:
    """Return whether a pydantic model has its own rule for names that are not its fields."""
    validators = model.__pydantic_decorators__.model_validators.values()
    return (
        "extra" in model.model_config
        or model.__pydantic_root_model__
        or any(validator.info.mode != "after" for validator in validators)
        or any(not isinstance(field.validation_alias, str | None) for field in model.model_fields.values())
    )


def _describe_model(model: Any) -> object:
    try:
        return model.model_json_schema()
    except Exception:  # A field's type may have no JSON schema.
        return sorted(model.model_fields)


def _is_scalar(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_scalar, value))
    return isinstance(value, str | int | float | None)


def _walk_types(node: object, visited_ids: set[int]) -> Iterator[object]:
    """Yield each `Type` and `Field` in a `msgspec.inspect` tree once, depth first. A recursive type has cycles."""
    if isinstance(node, tuple):
        for item in node:
            yield from _walk_types(item, visited_ids)
    elif isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field) and id(node) not in visited_ids:
        visited_ids.add(id(node))
        yield node
        yield from _walk_types(msgspec.structs.astuple(node), visited_ids)
