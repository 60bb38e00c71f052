"""The throughput of limits, keys, rates and prerequisites through one `stoker run`."""

import time
from functools import partial

from benchmarks.harness import APPS_DIRECTORY, BACKENDS, create_project, measure_drain_rate
from support.databases import execute_sql
from support.waiting import wait_until

LIMIT_KEY_COUNT = 1000
MANY_KEYS_JOB_COUNT = 100_000
ONE_KEY_JOB_COUNT = 1000
BACKLOG_JOB_COUNT = 100_000
PLAIN_JOB_COUNT = 200_000
UNIQUE_KEY_JOB_COUNT = 50_000
RATE_LIMITED_JOB_COUNT = 5001
FAN_IN_SIZES = (25_000, 50_000, 100_000)
FAN_IN_TIMEOUT_SECONDS = 300


def measure_limit_on_many_keys(project, shop):
    shop.app.enqueue_many(shop.limited.bind(index % LIMIT_KEY_COUNT) for index in range(MANY_KEYS_JOB_COUNT))
    return f"{measure_drain_rate(project, MANY_KEYS_JOB_COUNT):,.0f}/s"


def measure_limit_on_one_key(project, shop):
    shop.app.enqueue_many([shop.limited.bind(0)] * ONE_KEY_JOB_COUNT)
    return f"{measure_drain_rate(project, ONE_KEY_JOB_COUNT):,.0f}/s"


def measure_plain_jobs_with_backlog(project, shop):
    shop.app.queues.pause("held")
    shop.app.enqueue_many([shop.limited.using(queue="held").bind(0)] * BACKLOG_JOB_COUNT)
    shop.app.enqueue_many(map(shop.plain.bind, range(PLAIN_JOB_COUNT)))
    return f"{measure_drain_rate(project, PLAIN_JOB_COUNT):,.0f}/s"


def measure_unique_keys(project, shop):
    started_at = time.monotonic()
    shop.app.enqueue_many(shop.plain.using(key=str(index)).bind(index) for index in range(UNIQUE_KEY_JOB_COUNT))
    enqueue_rate = UNIQUE_KEY_JOB_COUNT / (time.monotonic() - started_at)
    drain_rate = measure_drain_rate(project, UNIQUE_KEY_JOB_COUNT)
    return f"{enqueue_rate:,.0f}/s in, {drain_rate:,.0f}/s out"


def measure_rate_limit(project, shop):
    shop.app.enqueue_many(map(shop.rate_limited.bind, range(RATE_LIMITED_JOB_COUNT)))
    project.start_worker("--log-level", "warning")
    wait_until(lambda: shop.app.jobs.counts()["succeeded"] == RATE_LIMITED_JOB_COUNT)
    ((elapsed_seconds,),) = execute_sql(project.url, "SELECT max(finished_at) - min(started_at) FROM stoker.history")
    interval_count = RATE_LIMITED_JOB_COUNT - 1
    return f"{interval_count / elapsed_seconds:,.0f}/s"


def measure_fan_in(project, shop, prerequisite_count):
    started_at = time.monotonic()
    prerequisites = shop.app.enqueue_many(map(shop.plain.bind, range(prerequisite_count)))
    dependent = shop.plain.using(after=prerequisites).enqueue(0)
    project.start_worker("--log-level", "warning")
    wait_until(
        lambda: execute_sql(project.url, f"SELECT 1 FROM stoker.history WHERE id = {dependent.id}"),
        timeout=FAN_IN_TIMEOUT_SECONDS,
    )
    return f"{time.monotonic() - started_at:.1f} s"


# Each case takes the project and the app's module, and returns its formatted result.
CASES = {
    "Limit(1) over 1,000 keys": measure_limit_on_many_keys,
    "Limit(1) on one key": measure_limit_on_one_key,
    "plain jobs, 100,000 waiting on one key": measure_plain_jobs_with_backlog,
    "50,000 different keys": measure_unique_keys,
    "Rate(1000, 1)": measure_rate_limit,
    **{
        f"fan-in of {size:,}, with its enqueue": partial(measure_fan_in, prerequisite_count=size)
        for size in FAN_IN_SIZES
    },
}


def measure_case(backend, case):
    with create_project(backend) as project:
        return case(project, project.install_app(APPS_DIRECTORY / "flow_jobs.py"))


def main():
    for label, case in CASES.items():
        columns = [f"{backend} {measure_case(backend, case)}  " for backend in BACKENDS]
        print(f"  {label:42}", *columns, flush=True)
