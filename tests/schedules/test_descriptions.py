"""English descriptions of timetables."""

import pytest

from stoker import Cron, Every
from stoker.schedules.descriptions import describe_timetable
from stoker.schedules.timetable import Timetable, parse_triggers


@pytest.mark.parametrize(
    ("when", "expected_description"),
    [
        ("0 0 2 * * ?", "at 02:00, every day"),
        ("* * * * *", "every minute"),
        ("*/10 * * * * *", "every 10 seconds"),
        ("@hourly", "every hour"),
        ("5 * * * *", "at minute 5 of every hour"),
        ("*/15 8-19 * * MON-FRI", "every 15 minutes between 08:00 and 19:59, on Monday to Friday"),
        ("30 9,17 1,15 jan-mar *", "at 09:30 and 17:30, on the 1st and 15th of the month, in January to March"),
        ("0 9 L-2W * *", "at 09:00, on the weekday nearest the 2nd day before the last day of the month"),
        ("0 9 * * FRIL", "at 09:00, on the last Friday of the month"),
        (Cron("0 9 13 * FRI", dialect="unix"), "at 09:00, on the 13th of the month and also on Friday"),
        (Cron("0 9 13 * FRI", dialect="cronos"), "at 09:00, on the 13th of the month if that is Friday"),
        (Every(90), "every 1m30s"),
    ],
)
def test_description_states_when_trigger_fires(when, expected_description):
    timetable = Timetable(parse_triggers(when, None))

    assert describe_timetable(timetable).removesuffix(" (UTC)") == expected_description
