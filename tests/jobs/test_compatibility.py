"""Which changes to an argument's type are signature mismatches, and which change the signature hash."""

import enum
from dataclasses import dataclass
from typing import TypedDict

import msgspec
import pydantic
import pytest

from stoker import Stoker
from stoker.jobs.compatibility import SignatureMismatch

RECORD_KINDS = ["dataclass", "struct", "typed_dict", "pydantic"]
NARROW_FIELDS = {"city": str}
WIDE_FIELDS = {"city": str, "zip": str}
NARROW_JSON = '{"value": {"home": [null, {"city": "Oslo"}]}}'
WIDE_JSON = '{"value": {"home": [null, {"city": "Oslo", "zip": "0150"}]}}'


@dataclass(frozen=True)
class Size:
    width: int


@dataclass(frozen=True)
class OrderLine:
    sku: int
    size: Size | None = None


def define_job(annotation):
    """Return the definition of a job whose only parameter, `value`, has the type `annotation`."""

    def send(value): ...

    send.__annotations__ = {"value": annotation}
    return Stoker().job(send).definition


def define_address_job(record_kind, fields):
    """Return the definition of a job that takes a new `Address` class with `fields`, nested in containers."""
    match record_kind:
        case "dataclass":
            address_type = dataclass(type("Address", (), {"__annotations__": dict(fields)}))
        case "struct":
            address_type = msgspec.defstruct("Address", list(fields.items()), rename="camel")
        case "typed_dict":
            address_type = TypedDict("Address", fields)
        case "pydantic":
            address_type = pydantic.create_model("Address", **fields)
    return define_job(dict[str, list[address_type | None]])


@pytest.mark.parametrize("record_kind", RECORD_KINDS)
@pytest.mark.parametrize(
    ("fields", "matching_json", "mismatching_json"),
    [
        pytest.param(NARROW_FIELDS, NARROW_JSON, WIDE_JSON, id="unknown"),
        pytest.param(WIDE_FIELDS, WIDE_JSON, NARROW_JSON, id="missing"),
    ],
)
def test_unknown_or_missing_field_is_mismatch(record_kind, fields, matching_json, mismatching_json):
    arguments = define_address_job(record_kind, fields).arguments

    assert arguments.load(matching_json)
    with pytest.raises(SignatureMismatch, match="zip"):
        arguments.load(mismatching_json)


@pytest.mark.parametrize("record_kind", RECORD_KINDS)
def test_signature_hash_depends_on_fields_not_class_identity(record_kind):
    narrow_hash = define_address_job(record_kind, NARROW_FIELDS).signature_hash

    assert define_address_job(record_kind, WIDE_FIELDS).signature_hash != narrow_hash
    assert define_address_job(record_kind, NARROW_FIELDS).signature_hash == narrow_hash


@pytest.mark.parametrize("set_type", [set, frozenset])
def test_set_of_records_with_known_fields_is_loaded(set_type):
    arguments = define_job(set_type[OrderLine]).arguments

    loaded = arguments.load('{"value": [{"sku": 1}, {"sku": 1, "size": {"width": 2}}]}')

    assert len(loaded["value"]) == 2


@pytest.mark.parametrize("set_type", [set, frozenset])
@pytest.mark.parametrize(
    "item_json", ['{"sku": 1, "height": 3}', '{"sku": 1, "size": {"width": 2, "height": 3}}'], ids=["direct", "nested"]
)
def test_unknown_field_in_set_item_is_mismatch(set_type, item_json):
    arguments = define_job(set_type[OrderLine]).arguments

    with pytest.raises(SignatureMismatch, match="height"):
        arguments.load(f'{{"value": [{{"sku": 1}}, {item_json}]}}')


def test_unknown_enum_member_is_mismatch():
    definition = define_job(enum.StrEnum("Carrier", ["post"]))

    with pytest.raises(SignatureMismatch, match="drone"):
        definition.arguments.load('{"value":"drone"}')


def test_new_enum_member_changes_signature_hash():
    old_definition = define_job(enum.StrEnum("Carrier", ["post"]))
    new_definition = define_job(enum.StrEnum("Carrier", ["post", "drone"]))

    assert old_definition.signature_hash != new_definition.signature_hash


def test_unknown_field_is_not_mismatch_for_model_with_explicit_extra():
    class Address(pydantic.BaseModel, extra="ignore"):
        city: str

    loaded = define_job(Address).arguments.load('{"value":{"city":"Oslo","zip":"1"}}')

    assert loaded["value"].city == "Oslo"
