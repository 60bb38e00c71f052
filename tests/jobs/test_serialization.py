"""Arguments and results either round-trip exactly or are rejected."""

import enum
import math
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from stoker import ArgumentError
from support.databases import execute_sql
from support.embedded_worker import run_worker
from support.waiting import wait_until_finished


class Colour(enum.Enum):
    RED = "red"


@dataclass
class OrderLine:
    price: Decimal
    colour: Colour


class Point(msgspec.Struct):
    x: float


class Customer(pydantic.BaseModel, strict=True):
    full_name: str = pydantic.Field(alias="fullName")
    since: date


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class ProductPatch(pydantic.BaseModel):
    price: int | None = None
    description: str | None = None


@dataclass
class TaggedItem:
    tags: dict = field(compare=False)


def declare_echo(app, annotation, name="echo"):
    """Declare a job that returns its argument, with `annotation` as the type of both."""

    def echo_value(value):
        return value

    echo_value.__annotations__ = {"value": annotation, "return": annotation}
    return app.job(echo_value, name=name)


def build_nested_list(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


# Each case is an annotation and a value.
SUPPORTED_CASES = [
    (list[OrderLine], [OrderLine(Decimal("1.10"), Colour.RED)]),
    (Point | None, Point(0.1 + 0.2)),
    (Customer, Customer(fullName="Ada", since=date(2020, 1, 2))),
    (datetime, datetime(2027, 1, 2, 3, 4, 5, 678, UTC)),
    (timedelta, timedelta(days=3, microseconds=1)),
    (UUID, UUID(int=7)),
    (bytes, bytes(range(256))),
    (Path, Path("a/b")),
    (dict[int, tuple[str, ...]], {1: ("a",)}),
    (set[int], {1, 2}),
    (str, "NUL \0, emoji 🚂, quotes '\"\\u0000 %s :name $1"),
    (Any, [2**64 - 1, -(2**63), 10**30, 1e308, 5e-324, None, {"\0": True}]),
    (str, "x" * (2**20 - 100)),
    (str, ""),
]

# Each case is an annotation, a value and a pattern for the error message.
REJECTED_CASES = [
    (int, "7", "Expected `int`, got `str`"),
    (int, True, "Expected `int`, got `bool`"),
    (date, "2027-01-01", "str would be decoded as date"),
    (Any, object(), "is not JSON serializable"),
    (Any, {"when": date(2027, 1, 1)}, r"date at \['when'\] would be decoded as str"),
    (Any, {1: "a"}, "keys"),
    (Any, b"raw", "bytes would be decoded as str"),
    (Any, [math.nan], "NaN"),
    (float, math.inf, "NaN or infinity"),
    (float | None, math.nan, "NaN"),
    (str, "\ud800", "surrogate"),
    (int, 10**5000, "cannot be stored"),
    (str, "x" * 2**20, "1 MiB"),
    (Any, build_nested_list(500_000), "nested too deeply"),
    (Any, build_nested_list(102), "over 100 levels"),
    (list[TaggedItem], [TaggedItem({"n": math.nan})], "NaN"),
    (Login, Login(password="hunter2"), "SecretStr"),
]


def test_supported_values_round_trip_with_their_types(app):
    values = [value for _, value in SUPPORTED_CASES]
    handles = [
        declare_echo(app, annotation, name=f"echo{index}").enqueue(value)
        for index, (annotation, value) in enumerate(SUPPORTED_CASES)
    ]

    with run_worker(app):
        results = [handle.result(60) for handle in handles]

    assert results == values
    assert [type(result) for result in results] == [type(value) for value in values]


def test_datetime_in_repeated_hour_keeps_its_instant(app):
    second_occurrence = datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))
    handle = declare_echo(app, datetime).enqueue(second_occurrence)

    with run_worker(app):
        result = handle.result(60)

    assert result.timestamp() == second_occurrence.timestamp()


def test_unset_pydantic_fields_stay_unset(app):
    handle = declare_echo(app, ProductPatch).enqueue(ProductPatch(price=1))

    with run_worker(app):
        result = handle.result(60)

    assert result.model_fields_set == {"price"}


def test_argument_that_cannot_round_trip_is_rejected_by_name(app):
    for index, (annotation, value, reason) in enumerate(REJECTED_CASES):
        job = declare_echo(app, annotation, name=f"echo{index}")

        with pytest.raises(ArgumentError, match=rf'job "echo{index}": argument "value" .*{reason}') as raised:
            job.enqueue(value)

        assert "hunter2" not in str(raised.value)
    assert app.jobs.list() == []


def test_job_with_unstorable_result_succeeds_without_retry(app, caplog):
    results = {"nan": math.nan, "surrogate": "\udc00", "date": date(2027, 1, 1)}
    job = app.job(lambda result_name: results[result_name], name="get_result")

    with run_worker(app):
        for result_name in results:
            handle = job.enqueue(result_name)

            with pytest.raises(ArgumentError, match="succeeded, but its result was not stored"):
                handle.result(60)
            record = app.jobs.get(handle.id)
            assert record.state == "succeeded"
            assert record.attempt == 1
            assert record.result is None
            assert record.errors == []

    warnings = [log_record.getMessage() for log_record in caplog.records if log_record.levelname == "WARNING"]
    assert sum("its result was not stored" in message for message in warnings) == len(results)


def test_corrupt_stored_arguments_fail_only_their_job(app, url):
    job = declare_echo(app, int)
    corrupt_handle = job.enqueue(1)
    intact_handle = job.enqueue(2)
    execute_sql(url, f"""UPDATE stoker.jobs SET args = '{{"value": ]' WHERE id = {corrupt_handle.id}""")

    with run_worker(app):
        assert intact_handle.result(60) == 2
        assert wait_until_finished(app, corrupt_handle).state == "failed"
