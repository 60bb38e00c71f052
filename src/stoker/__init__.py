"""Background jobs, cron and graceful shutdown, on the database you already have."""

from typing import TYPE_CHECKING

from stoker.app import Stoker
from stoker.client.group import JobGroup
from stoker.client.handle import Handle
from stoker.client.job import Call, Job
from stoker.core.liveness import Liveness
from stoker.errors import (
    ArgumentError,
    ChannelClosed,
    ChannelFull,
    ConfigurationError,
    DatabaseError,
    DatabaseUnavailable,
    JobFailed,
    NotFound,
    RunSuperseded,
    ScheduleError,
    SchemaError,
    StokerError,
    TransactionError,
    WrongState,
)
from stoker.hosting.injection.depends import Depends
from stoker.jobs.limits import Limit, Rate
from stoker.jobs.retry import Abort, Retry, Snooze

if TYPE_CHECKING:
    from stoker.admin.schedule_records import ScheduleRecord
    from stoker.core.alerts import Alert
    from stoker.hosting.channel import Channel
    from stoker.runtime.execution.current import current
    from stoker.schedules.cron.trigger import Cron
    from stoker.schedules.interval import Every
    from stoker.schedules.recurrence.trigger import Recurrence
    from stoker.store.reporting.job_records import JobRecord, RunRecord
else:

    def __getattr__(name: str) -> object:
        """Import an export on first use. Declaring a job does not need asyncio, the cron engine or the store."""
        match name:
            case "Alert":
                from stoker.core.alerts import Alert as export
            case "Channel":
                from stoker.hosting.channel import Channel as export
            case "Cron":
                from stoker.schedules.cron.trigger import Cron as export
            case "Every":
                from stoker.schedules.interval import Every as export
            case "JobRecord":
                from stoker.store.reporting.job_records import JobRecord as export
            case "Recurrence":
                from stoker.schedules.recurrence.trigger import Recurrence as export
            case "RunRecord":
                from stoker.store.reporting.job_records import RunRecord as export
            case "ScheduleRecord":
                from stoker.admin.schedule_records import ScheduleRecord as export
            case "current":
                from stoker.runtime.execution.current import current as export
            case _:
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, export)


__all__ = [
    "Abort",
    "Alert",
    "ArgumentError",
    "Call",
    "Channel",
    "ChannelClosed",
    "ChannelFull",
    "ConfigurationError",
    "Cron",
    "DatabaseError",
    "DatabaseUnavailable",
    "Depends",
    "Every",
    "Handle",
    "Job",
    "JobFailed",
    "JobGroup",
    "JobRecord",
    "Limit",
    "Liveness",
    "NotFound",
    "Rate",
    "Recurrence",
    "Retry",
    "RunRecord",
    "RunSuperseded",
    "ScheduleError",
    "ScheduleRecord",
    "SchemaError",
    "Snooze",
    "Stoker",
    "StokerError",
    "TransactionError",
    "WrongState",
    "current",
]
