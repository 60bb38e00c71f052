"""A `redact` path hides the field that it names, under any JSON alias. A path that names no field is rejected."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import pydantic
import pytest

from stoker import ConfigurationError, Stoker
from stoker.jobs.redaction import redact_arguments

SECRET = "4111-1111-1111"


@dataclass
class Card:
    card_number: str


class CamelCard(msgspec.Struct, rename="camel"):
    card_number: str


class TupleCard(NamedTuple):
    card_number: str


class AliasedCard(pydantic.BaseModel, serialize_by_alias=True):
    card_number: str = pydantic.Field(alias="pan")


def define_arguments(annotation, path):
    """Return the argument codec of a job with `redact=[path]` whose parameter `card` has the type `annotation`."""

    def charge_card(card, amount: int): ...

    charge_card.__annotations__ = {"card": annotation, "amount": int}
    return Stoker().job(charge_card, redact=[path]).definition.arguments


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        pytest.param(CamelCard | None, CamelCard(SECRET), id="renamed-struct-field"),
        pytest.param(TupleCard, TupleCard(SECRET), id="named-tuple"),
        pytest.param(AliasedCard, AliasedCard(pan=SECRET), id="pydantic-alias"),
        pytest.param(dict[str, Card], {"home": Card(SECRET)}, id="dict-values"),
        pytest.param(list[dict[int, CamelCard]], [{1: CamelCard(SECRET)}], id="nested-containers"),
        pytest.param(dict, {"card_number": SECRET}, id="untyped-dict"),
    ],
)
def test_path_hides_only_its_field(annotation, value):
    arguments = define_arguments(annotation, "card.card_number")
    stored_json = arguments.dump((value, 12), {})

    redacted_arguments, _ = redact_arguments(stored_json, [])

    assert SECRET not in repr(redacted_arguments)
    assert redacted_arguments["amount"] == 12
    assert arguments.load(stored_json)["card"] == value


@pytest.mark.parametrize("annotation", [Card, list[CamelCard], dict[str, str], AliasedCard, str])
def test_path_that_matches_no_field_is_rejected(annotation):
    with pytest.raises(ConfigurationError, match="matches no field"):
        define_arguments(annotation, "card.numbr.digits")
