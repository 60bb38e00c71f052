"""Enqueue and drain rates, pickup latency and the CPU of an idle worker, on MariaDB."""

import random
import statistics
import time
from functools import partial

from benchmarks.drain import CASES, measure_case
from benchmarks.harness import APPS_DIRECTORY, create_project, measure_drain_rate
from benchmarks.idle import measure_idle_load
from support.databases import execute_sql, open_connection

DRAIN_CASES = ("async def", "realistic arguments, 50 names, 3 priorities")
SINGLE_ENQUEUE_COUNT = 2_000
BULK_JOB_COUNT = 20_000
PICKUP_COUNT = 50
MAX_PICKUP_GAP_SECONDS = 2


def measure_rate(job_count, operation):
    started_at = time.perf_counter()
    operation()
    return job_count / (time.perf_counter() - started_at)


def measure_enqueue_rates():
    with create_project("mysql") as project, open_connection(project.url) as connection:
        shop = project.install_app(APPS_DIRECTORY / "drain_jobs.py")
        shop.app.jobs.counts()  # Creates the schema.

        def enqueue_each(is_keyed=False, tx=None):
            for index in range(SINGLE_ENQUEUE_COUNT):
                key = f"{index} {tx is None}" if is_keyed else None
                shop.async_noop.using(key=key, tx=tx).enqueue(index)
                if tx:
                    tx.commit()

        calls = [shop.async_noop.bind(index) for index in range(BULK_JOB_COUNT)]
        return {
            "enqueue": measure_rate(SINGLE_ENQUEUE_COUNT, enqueue_each),
            "enqueue with a key": measure_rate(SINGLE_ENQUEUE_COUNT, partial(enqueue_each, is_keyed=True)),
            "tx= and its commit": measure_rate(SINGLE_ENQUEUE_COUNT, partial(enqueue_each, tx=connection)),
            "tx= with a key": measure_rate(SINGLE_ENQUEUE_COUNT, partial(enqueue_each, is_keyed=True, tx=connection)),
            "enqueue_many": measure_rate(BULK_JOB_COUNT, partial(shop.app.enqueue_many, calls)),
        }


def measure_keyed_rates():
    with create_project("mysql") as project:
        shop = project.install_app(APPS_DIRECTORY / "drain_jobs.py")
        shop.app.jobs.counts()  # Creates the schema.
        calls = [shop.async_noop.using(key=str(index)).bind(index) for index in range(BULK_JOB_COUNT)]
        return {
            "enqueue_many, different keys": measure_rate(BULK_JOB_COUNT, partial(shop.app.enqueue_many, calls)),
            "drain, different keys": measure_drain_rate(project, BULK_JOB_COUNT),
        }


def measure_pickup_milliseconds():
    """Return the time from enqueue to start of jobs that arrive at random intervals."""
    random_source = random.Random(1)
    with create_project("mysql") as project:
        shop = project.install_app(APPS_DIRECTORY / "drain_jobs.py")
        project.start_worker().wait_until_started()
        for index in range(PICKUP_COUNT):
            time.sleep(random_source.uniform(0, MAX_PICKUP_GAP_SECONDS))
            shop.async_noop.enqueue(index).result(60)
        rows = execute_sql(project.url, "SELECT 1000 * (started_at - created_at) FROM stoker.history")
        return [milliseconds for (milliseconds,) in rows]


def main():
    rates = {f"drain, {label}": measure_case("mysql", CASES[label]) for label in DRAIN_CASES}
    for label, rate in (rates | measure_enqueue_rates() | measure_keyed_rates()).items():
        print(f"  {label:52}{rate:>8,.0f} jobs a second", flush=True)
    latencies = measure_pickup_milliseconds()
    print(f"  pickup: median {statistics.median(latencies):.0f} ms, maximum {max(latencies):.0f} ms", flush=True)
    print(f"  idle worker: {measure_idle_load('mysql', schedule_count=10)}")
