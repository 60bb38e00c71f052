"""Query cost does not grow with table size. Cost is rows read on a server, and virtual machine steps on SQLite."""

from itertools import cycle, islice

import pytest

from stoker.admin.admin import Admin
from stoker.store.jobs import partitions
from stoker.store.reporting.job_counts import EXACT_COUNT_LIMIT
from support.databases import execute_sql, is_mysql, is_postgres
from support.query_cost import measure_cost
from support.store_driver import StoreDriver, build_success

FAR_FUTURE_TIMESTAMP = 4e9
UNCLAIMABLE_JOBS = [("scheduled", "job0", FAR_FUTURE_TIMESTAMP), ("blocked", "job0", 0.0), ("ready", "unserved", 0.0)]
ID_RANGE_SQL = "WITH RECURSIVE n (id) AS (SELECT {} UNION ALL SELECT id + 1 FROM n WHERE id < {})"
CLAIM_LIMIT = 30


def insert_background_rows(url, first_id, count):
    """Insert `count` each of future, blocked, unserved and finished jobs. Some finished jobs are failed or old."""
    for state, name, run_at in UNCLAIMABLE_JOBS:
        execute_sql(
            url,
            f"""INSERT INTO stoker.jobs (id, created_at, run_at, priority, state, queue, name, args, app)
            {ID_RANGE_SQL.format(first_id, first_id + count - 1)}
            SELECT id, 0, {run_at}, 0, '{state}', 'default', '{name}', '{{}}', 'default'
            FROM n""",
        )
        first_id += count
    execute_sql(
        url,
        f"""INSERT INTO stoker.history
            (id, created_at, run_at, finished_at, priority, claim_number, attempt, lost_count,
            queue, name, args, state, cause, batch)
        {ID_RANGE_SQL.format(first_id, first_id + count - 1)}
        SELECT id, 0, 0, 4e9 * (id % 3), 0, 1, 1, 0, 'default', 'job0', '{{}}',
            CASE WHEN id % 10 = 0 THEN 'failed' ELSE 'succeeded' END, CASE WHEN id % 10 = 0 THEN 'cause' END,
            'batch' FROM n""",
    )


def claim_and_complete(driver, jobs):
    job_names = [job.name for job in jobs]
    successes = [build_success(claimed_job) for claimed_job in driver.claim_jobs(CLAIM_LIMIT, job_names=job_names)]
    assert driver.complete_and_claim(successes=successes, job_names=job_names).completed_count == CLAIM_LIMIT


def run_maintenance(driver):
    driver.prune_history()
    partitions.list_partitions(driver.connection)


@pytest.mark.parametrize("is_analyzed", [False, True])
def test_worker_and_dashboard_query_cost_does_not_grow_with_table_size(app, url, is_analyzed):
    jobs = [app.job(lambda: None, name=f"job{index}") for index in range(10)]
    calls = [job.using(priority=priority).bind() for priority in range(3) for job in jobs]
    admin = Admin(app.context)
    driver = StoreDriver(app, url, start_time=None)
    app.run(burst=True)
    jobs[0].using(batch="batch", delay=10**6).enqueue()
    for table in ("jobs", "history"):
        if is_postgres(url):
            execute_sql(url, f"ALTER TABLE stoker.{table} SET (autovacuum_enabled = false)")
        elif is_mysql(url):
            execute_sql(url, f"ALTER TABLE stoker.{table} STATS_AUTO_RECALC = 0")
    operations = {
        "claim from one partition": lambda: claim_and_complete(driver, jobs[:1]),
        "claim from many partitions": lambda: claim_and_complete(driver, jobs),
        "maintenance": lambda: run_maintenance(driver),
        "overview": admin.get_overview,
        "queue list": admin.queues.list,
        "batch list": admin.batches.list,
        "failed job list": lambda: admin.jobs.page(state="failed", limit=5),
        "job list": lambda: admin.jobs.page(limit=5),
        "job detail": lambda: admin.get_job_detail(10**6),
    }

    def grow_tables_and_measure(first_id, row_count):
        app.enqueue_many(islice(cycle(calls), row_count))
        insert_background_rows(url, first_id, row_count)
        if is_analyzed:
            execute_sql(url, "ANALYZE TABLE stoker.jobs, stoker.history" if is_mysql(url) else "ANALYZE")
        return {name: measure_cost(driver.connection, url, operation) for name, operation in operations.items()}

    small_table_costs = grow_tables_and_measure(first_id=10**6, row_count=EXACT_COUNT_LIMIT * 4)
    large_table_costs = grow_tables_and_measure(first_id=10**7, row_count=EXACT_COUNT_LIMIT * 8)

    assert all(small_table_costs.values())
    for name in operations:
        assert large_table_costs[name] <= small_table_costs[name] * 1.5 + 200, name


def test_key_window_enqueue_cost_does_not_grow_with_history_of_key(app, url, driver, job):
    windowed_job = job.using(key="k", key_window=5)

    def grow_history_and_measure(first_id, row_count):
        execute_sql(
            url,
            f"""INSERT INTO stoker.history (id, created_at, run_at, finished_at, priority, claim_number, attempt,
                lost_count, state, app, queue, name, args, unique_key, key_window)
            {ID_RANGE_SQL.format(first_id, first_id + row_count)}
            SELECT id, 0, 0, 0, 0, 1, 1, 0, 'succeeded', 'default', 'default', 'work', '{{}}', 'k', 5 FROM n""",
        )
        driver.run_resolver(advance_seconds=10)
        windowed_job.enqueue()
        driver.finish_job(*driver.resolve_and_claim())
        insert_params = windowed_job._build_insert_params(app.name, "{}")
        return measure_cost(driver.connection, url, lambda: driver.connection.insert_jobs([insert_params]))

    short_history_cost = grow_history_and_measure(first_id=10**6, row_count=10)
    long_history_cost = grow_history_and_measure(first_id=10**7, row_count=5000)

    assert long_history_cost < short_history_cost * 2 + 20
