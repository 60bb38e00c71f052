"""`current().complete_in`, which records a job's success in the application's transaction."""

import threading
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from stoker import Depends, Retry, RunSuperseded, Snooze, Stoker, current
from stoker.store.jobs import outcomes, running_jobs
from support.backend_marks import mysql_only, postgres_and_mysql
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.transactions import MYSQL_TX_TYPES, await_if_needed, complete_in_tx, execute_in_tx, open_tx
from support.waiting import async_wait_until, wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"
ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}


@pytest.fixture
def payments_table(url):
    execute_sql(url, "CREATE TABLE payments (job bigint)")


def select_payment_job_ids(url):
    return [job_id for (job_id,) in execute_sql(url, "SELECT job FROM payments ORDER BY job")]


def supersede_runs(app, worker_id):
    """Release the worker's running jobs without its knowledge, as a recovery by another worker does."""
    connection = app.context.store_provider.get_store().connection
    with connection.transaction() as transaction:
        results = [run.build_result() for run in running_jobs.select_worker_runs(transaction, worker_id)]
        outcomes.apply_results(transaction, app.name, results)


@pytest.mark.usefixtures("payments_table")
@pytest.mark.parametrize("run_in", [None, "process"])
def test_write_is_committed_once_despite_crashes_around_commit(project, run_in):
    shop = project.install_app(APPS_DIRECTORY / "crash_around_commit.py", parameters={"run_in": run_in})
    handle = shop.record_payment.enqueue()

    worker = project.start_worker()

    assert handle.result(60) == "paid"
    project.wait_for_events("crashing", count=2)
    assert worker.stop() == 0
    assert select_payment_job_ids(project.url) == [handle.id]
    assert shop.app.jobs.get(handle.id).state == "succeeded"


@pytest.mark.usefixtures("payments_table")
async def test_attempt_fails_unless_provider_commits_transaction(app, url):
    driver_name = ASYNC_DRIVERS[url.partition(":")[0]]
    engine = create_async_engine(url.replace("://", f"+{driver_name}://"))

    async def open_session():
        async with AsyncSession(engine) as session:
            yield session
            if current().attempt > 1:
                await session.commit()

    @app.job(retries=Retry(1, delay=0))
    async def record_payment(session=Depends(open_session)):
        await session.execute(sqlalchemy.text(f"INSERT INTO payments VALUES ({current().id})"))
        await current().acomplete_in(session)

    async with app.running():
        handle = await record_payment.aenqueue()
        await handle.aresult(60)
    await engine.dispose()

    assert select_payment_job_ids(url) == [handle.id]
    (error,) = app.jobs.get(handle.id).errors
    assert "was not committed" in error.message


@pytest.mark.usefixtures("payments_table")
def test_stale_run_cannot_commit_by_suppressing_run_superseded(app, url):
    superseded = threading.Event()
    suppressed_errors = []

    @app.job
    def record_payment():
        superseded.wait()
        with open_connection(url) as connection:
            connection.execute(f"INSERT INTO payments VALUES ({current().id})")
            try:
                current().complete_in(connection)
            except RunSuperseded as error:
                suppressed_errors.append(error)
            connection.commit()

    handle = record_payment.enqueue()

    with run_worker(app, concurrency=1):
        rows = wait_until(lambda: execute_sql(url, "SELECT worker_id FROM stoker.jobs WHERE state = 'running'"))
        ((worker_id,),) = rows
        supersede_runs(app, worker_id)
        superseded.set()
        handle.result(60)

    assert select_payment_job_ids(url) == [handle.id]
    assert len(suppressed_errors) == 1


@mysql_only
@pytest.mark.usefixtures("payments_table")
@pytest.mark.parametrize("tx_type", MYSQL_TX_TYPES)
async def test_stale_run_cannot_commit_from_snapshot_in_which_it_holds_job(app, url, tx_type):
    snapshot_taken = threading.Event()
    superseded = threading.Event()
    suppressed_errors = []

    @app.job
    async def record_payment():
        async with open_tx(tx_type, url, isolation_level="REPEATABLE READ") as (tx, transaction):
            await execute_in_tx(tx, "SELECT count(*) FROM payments")
            snapshot_taken.set()
            await async_wait_until(superseded.is_set)
            await execute_in_tx(tx, f"INSERT INTO payments VALUES ({current().id})")
            try:
                await complete_in_tx(current(), tx=tx, tx_type=tx_type)
            except RunSuperseded as error:
                suppressed_errors.append(error)
            await await_if_needed(transaction.commit())

    handle = await record_payment.aenqueue()

    async with app.running(concurrency=1):
        await async_wait_until(snapshot_taken.is_set)
        ((worker_id,),) = execute_sql(url, "SELECT worker_id FROM stoker.jobs")
        supersede_runs(app, worker_id)
        superseded.set()
        await handle.aresult(60)

    assert select_payment_job_ids(url) == [handle.id]
    assert len(suppressed_errors) == 1


@postgres_and_mysql
def test_uncommitted_completion_does_not_block_other_jobs(url):
    completed = threading.Event()

    with closing(Stoker(url)) as app, open_connection(url) as connection:

        @app.job
        def complete_without_commit():
            current().complete_in(connection)
            completed.set()

        @app.job(retries=0)
        def raise_error():
            raise ZeroDivisionError

        with run_worker(app):
            handle = complete_without_commit.enqueue()
            wait_until(completed.is_set)

            assert wait_until_finished(app, raise_error.enqueue()).state == "failed"

            connection.commit()

            assert wait_until_finished(app, handle).errors == []


def test_schedule_records_success_of_run_that_crashes_after_commit(project):
    shop = project.install_app(APPS_DIRECTORY / "scheduled_crash_after_commit.py")
    project.start_worker().wait_until_started()
    schedules = shop.app.schedules
    schedules.trigger("generate_report")
    wait_until(lambda: schedules.get("generate_report").failures == 1)

    project.set_flag("succeed")
    schedules.trigger("generate_report")
    wait_until(lambda: schedules.get("generate_report").last_success_at)

    schedule = schedules.get("generate_report")
    assert [run.state for run in schedule.recent] == ["failed", "succeeded"]
    assert schedule.failures == 0


def test_schedule_outcome_left_by_worker_without_lease_is_applied(app, url):
    app.cron("0 0 1 1 *", name="yearly")(lambda: None)
    with run_worker(app):
        ((schedule_id,),) = execute_sql(url, "SELECT id FROM stoker.schedules")
    execute_sql(  # The second row belongs to a schedule that does not exist.
        url,
        f"""INSERT INTO stoker.schedule_outcomes (schedule_id, job_id, state)
        VALUES ({schedule_id}, 7, 'succeeded'), ({schedule_id + 1}, 8, 'succeeded')""",
    )

    with run_worker(app):
        wait_until(lambda: not execute_sql(url, "SELECT job_id FROM stoker.schedule_outcomes"))

    assert [(run.job, run.state) for run in app.schedules.get("yearly").recent] == [(7, "succeeded")]


def test_schedule_records_one_success_for_run_that_continues_after_commit(app, url):
    may_return = threading.Event()
    completed_job_ids = []

    @app.cron("* * * * * *")
    def tick():
        if not completed_job_ids:
            with open_connection(url) as connection:
                current().complete_in(connection)
                connection.commit()
            completed_job_ids.append(current().id)
            may_return.wait()
        raise Snooze(3600)

    with run_worker(app):
        try:
            wait_until(lambda: completed_job_ids)
            wait_until(lambda: app.schedules.get("tick").last_success_at)
        finally:
            may_return.set()

    recent_runs = app.schedules.get("tick").recent
    assert [(run.job, run.state) for run in recent_runs] == [(completed_job_ids[0], "succeeded")]
