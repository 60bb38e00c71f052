"""Pagination and counts when the tables hold more rows than one query may scan."""

import time

import pytest

from stoker.admin.admin import Admin
from stoker.store.reporting.job_counts import EXACT_COUNT_LIMIT
from support.databases import execute_sql, is_mysql


def insert_history_rows(url, count, *, state_sql="'succeeded'", name_sql="'old'", first_id=1):
    """Insert `count` finished jobs whose arguments are `{"n": id}`. `state_sql` and `name_sql` may refer to `id`."""
    last_id = first_id + count - 1
    args_sql = """concat('{"n":', id, '}')""" if is_mysql(url) else """'{"n":' || id || '}'"""
    execute_sql(
        url,
        f"""INSERT INTO stoker.history
            (id, created_at, run_at, finished_at, priority, claim_number, attempt, lost_count, state, queue, name, args)
        WITH RECURSIVE n (id) AS (SELECT {first_id} UNION ALL SELECT id + 1 FROM n WHERE id < {last_id})
        SELECT id, 0, 0, {time.time()}, 0, 1, 1, 0, {state_sql}, 'default', {name_sql}, {args_sql} FROM n""",
    )


def list_ids_from_all_pages(app, filters):
    job_ids = []
    cursor = 2**62
    while cursor:
        page = app.jobs.page(limit=25, before=cursor, **filters)
        job_ids += [job.id for job in page.jobs]
        cursor = page.before
    return job_ids


def test_pagination_returns_each_sparse_match_once(app, url):
    app.jobs.counts()  # Creates the schema.
    insert_history_rows(
        url,
        60_000,
        state_sql="CASE WHEN id % 997 = 0 THEN 'failed' ELSE 'succeeded' END",
        name_sql="CASE WHEN id IN (5, 31000) THEN 'rare' ELSE 'old' END",
    )
    all_ids = range(60_000, 0, -1)
    cases = [
        ({"state": "failed"}, [job_id for job_id in all_ids if job_id % 997 == 0]),
        ({"name": "rare"}, [31000, 5]),
        ({"search": ":265"}, [job_id for job_id in all_ids if str(job_id).startswith("265")]),
        ({"queue": "other"}, []),
    ]

    for filters, expected_ids in cases:
        assert list_ids_from_all_pages(app, filters) == expected_ids, filters
        assert [job.id for job in app.jobs.list(limit=1000, **filters)] == expected_ids, filters


def test_counts_above_exact_count_limit_are_exact_or_marked_as_approximate(app, url):
    ready_count = 2 * EXACT_COUNT_LIMIT
    succeeded_count = 3 * EXACT_COUNT_LIMIT
    work = app.job(lambda: None, name="work")
    app.enqueue_many([work.using(batch="large").bind()] * ready_count)
    insert_history_rows(url, succeeded_count, first_id=10**6)
    insert_history_rows(url, 7, state_sql="'failed'", first_id=10**7)

    overview = Admin(app.context).get_overview()
    assert overview.estimated == ["ready", "succeeded"]
    assert overview.counts["ready"] == pytest.approx(ready_count, rel=0.1)
    assert overview.counts["failed"] == 7

    (backlog,) = overview.waiting
    assert backlog.jobs == pytest.approx(ready_count, rel=0.1)
    assert backlog.estimated

    (batch,) = app.batches.list()
    assert batch.total == ready_count
    assert batch.estimated is False

    assert app.jobs.counts()["succeeded"] == succeeded_count

    execute_sql(
        url, "UPDATE stoker.history SET state = 'failed', cause = CASE WHEN id < 10000000 THEN 'common' ELSE 'rare' END"
    )
    group_sizes = {(group.jobs, group.has_more) for group in app.jobs.failures()}
    assert group_sizes == {(7, False), (EXACT_COUNT_LIMIT // 4, True)}
