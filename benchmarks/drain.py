"""Jobs per second through one `stoker run`, for 200,000 no-op jobs, with history kept and no ANALYZE."""

import contextlib
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from benchmarks.harness import (
    APPS_DIRECTORY,
    BACKENDS,
    DAY_SECONDS,
    create_project,
    insert_history,
    measure_drain_rate,
)
from support.databases import execute_sql, is_sqlite, open_connection

JOB_COUNT = 200_000
BACKLOG_JOB_COUNT = 1_000_000
HISTORY_JOB_COUNT = 5_000_000


class Case(NamedTuple):
    bind_path: str = "async_noop.bind"  # The attribute of the app's module that turns an index into a call.
    set_up: Callable | None = None  # Takes the project, the app's module, and an `ExitStack` that outlasts the drain.


def hold_snapshot(project, shop, stack):
    connection = stack.enter_context(open_connection(project.url, autocommit=True))
    if is_sqlite(project.url):
        connection.execute("BEGIN")
        connection.execute("SELECT 1 FROM sqlite_schema").fetchall()
    else:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        connection.execute("SELECT 1").fetchall()


def declare_unserved_job(shop):
    """Declare a job in this process only, so that no worker can run it."""
    return shop.app.job(lambda n: None, name="unserved")


def enqueue_backlog(project, shop, job):
    shop.app.enqueue_many([job.bind(0)] * BACKLOG_JOB_COUNT)
    project.run_cli("run", "shop", "--burst")  # The resolver processes each new blocked job once, which is not timed.


def enqueue_future_backlog(project, shop, stack):
    enqueue_backlog(project, shop, shop.async_noop.using(delay=DAY_SECONDS))


def enqueue_blocked_backlog(project, shop, stack):
    prerequisite = declare_unserved_job(shop).enqueue(0)
    enqueue_backlog(project, shop, shop.async_noop.using(after=prerequisite))


def enqueue_unserved_backlog(project, shop, stack):
    enqueue_backlog(project, shop, declare_unserved_job(shop))


def insert_expired_history(project, shop, stack):
    insert_history(project.url, HISTORY_JOB_COUNT, age_seconds=60 * DAY_SECONDS)


CASES = {
    "async def": Case(),
    "def": Case(bind_path="sync_noop.bind"),
    "realistic arguments, 50 names, 3 priorities": Case(bind_path="bind_order"),
    "an old snapshot held": Case(set_up=hold_snapshot),
    "a million future jobs ahead": Case(set_up=enqueue_future_backlog),
    "a million blocked jobs ahead": Case(set_up=enqueue_blocked_backlog),
    "a million unserved jobs ahead": Case(set_up=enqueue_unserved_backlog),
    "5 million in history, being pruned": Case(set_up=insert_expired_history),
}


def measure_case(backend, case):
    with create_project(backend) as project, contextlib.ExitStack() as stack:
        shop = project.install_app(APPS_DIRECTORY / "drain_jobs.py")
        shop.app.jobs.counts()  # Creates the schema.
        if case.set_up:
            case.set_up(project, shop, stack)
        bind_call = attrgetter(case.bind_path)(shop)
        shop.app.enqueue_many(map(bind_call, range(JOB_COUNT)))
        if case.set_up and backend == "postgres":
            execute_sql(project.url, "CHECKPOINT")  # Otherwise the set-up's pages would be flushed during the drain.
        return measure_drain_rate(project, JOB_COUNT)


def main():
    for label, case in CASES.items():
        columns = [f"{backend} {measure_case(backend, case):>8,.0f} " for backend in BACKENDS]
        print(f"  {label:44}", *columns, flush=True)
