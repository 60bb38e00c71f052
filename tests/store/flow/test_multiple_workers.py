"""Keys, limits, rates and prerequisites with three worker processes."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.databases import execute_sql, open_connection
from support.project import SHORT_LEASES
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def start_workers(project, file_name, **parameters):
    """Install the app `file_name`, start a worker on each of three machines, and return the app's module."""
    shop = project.install_app(APPS_DIRECTORY / file_name, parameters=parameters, liveness=SHORT_LEASES)
    workers = [project.start_worker("--log-level", "info", machine=machine) for machine in "abc"]
    for worker in workers:
        worker.wait_until_started()
    return shop


def find_supervisor(project, pid):
    """Return the process of `project` whose process tree contains `pid`."""
    return next(
        supervisor
        for supervisor in project.processes
        if pid in [process.pid for process in supervisor.list_process_tree()]
    )


def measure_peak_concurrency(project):
    """Return the largest number of simultaneous runs for each tenant."""
    running_counts = Counter()
    peak_counts = Counter()
    for event in project.read_events():
        if event.event == "started":
            running_counts[event.tenant] += 1
            peak_counts[event.tenant] = max(peak_counts[event.tenant], running_counts[event.tenant])
        elif event.event == "ended":
            running_counts[event.tenant] -= 1
    return dict(peak_counts)


def test_limit_is_enforced_across_workers_in_enqueue_order(project):
    shop = start_workers(project, "tenant_limits.py")
    shop.app.enqueue_many(shop.limit_three.bind(tenant, index, "finish") for index in range(60) for tenant in "ab")
    shop.app.enqueue_many(shop.limit_one.bind("c", index) for index in range(60))

    project.wait_for_events("ended", count=60)
    project.set_flag("finish")
    project.wait_for_events("ended", count=180)

    assert measure_peak_concurrency(project) == {"a": 3, "b": 3, "c": 1}
    assert [event.index for event in project.read_events("started") if event.tenant == "c"] == list(range(60))


def test_killed_workers_job_keeps_its_permit_and_key_when_recovered(project):
    shop = start_workers(project, "tenant_limits.py")
    permit_holder = shop.limit_one.using(key="k").enqueue("a", 1, "finish")
    (first_start,) = project.wait_for_events("started")
    blocked_on_limit = shop.limit_one.enqueue("a", 2)
    blocked_on_key = shop.limit_one.using(key="k").enqueue("b", 3)

    find_supervisor(project, first_start.pid).signal_process_tree(signal.SIGKILL)

    assert [event.index for event in project.wait_for_events("started", count=2)] == [1, 1]
    project.set_flag("finish")
    for handle in (permit_holder, blocked_on_limit, blocked_on_key):
        assert wait_until_finished(shop.app, handle).state == "succeeded"
    first_events = [(event.event, event.index) for event in project.read_events()[:3]]
    assert first_events == [("started", 1), ("started", 1), ("ended", 1)]


def test_backlog_of_one_tenant_does_not_block_other_jobs(project):
    shop = start_workers(project, "tenant_limits.py")
    shop.app.enqueue_many([shop.limit_one.bind("busy", 0, "never_set")] * 100_000)

    handles = shop.app.enqueue_many(job.bind("other") for job in (shop.limit_one, shop.unlimited) for _ in range(20))

    for handle in handles:
        assert wait_until_finished(shop.app, handle).state == "succeeded"
    never_claimed_query = "SELECT count(*) FROM stoker.jobs WHERE state = 'blocked' AND claim_number = 0"
    assert execute_sql(project.url, never_claimed_query) == [(99_999,)]


def test_keyed_job_sees_every_committed_change_without_overlapping_runs(project):
    execute_sql(project.url, "CREATE TABLE changes (n integer)")
    shop = start_workers(project, "change_counter.py")

    def write_change(index):
        with open_connection(project.url) as connection:
            connection.execute(f"INSERT INTO changes VALUES ({index})")
            shop.sync.using(key="k", tx=connection).enqueue()
            if index % 3 == 0:
                connection.rollback()
            else:
                connection.commit()

    def wait_until_counted(row_count):
        wait_until(lambda: any(event.row_count == row_count for event in project.read_events("counted")))

    with ThreadPoolExecutor(4) as executor:
        for committed_count in range(10, 61, 10):
            list(executor.map(write_change, range(15)))  # Ten of the transactions commit.
            wait_until_counted(committed_count)

    assert measure_peak_concurrency(project) == {"key": 1}


@pytest.mark.parametrize("run_in", [None, "process"])
def test_rate_is_enforced_in_every_window_if_runs_outlast_window(project, run_in):
    shop = start_workers(project, "rate_limited_job.py", run_in=run_in)
    shop.app.enqueue_many(shop.call_api.bind(index) for index in range(20))

    project.wait_for_events("started", count=20)
    project.set_flag("finish")
    wait_until(lambda: shop.app.jobs.counts()["succeeded"] == 20)

    start_times = sorted(record.started_at.timestamp() for record in shop.app.jobs.list())
    assert min(later - earlier for earlier, later in zip(start_times, start_times[4:], strict=False)) >= 0.5


def test_limit_applies_to_scheduled_jobs(project):
    start_workers(project, "scheduled_tenant_limit.py")

    project.wait_for_events("ended", count=20)

    assert measure_peak_concurrency(project) == {"a": 1}


def test_dependants_read_results_of_their_prerequisites(project):
    shop = start_workers(project, "dependency_graph.py")

    prices = shop.app.enqueue_many(shop.get_price.bind(index) for index in range(3000))
    total = shop.sum_prices.using(after=prices).enqueue()
    report = shop.build_report.using(after=[total, prices[7]]).enqueue()

    assert report.result(60) == "sum_prices=449850.0 get_price=0.7"


def test_job_expires_while_its_queue_is_paused_from_cli(project):
    shop = start_workers(project, "tenant_limits.py")
    project.run_cli("queues", "pause", "default")

    unexpiring = shop.unlimited.enqueue("a", 1)
    expiring = shop.unlimited.using(expires=0.1).enqueue("a", 2)
    assert wait_until_finished(shop.app, expiring).state == "cancelled"
    assert "paused" in project.run_cli("status").stdout

    project.run_cli("queues", "resume", "default")
    unexpiring.result(60)
    assert [event.index for event in project.read_events("started")] == [1]
