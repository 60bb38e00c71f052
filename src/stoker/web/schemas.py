"""The request schemas of the HTTP API and the dashboard, and the response schemas that only the API uses.

The docstring of a schema would be published in the OpenAPI document, so notes for maintainers are comments.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType
from msgspec.structs import asdict

from stoker.admin.admin import ActivitySpan
from stoker.jobs.states import State
from stoker.schedules.options import Dialect, Misfire, Overlap

_MAX_PAGE_SIZE = 500
_MAX_JOB_ID = 2**63 - 1

type Duration = Annotated[float | str, Meta(description="Seconds, or text such as 90s or 2h.")]
type PageSize = Annotated[int, Meta(ge=1, le=_MAX_PAGE_SIZE)]
type ScheduleExpression = Annotated[str, Meta(description='A cron expression, or an interval such as "every 90s".')]


class RequestSchema(Struct, kw_only=True, forbid_unknown_fields=True):
    def to_dict(self, *, exclude: Collection[str] = ()) -> Any:
        """Return the fields as keyword arguments, without those that are `UNSET` or named in `exclude`."""
        return {name: value for name, value in asdict(self).items() if value is not UNSET and name not in exclude}


class JobFilters(RequestSchema):
    state: State | None = None
    name: str | None = None
    app: str | None = None
    queue: str | None = None
    batch: str | None = None
    cause: str | None = None
    search: str | None = None


class JobQuery(JobFilters):
    limit: PageSize = 50
    before: Annotated[int, Meta(ge=1, le=_MAX_JOB_ID)] | None = None


class LimitQuery(RequestSchema):
    limit: PageSize = 50


class AuditQuery(LimitQuery):
    before: Annotated[int, Meta(ge=1)] | None = None


class BatchQuery(RequestSchema):
    limit: PageSize = 20
    after: str | None = None


class ActivityQuery(RequestSchema):
    span: ActivitySpan = "1h"


class AppQuery(RequestSchema):
    app: str | None = None


class ScheduleQuery(AppQuery):
    limit: PageSize = 50
    search: str = ""
    after: str = ""
    after_app: str = ""


class NewJob(RequestSchema, kw_only=True):
    job: str
    app: Annotated[str, Meta(description="Needed only if several apps declare the job.")] | None = None
    args: dict[str, Raw] = {}
    queue: str | UnsetType = UNSET
    priority: int | UnsetType = UNSET
    delay: Duration | None = None
    at: datetime | None = None
    expires: Duration | None = None
    expires_at: datetime | None = None
    key: str | None = None
    on_duplicate: Literal["keep", "replace"] = "keep"
    key_window: Duration | None = None
    after: list[int] = []
    run_anyway: bool = False
    batch: str | None = None


# An `UNSET` option keeps its current or default value. None clears the option.
class ScheduleOptionFields(RequestSchema):
    tz: str | UnsetType = UNSET
    dialect: Dialect | UnsetType = UNSET
    start: datetime | UnsetType | None = UNSET
    end: datetime | UnsetType | None = UNSET
    jitter: Duration | UnsetType = UNSET
    misfire: Misfire | UnsetType = UNSET
    overlap: Overlap | UnsetType = UNSET
    disable_after: int | UnsetType | None = UNSET
    expect_success_within: Duration | UnsetType | None = UNSET


class NewSchedule(ScheduleOptionFields, kw_only=True):
    job: str
    when: ScheduleExpression
    args: dict[str, Raw] = {}


class ScheduleChange(ScheduleOptionFields):
    when: ScheduleExpression | None = None


class PauseRequest(RequestSchema):
    reason: str | None = None


class EnqueueResponse(Struct):
    id: int
    duplicate: bool = False


class BulkActionResponse(Struct):
    jobs: int  # The number of jobs that were changed.


class ErrorResponse(Struct):
    error: str
