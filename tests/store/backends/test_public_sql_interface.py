"""The public SQL functions and views of the PostgreSQL schema."""

from contextlib import closing
from datetime import date

import psycopg
import pytest

from stoker import Limit, Stoker
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.waiting import wait_until

ENQUEUE_WITH_KEY = """SELECT stoker.enqueue('render', '{"day": "2027-03-01"}', key => 'march')"""


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def shop_app(url):
    with closing(Stoker(url, name="shop")) as app:

        @app.job(queue="reports", limit=Limit(1))
        def render(day: date, copies: int = 1) -> str:
            return f"{day:%d %b} x{copies}"

        app.schedule(render.bind(date(2027, 1, 1)), "0 0 1 1 *", name="yearly")
        yield app


def test_enqueue_is_atomic_with_callers_transaction(shop_app, url):
    with run_worker(shop_app), open_connection(url) as connection:
        connection.execute(ENQUEUE_WITH_KEY)
        connection.rollback()
        assert not shop_app.jobs.list()

        (job_id,) = connection.execute(ENQUEUE_WITH_KEY).fetchone()
        (duplicate_id,) = connection.execute(ENQUEUE_WITH_KEY).fetchone()
        connection.commit()
        wait_until(lambda: execute_sql(url, "SELECT id, result FROM stoker.job_list") == [(job_id, "01 Mar x1")])
        assert duplicate_id == job_id


def test_enqueue_rejects_invalid_call(shop_app, url):
    nested_array = "[" * 200 + "]" * 200
    cases = [
        ("'rendr'", "no worker has declared"),
        ("'render'", 'needs "day"'),
        ("'render', '[]'", "object"),
        (f"'render', json_build_object('day', '{nested_array}'::json)", "nested"),
    ]
    shop_app.run(burst=True)  # Stores the job's signature.

    for arguments_sql, expected_message in cases:
        with pytest.raises(psycopg.errors.RaiseException, match=expected_message):
            execute_sql(url, f"SELECT stoker.enqueue({arguments_sql})")


def test_worker_list_shows_active_worker(shop_app, url):
    with run_worker(shop_app):
        assert execute_sql(url, "SELECT app, state FROM stoker.worker_list") == [("shop", "active")]


def test_job_list_tolerates_nul_character_and_brackets_in_arguments(app, url):
    work = app.job(lambda text, brackets: None, name="work")

    work.enqueue("a\0\\u0000", [["]" * 300]] * 300)

    assert execute_sql(url, "SELECT args->>'text' FROM stoker.job_list") == [("a\N{REPLACEMENT CHARACTER}\\u0000",)]


def test_schedule_is_paused_until_resume_schedule_is_called(shop_app, url):
    status_query = "SELECT state, reason, next_run_at IS NOT NULL FROM stoker.schedule_list"

    with run_worker(shop_app):
        execute_sql(url, "SELECT stoker.pause_schedule('yearly', 'stocktaking')")
        assert execute_sql(url, status_query) == [("paused", "stocktaking", False)]
        assert shop_app.schedules.get("yearly").overridden == ["paused"]

        execute_sql(url, "SELECT stoker.resume_schedule('yearly')")
        wait_until(lambda: execute_sql(url, status_query) == [("active", None, True)])

    assert not shop_app.jobs.list()


def test_resume_schedule_does_not_override_later_declaration(url):
    with closing(Stoker(url)) as old_app, closing(Stoker(url)) as new_app:
        old_app.cron("@yearly", name="report")(lambda: None)
        new_app.cron("@yearly", name="report", paused=True)(lambda: None)
        old_app.run(burst=True)
        execute_sql(url, "SELECT stoker.pause_schedule('report'), stoker.resume_schedule('report')")

        new_app.run(burst=True)
        assert new_app.schedules.get("report").state == "paused"

        execute_sql(url, "SELECT stoker.resume_schedule('report')")
        assert new_app.schedules.get("report").state == "active"
