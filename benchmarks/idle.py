"""The CPU, memory and database load of an idle worker over 30 s, with 10 stored schedules and with 100,000."""

import time

import psutil

from benchmarks.harness import APPS_DIRECTORY, BACKENDS, create_project
from stoker.client.registration import build_schedule_spec
from stoker.store.schedules import repository
from support.databases import execute_sql

APP_NAME = "default"
SCHEDULE_COUNTS = (10, 100_000)
WARM_UP_SECONDS = 12  # Until polling has backed off, and the server's statistics include the set-up.
DURATION_SECONDS = 30


def insert_schedules(shop, schedule_count):
    """Store schedules that fire only on 29 February, in one transaction."""
    specs = [
        (f"tenant-{index}", build_schedule_spec(shop.report.bind(index), f"{index % 60} 3 29 2 *", {}, APP_NAME))
        for index in range(schedule_count)
    ]
    with shop.app.context.store_provider.get_store().connection.transaction() as transaction:
        repository.create_schedules(transaction, APP_NAME, specs, in_code=False, now=time.time())


def list_server_processes(url):
    """Return the PostgreSQL process of each of Stoker's connections."""
    rows = execute_sql(
        url, "SELECT pid FROM pg_stat_activity WHERE application_name = 'stoker' AND datname = current_database()"
    )
    return [psutil.Process(pid) for (pid,) in rows]


def read_commit_count(url):
    """Query from the maintenance database, so that the query does not count itself."""
    server_url, _, database_name = url.rpartition("/")
    ((commit_count,),) = execute_sql(
        f"{server_url}/postgres", f"SELECT xact_commit FROM pg_stat_database WHERE datname = '{database_name}'"
    )
    return commit_count


def read_cpu_seconds(processes):
    cpu_times = [process.cpu_times() for process in processes]
    return sum(times.user + times.system for times in cpu_times)


def measure_idle_load(backend, schedule_count):
    is_postgres = backend == "postgres"
    with create_project(backend) as project:
        shop = project.install_app(APPS_DIRECTORY / "tenant_report.py")
        insert_schedules(shop, schedule_count)
        shop.app.close()
        worker_processes = project.start_worker().wait_until_started().list_process_tree()
        time.sleep(WARM_UP_SECONDS)
        server_processes = list_server_processes(project.url) if is_postgres else []

        initial_cpu_seconds = read_cpu_seconds(worker_processes + server_processes)
        initial_commit_count = read_commit_count(project.url) if is_postgres else 0
        time.sleep(DURATION_SECONDS)
        cpu_seconds = read_cpu_seconds(worker_processes + server_processes) - initial_cpu_seconds
        rss_megabytes = max(process.memory_info().rss for process in worker_processes) // 2**20

        summary = f"{cpu_seconds / DURATION_SECONDS:.2%} of a core, {rss_megabytes} MB"
        if is_postgres:
            commit_rate = (read_commit_count(project.url) - initial_commit_count) / DURATION_SECONDS
            summary += f", {len(server_processes)} connections, {commit_rate:.1f} transactions a second"
        return summary


def main():
    for backend in BACKENDS:
        for schedule_count in SCHEDULE_COUNTS:
            print(f"  {backend:10}{schedule_count:>8,}  {measure_idle_load(backend, schedule_count)}", flush=True)
