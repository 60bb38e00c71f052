"""Validation of a schedule when it is declared."""

from datetime import UTC, datetime

import pytest

from stoker import Recurrence, ScheduleError, Stoker
from support.ticks import create_schedule_spec


@pytest.mark.parametrize(
    ("when", "options", "expected_message"),
    [
        ("0 0 31 2 *", {}, "never fires"),
        ("0 0 * * *", {"tz": "Tokyo"}, 'Did you mean "Asia/Tokyo"'),
        ("0 0 * * *", {"tz": "../etc/passwd"}, "no time zone"),
        ("0 0 * * *", {"overlap": "never"}, "Give one of"),
        (
            "0 0 1 1 *",
            {"start": datetime(2027, 1, 2, tzinfo=UTC), "end": datetime(2027, 1, 10, tzinfo=UTC)},
            "between its start and its end",
        ),
    ],
)
def test_invalid_schedule_is_rejected_when_declared(sqlite_url, when, options, expected_message):
    app = Stoker(sqlite_url)

    with pytest.raises(ScheduleError, match=rf'schedule "print": .*{expected_message}'):
        app.cron(when, **options)(print)


def test_recurrence_with_no_occurrence_is_rejected():
    thursday = datetime(2027, 7, 15, 12, tzinfo=UTC)

    with pytest.raises(ScheduleError, match="never fires"):
        create_schedule_spec(Recurrence("FREQ=DAILY;INTERVAL=7;BYDAY=FR", thursday))
