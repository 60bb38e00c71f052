"""Milliseconds for each page, API listing and `stoker status`, with 5 million finished and a million waiting jobs."""

import time
from functools import partial

from benchmarks.harness import (
    APPS_DIRECTORY,
    BACKENDS,
    DAY_SECONDS,
    create_project,
    insert_history,
    start_dashboard,
)
from stoker.admin.admin import Admin
from stoker.web.api import OPERATIONS
from stoker.web.pages import PAGES

FINISHED_JOB_COUNT = 5_000_000
WAITING_JOB_COUNT = 1_000_000
SAMPLE_COUNT = 3
JOB_STATES = ("scheduled", "blocked", "ready", "running", "succeeded", "failed", "cancelled")
JOB_FILTERS = [
    *(f"state={state}" for state in JOB_STATES),
    "name=job7",
    "name=none",
    "queue=queue3",
    "queue=none",
    "batch=batch7",
    "cause=cause7",
    "before=2500000",
    "search=customer-77",
    "search=nowhere",
    "state=failed&search=nowhere",
    "state=ready&name=job7&queue=none",
]


def populate_database(project, shop):
    project.run_cli("run", "shop", "--burst")  # Stores the app's schedules and job definitions.
    insert_history(project.url, FINISHED_JOB_COUNT)
    for job in shop.jobs:
        variants = [{}, {"priority": 1}, {"batch": f"waiting-{job.name}"}, {"delay": DAY_SECONDS}]
        job_count = WAITING_JOB_COUNT // len(shop.jobs) // len(variants)
        for options in variants:
            shop.app.enqueue_many(job.using(**options).bind(index, f"customer-{index}") for index in range(job_count))


def list_paths():
    return [
        *(f"/{name}" for name in PAGES if name not in ("job", "schedule")),
        "/?span=7d",
        "/job?id=970",  # A failed job.
        f"/job?id={FINISHED_JOB_COUNT + 9}",  # A waiting job.
        "/schedule?name=tenant7",
        *(f"/jobs?{query}" for query in JOB_FILTERS),
        *(
            f"/api{operation.path}"
            for operation in OPERATIONS
            if operation.method == "GET" and "{" not in operation.path
        ),
    ]


def measure_max_milliseconds(function):
    """Return the longest of `SAMPLE_COUNT` calls, after one that warms the caches."""
    function()
    durations = []
    for _ in range(SAMPLE_COUNT):
        started_at = time.perf_counter()
        function()
        durations.append(time.perf_counter() - started_at)
    return max(durations) * 1000


def fetch_page(client, path):
    client.get(path).raise_for_status()


def measure_pages(backend):
    """Return milliseconds by row label."""
    with create_project(backend) as project:
        shop = project.install_app(APPS_DIRECTORY / "dashboard_jobs.py")
        populate_database(project, shop)
        with start_dashboard(project, "--url", project.url) as client:
            durations = {path: measure_max_milliseconds(partial(fetch_page, client, path)) for path in list_paths()}
        durations["stoker status, its queries"] = measure_max_milliseconds(Admin(shop.app.context).get_overview)
        return durations


def main():
    durations = {backend: measure_pages(backend) for backend in BACKENDS}
    for label in durations[BACKENDS[0]]:
        columns = [f"{backend} {durations[backend][label]:>5.0f} " for backend in BACKENDS]
        print(f"  {label:44}", *columns)
