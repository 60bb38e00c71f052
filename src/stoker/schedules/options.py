"""The keyword options of a schedule. `import stoker` loads this module, so it imports no trigger."""

from datetime import datetime
from typing import Literal, TypedDict

from stoker.durations import Duration
from stoker.schedules.time_zones import Zone

type Dialect = Literal["unix", "cronos", "quartz"]
type Misfire = Literal["latest", "skip", "all"]
type Overlap = Literal["skip", "queue", "allow", "replace"]


class ScheduleOptions(TypedDict, total=False):
    """The keyword options accepted wherever a schedule is declared, added or edited.

    Attributes:
        tz: The time zone of triggers that have none: an IANA name, a `ZoneInfo`, or an offset such as `"+09:00"`.
            Defaults to the app's.
        dialect: The dialect of cron expressions passed as strings.
        start: No tick is earlier than this timezone-aware datetime.
        end: No tick is later than this timezone-aware datetime.
        jitter: The maximum random delay of each run. A run is never delayed past the next tick.
        misfire: Which missed ticks run: the last one (`"latest"`, the default), the last one only if it is at most
            60 seconds late (`"skip"`), or the last 100 in sequence (`"all"`).
        overlap: What a tick does while an earlier run is unfinished: it is skipped (`"skip"`, the default), waits
            (`"queue"`), runs concurrently (`"allow"`), or cancels the earlier run (`"replace"`).
        disable_after: Disable the schedule after this many consecutive failed jobs.
        expect_success_within: Raise an alert when no run has succeeded for this duration, even while paused.
        paused: Whether the schedule is declared as paused.
    """

    tz: Zone
    dialect: Dialect | None
    start: datetime | None
    end: datetime | None
    jitter: Duration
    misfire: Misfire
    overlap: Overlap
    disable_after: int | None
    expect_success_within: Duration | None
    paused: bool


SCHEDULE_OPTIONS = ScheduleOptions.__optional_keys__
