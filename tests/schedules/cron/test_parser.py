"""The syntax of cron expressions, and the differences between the dialects."""

from datetime import UTC, datetime

import pytest

from stoker import Cron, ScheduleError
from support.ticks import list_next_ticks

START = datetime(2027, 1, 1, tzinfo=UTC)  # A Friday.


def test_six_field_expression_starts_with_second_field():
    tick = Cron("0 0 2 * * ?", tz="Asia/Tokyo").next_after(START)

    assert tick.isoformat() == "2027-01-02T02:00:00+09:00"
    assert tick == Cron("0 2 * * *", tz="Asia/Tokyo").next_after(START)


@pytest.mark.parametrize(
    ("expression", "dialect", "expected_dates"),
    [
        ("0 9 * * mon,Wed", None, "01-04 01-06 01-11"),
        ("0 9 * * SAT-MON", None, "01-02 01-03 01-04"),
        ("0 9 30-2 * *", None, "01-01 01-02 01-30"),
        ("0 9 */15 nov-feb *", None, "01-01 01-16 01-31"),
        ("0 9 L * *", None, "01-31 02-28 03-31"),
        ("0 9 L-2 * *", None, "01-29 02-26 03-29"),
        ("0 9 LW * *", None, "01-29 02-26 03-31"),
        ("0 9 1W may *", None, "05-03 05-01 05-01"),
        ("0 9 * * FRIL", None, "01-29 02-26 03-26"),
        ("0 9 * * 1#2", None, "01-11 02-08 03-08"),
        ("@weekly", "quartz", "01-03 01-10 01-17"),
        ("0 9 13 * FRI", "cronos", "08-13 10-13 04-13"),
        ("0 9 13 * FRI", "unix", "01-01 01-08 01-13"),
        ("0 9 */2 * FRI", "unix", "01-01 01-15 01-29"),
        ("0 0 9 ? * 1", "cronos", "01-04 01-11 01-18"),
        ("0 0 9 ? * 1", "quartz", "01-03 01-10 01-17"),
        ("0 0 9 ? * MON-FRI/2", "cronos", "01-01 01-04 01-06"),
        ("0 0 9 ? * MON-FRI/2", "quartz", "01-01 01-04 01-05"),
        ("0 0 9 31W * ?", "cronos", "01-29 03-31 05-31"),
        ("0 0 9 31W * ?", "quartz", "01-29 03-31 04-30"),
        ("0 0 9 1 1 ? 2028", "quartz", "01-01"),
        ("0 9 31 2 *", None, ""),
    ],
)
def test_date_fields_select_expected_dates(expression, dialect, expected_dates):
    ticks = list_next_ticks(Cron(expression, dialect=dialect), START, limit=3)

    assert [f"{tick:%m-%d}" for tick in ticks] == expected_dates.split()


@pytest.mark.parametrize(
    "expression",
    [
        "0 9 13 * FRI",
        "0 0 9 * * 1",
        "0 0 9 * * 6L",
        "0 0 9 ? * MON 2030",
        "0 2 * * ? *",
        "0 0 9 * * MON-FRI/2",
        "0 9 * * MON/2",
        "0 9 30W * *",
    ],
)
def test_ambiguous_expression_requires_dialect(expression):
    with pytest.raises(ScheduleError, match=r"is ambiguous: .*dialect="):
        Cron(expression)


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [
        ("60 * * * * *", "bad second"),
        ("*/0 * * * *", "bad minute"),
        ("0 24 * * *", "bad hour"),
        ("0 0 1,2W * *", "bad day-of-month"),
        ("0 0 * Smarch *", "bad month"),
        ("0 0 * * MON#6", "bad day-of-week"),
        ("0 0 * * ١", "bad day-of-week"),  # noqa: RUF001
        ("0 0 * *", "field count of 4"),
        ("@sometimes", "not a macro"),
    ],
)
def test_error_names_invalid_part_of_expression(expression, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Cron(expression)
