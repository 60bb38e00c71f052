"""Per-minute totals of worker activity, so that charts do not have to read the history table."""

from datetime import datetime

from msgspec import Struct

from stoker.durations import to_datetime
from stoker.store.sql.executor import read_database_time
from stoker.store.store import Store


class ActivityTotals(Struct):
    """Counters for one interval."""

    succeeded: int = 0
    failed: int = 0  # Failures that will not be retried.
    retried: int = 0
    claimed: int = 0
    waited: float = 0  # Seconds from due time to claim, summed over the claimed jobs.
    longest_wait: float = 0


class ActivityPeriod(Struct, frozen=True):
    """The activity of all workers in one period.

    Attributes:
        start: When the period began.
        succeeded: The number of jobs that succeeded.
        failed: The number of jobs that failed and will not be retried.
        retried: The number of failed runs that will be retried.
        claimed: The number of jobs that workers claimed.
        mean_wait: The mean time from a job's due time to its claim, in seconds.
        longest_wait: The maximum of that time, in seconds.
    """

    start: datetime
    succeeded: int
    failed: int
    retried: int
    claimed: int
    mean_wait: float
    longest_wait: float


def add_totals(store: Store, now: float, totals: ActivityTotals) -> None:
    """Add `totals` to the row for the minute that contains the timestamp `now`."""
    sql = store.connection.dialect
    store.connection.upsert(
        "activity",
        {
            "minute": int(now // 60),
            "succeeded": totals.succeeded,
            "failed": totals.failed,
            "retried": totals.retried,
            "claimed": totals.claimed,
            "waited": totals.waited,
            "longest_wait": totals.longest_wait,
        },
        key=["minute"],
        assignments={
            "succeeded": t"stoker.activity.succeeded + excluded.succeeded",
            "failed": t"stoker.activity.failed + excluded.failed",
            "retried": t"stoker.activity.retried + excluded.retried",
            "claimed": t"stoker.activity.claimed + excluded.claimed",
            "waited": t"stoker.activity.waited + excluded.waited",
            "longest_wait": sql.greatest(t"stoker.activity.longest_wait", t"excluded.longest_wait"),
        },
    )


def read_periods(store: Store, *, period_count: int, period_minutes: int) -> list[ActivityPeriod]:
    """Return the latest `period_count` periods, oldest first. The last period is still in progress."""
    last_index = int(read_database_time(store.connection) // 60 // period_minutes)
    first_index = last_index - period_count + 1
    period = store.connection.dialect.divide_integers(t"minute", period_minutes)
    rows = store.connection.query(
        t"""SELECT {period}, sum(succeeded), sum(failed), sum(retried), sum(claimed), sum(waited), max(longest_wait)
        FROM stoker.activity WHERE minute >= {first_index * period_minutes} GROUP BY 1"""
    )
    totals_by_index = {
        period_index: ActivityTotals(
            succeeded=int(succeeded),
            failed=int(failed),
            retried=int(retried),
            claimed=int(claimed),
            waited=float(waited),
            longest_wait=longest_wait,
        )
        for period_index, succeeded, failed, retried, claimed, waited, longest_wait in rows
    }
    periods = []
    for period_index in range(first_index, last_index + 1):
        totals = totals_by_index.get(period_index, ActivityTotals())
        periods.append(
            ActivityPeriod(
                start=to_datetime(period_index * period_minutes * 60),
                succeeded=totals.succeeded,
                failed=totals.failed,
                retried=totals.retried,
                claimed=totals.claimed,
                mean_wait=totals.waited / max(totals.claimed, 1),
                longest_wait=totals.longest_wait,
            )
        )
    return periods
