"""Binding a call's arguments to a job's parameters."""

import enum
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING

import pytest

from stoker import ArgumentError, Depends, Stoker
from support.embedded_worker import run_worker

if TYPE_CHECKING:
    from collections import OrderedDict as TypeCheckingOnly


class Colour(enum.Enum):
    RED = "red"


@dataclass
class OrderLine:
    price: Decimal
    colour: Colour


def ship_order(order: int, comment: str = "", db=Depends(dict)): ...


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        pytest.param((), {}, "missing the argument 'order'", id="missing"),
        pytest.param((1,), {"coment": ""}, "unexpected keyword argument 'coment'", id="unknown-keyword"),
        pytest.param((1,), {"order": 1}, "multiple values for argument 'order'", id="duplicate"),
        pytest.param((1, "", {}, 4), {}, "too many", id="too-many"),
        pytest.param((1,), {"db": {}}, '"db" is filled by Depends', id="dependency-by-keyword"),
        pytest.param((1, "", {}), {}, '"db" is filled by Depends', id="dependency-by-position"),
    ],
)
def test_arguments_that_do_not_match_signature_are_rejected(sqlite_url, args, kwargs, message):
    job = Stoker(sqlite_url).job(ship_order)

    with pytest.raises(ArgumentError, match=message):
        job.enqueue(*args, **kwargs)


def test_defaults_and_dependencies_are_not_stored(app):
    handle = app.job(ship_order).enqueue(1)

    assert app.jobs.get(handle.id).args == {"order": 1}


def test_all_parameter_kinds_bind_even_with_names_of_enqueue_options(app):
    @app.job
    def format_arguments(first: int, /, delay: date, *rest: Decimal, self: int = 3, **extra: bytes) -> str:
        return repr((first, delay, rest, self, extra))

    args = (1, date(2027, 1, 1), Decimal(2))
    kwargs = {"tx": b"a"}

    with run_worker(app):
        result = format_arguments.using(priority=1).enqueue(*args, **kwargs).result(60)

    assert result == format_arguments(*args, **kwargs)


def test_annotations_are_resolved_lazily_and_only_for_stored_parameters(sqlite_url):
    @Stoker(sqlite_url).job
    def work(forward: DefinedLater, quoted: "OrderLine", db: TypeCheckingOnly = Depends(dict)): ...  # noqa: UP037

    @dataclass
    class DefinedLater:
        count: int

    call = work.bind(DefinedLater(1), OrderLine(Decimal(1), Colour.RED))

    assert call.args == '{"forward":{"count":1},"quoted":{"price":"1","colour":"red"}}'


def test_annotation_imported_under_type_checking_is_rejected_on_bind(sqlite_url):
    @Stoker(sqlite_url).job
    def work(value: list[TypeCheckingOnly]): ...

    with pytest.raises(ArgumentError, match=r"TypeCheckingOnly.*TYPE_CHECKING"):
        work.bind([])
