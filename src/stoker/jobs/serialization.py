"""Converts values to and from JSON. A value is accepted only if decoding it by its annotation gives an equal value."""

import dataclasses
import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cache
from inspect import Parameter
from pathlib import PurePath
from typing import Any, ForwardRef, get_args

import msgspec
import msgspec.inspect

from stoker.errors import ArgumentError

MAX_JSON_BYTES = 2**20
_MAX_JSON_DEPTH = 100

_BRACES_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_DELIMITER_BYTES = bytes(set(range(256)) - set(b'{}[]"'))


def is_pydantic_model(cls: Any) -> bool:
    # Pydantic is optional and slow to import. If the application has not imported it, no model exists.
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(cls, type) and issubclass(cls, pydantic.BaseModel)


def _encode_custom_type(value: Any) -> object:
    """The `enc_hook` for types that msgspec does not support."""
    if is_pydantic_model(type(value)):
        # Unset fields stay unset, unless their defaults would be different when the model is decoded.
        model_json = value.model_dump_json(round_trip=True, warnings=False, exclude_unset=True)
        with suppress(ValueError):
            if type(value).model_validate_json(model_json, by_name=True) == value:
                return msgspec.Raw(model_json)
        return msgspec.Raw(value.model_dump_json(round_trip=True, warnings=False))
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"type {type(value).__name__} is not JSON serializable")


def _decode_custom_type(annotation: Any, value: Any) -> object:
    """The `dec_hook` for types that msgspec does not support."""
    if is_pydantic_model(annotation):
        try:
            return annotation.model_validate_json(msgspec.json.encode(value), by_name=True)
        except sys.modules["pydantic"].ValidationError as error:
            # Pydantic's own message quotes the input, which may be a secret.
            messages = []
            for detail in error.errors():
                location = ".".join(map(str, detail["loc"])) or annotation.__name__
                messages.append(f"{location}: {detail['msg']}")
            raise ValueError("; ".join(messages)) from None
    if isinstance(annotation, type) and issubclass(annotation, PurePath):
        return annotation(value)
    if annotation is object:
        return value
    raise TypeError(f"type {getattr(annotation, '__name__', annotation)} cannot be decoded from JSON")


encode_json = msgspec.json.Encoder(enc_hook=_encode_custom_type).encode


def create_decoder(annotation: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(annotation, dec_hook=_decode_custom_type)


def exceeds_max_depth(encoded: bytes) -> bool:
    """Return whether the JSON `encoded` is nested so deeply that the dashboard or a database would stall or fail."""
    if len(encoded) <= 2 * _MAX_JSON_DEPTH:
        return False
    unescaped = encoded.replace(b"\\\\", b"").replace(b'\\"', b"")
    delimiters = unescaped.translate(_BRACES_TO_BRACKETS, _NON_DELIMITER_BYTES)
    # Every second segment between quotes is the content of a string. Removing `""` first leaves fewer segments.
    brackets = b"".join(delimiters.replace(b'""', b"").split(b'"')[::2])
    for _ in range(_MAX_JSON_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # Removes the innermost level.
        if not brackets:
            return False
    return True


class ValueCodec:
    """Encodes and decodes the values of one annotation.

    Args:
        annotation: The type of the values. `Parameter.empty` accepts any JSON value.
        subject: The phrase that names the value at the start of an error message.
        is_secret: Whether to omit validation details, which may quote the value, from error messages.

    Attributes:
        has_reliable_equality: Whether `==` detects every change to a value of this type.

    Raises:
        ArgumentError: `annotation` is undefined at run time, or cannot be decoded from JSON.
    """

    def __init__(self, annotation: Any, subject: str, *, is_secret: bool = False) -> None:
        self.annotation = Any if annotation is Parameter.empty else annotation
        self._subject = subject
        self._is_secret = is_secret
        if undefined_name := _find_undefined_name(self.annotation):
            raise ArgumentError(
                f"{subject} is annotated with {undefined_name}, which is not defined at run time. "
                "Import it outside `if TYPE_CHECKING`."
            )
        try:
            self._decode = create_decoder(self.annotation).decode
        except (TypeError, NameError) as error:
            raise ArgumentError(f"{subject} has an annotation that cannot be decoded from JSON: {error}") from None
        self.has_reliable_equality = not _has_partial_equality(msgspec.inspect.type_info(self.annotation), set())

    def dump(self, value: object) -> str:
        """Return `value` as JSON. Raises `ArgumentError` if it exceeds a limit or would not be decoded unchanged."""
        try:
            encoded = encode_json(value)
            if len(encoded) > MAX_JSON_BYTES:
                problem = f"takes {len(encoded):,} bytes, over the limit of 1 MiB. Store it elsewhere and pass its key"
            elif exceeds_max_depth(encoded):
                raise RecursionError
            elif difference := self._find_round_trip_difference(value, encoded):
                problem = f"would change in a JSON round trip: {difference}"
            else:
                return encoded.decode()
        except UnicodeEncodeError:
            problem = "contains a lone surrogate, which UTF-8 cannot encode. Pass it as bytes"
        except RecursionError:
            problem = f"is nested too deeply, over {_MAX_JSON_DEPTH} levels, or contains itself"
        except msgspec.ValidationError as error:
            problem = self._describe_mismatch(error)
            if b"null" in encoded and _contains_non_finite_float(value):  # msgspec encodes such a float as null.
                problem += ". JSON has no NaN or infinity"
        except Exception as error:
            problem = f"cannot be stored: {error}. Pass an id or plain data"
        raise ArgumentError(f"{self._subject} {problem}.")

    def load(self, value_json: str | bytes) -> Any:
        """Decode `value_json`. Raises `ArgumentError` if it does not match the annotation."""
        try:
            return self._decode(value_json)
        except Exception as error:
            raise ArgumentError(f"{self._subject} {self._describe_mismatch(error)}.") from None

    def _describe_mismatch(self, error: Exception) -> str:
        description = "does not match its annotation"
        return description if self._is_secret else f"{description}: {error}"

    def _find_round_trip_difference(self, value: object, encoded: bytes) -> str | None:
        decoded = self._decode(encoded)
        if self.has_reliable_equality and decoded == value:
            return None
        return _find_difference(value, decoded, path="")


@cache
def get_untyped_codec(subject: str) -> ValueCodec:
    """Return a codec that accepts any JSON value."""
    return ValueCodec(Any, subject)


def _find_undefined_name(annotation: object) -> str | None:
    if isinstance(annotation, ForwardRef):
        return annotation.__forward_arg__
    for type_argument in get_args(annotation):
        if name := _find_undefined_name(type_argument):
            return name
    return None


def _has_partial_equality(type_info: object, visited_ids: set[int]) -> bool:
    """Return whether `type_info` contains a dataclass whose `==` may ignore a field."""
    if id(type_info) in visited_ids or not isinstance(type_info, tuple | msgspec.inspect.Type | msgspec.inspect.Field):
        return False
    visited_ids.add(id(type_info))
    if isinstance(type_info, msgspec.inspect.DataclassType) and not _compares_all_fields(type_info.cls):
        return True
    children = type_info if isinstance(type_info, tuple) else msgspec.structs.astuple(type_info)
    return any(_has_partial_equality(child, visited_ids) for child in children)


def _compares_all_fields(cls: type) -> bool:
    if not dataclasses.is_dataclass(cls):  # msgspec also reports an attrs class as a dataclass.
        return True
    # The `__eq__` that `dataclasses` generates has a pseudo file name, such as "<string>".
    eq_code = getattr(cls.__eq__, "__code__", None)
    is_eq_generated = eq_code is not None and eq_code.co_filename.startswith("<")
    return is_eq_generated and all(field.compare for field in dataclasses.fields(cls))


def _get_children(value: object) -> Mapping[Any, object] | None:
    """Return the items or fields of `value` by key, index or name, or None if it has none to compare separately."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_pydantic_model(type(value)):
        return dict(value)  # type: ignore[call-overload, no-any-return]
    return None


def _contains_non_finite_float(value: object) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    children = _get_children(value) or {}
    return any(map(_contains_non_finite_float, children.values()))


def _find_difference(original: object, decoded: object, path: str) -> str | None:
    """Describe the first part of `original` that differs in `decoded`. It names only types, as values may be secret."""
    original_children = _get_children(original)
    decoded_children = _get_children(decoded)
    if (original_children is None or is_pydantic_model(type(original))) and original == decoded:
        return None

    location = f" at {path}" if path else ""
    if isinstance(original, float) and not math.isfinite(original):
        return f"JSON has no NaN or infinity{location}"
    if isinstance(original, datetime) and isinstance(decoded, datetime) and original.isoformat() == decoded.isoformat():
        return None  # In the hour that repeats when clocks go back, datetimes in different zones never compare equal.
    if not _have_compatible_types(original, decoded):
        return (
            f"{type(original).__name__}{location} would be decoded as {type(decoded).__name__}. "
            "Make the value match the annotation"
        )
    if original_children is None or decoded_children is None:
        return f"the {type(original).__name__}{location} would be decoded with a different value"
    if original_children.keys() != decoded_children.keys():
        return f"the keys{location} would change. JSON keys are strings unless the annotation specifies another type"

    for key, child in original_children.items():
        if difference := _find_difference(child, decoded_children[key], f"{path}[{key!r}]"):
            return difference
    return None


def _have_compatible_types(original: object, decoded: object) -> bool:
    """Return whether the types are equal, or are both lists or tuples, or are both dicts."""
    return (
        type(original) is type(decoded)
        or (isinstance(original, list | tuple) and isinstance(decoded, list | tuple))
        or (isinstance(original, dict) and isinstance(decoded, dict))
    )
