"""An application's open transaction delays only the work that needs its locks."""

import threading
from contextlib import closing

from stoker import Every, Limit, Stoker, current
from stoker.store.jobs import running_jobs
from stoker.store.models import Progress
from support.backend_marks import postgres_and_mysql, postgres_only
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished


def count_successes(app, name):
    return len(app.jobs.list(name=name, state="succeeded", limit=1000))


def assert_other_work_continues(app, plain_job):
    expected_count = count_successes(app, "heartbeat") + 5
    wait_until(lambda: count_successes(app, "heartbeat") >= expected_count, timeout=20)
    assert plain_job.enqueue().result(20) == "ran"


@postgres_and_mysql
def test_uncommitted_complete_in_on_replace_schedule_does_not_block_other_work(app, url):
    transaction_opened = threading.Event()
    commit_allowed = threading.Event()

    @app.cron(Every(0.1), overlap="replace")
    def refresh():
        if not transaction_opened.is_set():
            with open_connection(url) as connection:
                current().complete_in(connection)
                transaction_opened.set()
                commit_allowed.wait()
                connection.commit()

    app.cron(Every(0.1), name="heartbeat")(lambda: None)
    plain_job = app.job(lambda: "ran", name="plain")

    with run_worker(app):
        try:
            transaction_opened.wait()
            assert_other_work_continues(app, plain_job)
        finally:
            commit_allowed.set()
        wait_until(lambda: count_successes(app, "refresh") >= 2)


@postgres_only
def test_uncommitted_schedule_pause_delays_only_updates_of_that_schedule(url):
    finish_allowed = threading.Event()
    app = Stoker(url)  # Two unnamed apps are one program only if the same module creates them.
    app.cron("@yearly", name="report")(lambda: finish_allowed.wait())
    app.cron(Every(0.1), name="heartbeat")(lambda: None)
    plain_job = app.job(lambda: "ran", name="plain")
    new_app = Stoker(url)
    new_app.cron("@monthly", name="report")(lambda: None)
    job_id = app.schedules.trigger("report")

    with closing(app), closing(new_app), run_worker(app), open_connection(url) as connection:
        wait_until(lambda: app.jobs.get(job_id).state == "running")
        connection.execute("SELECT stoker.pause_schedule('report')")

        finish_allowed.set()
        wait_until(lambda: app.jobs.get(job_id).state == "succeeded", timeout=20)
        with run_worker(new_app):
            assert_other_work_continues(app, plain_job)

            connection.rollback()
            wait_until(lambda: app.schedules.get("report").last_job == job_id)
            wait_until(lambda: new_app.schedules.get("report").expression == "@monthly")


@postgres_and_mysql
def test_locked_running_job_delays_only_its_own_success(app, url):
    finish_allowed = threading.Event()
    job = app.job(lambda: finish_allowed.wait(), name="wait")
    locked, *unlocked_handles = app.enqueue_many([job.bind()] * 3)

    with run_worker(app), open_connection(url) as connection:
        wait_until(lambda: app.jobs.counts()["running"] == 3)
        connection.execute(f"SELECT id FROM stoker.jobs WHERE id = {locked.id} FOR UPDATE")

        finish_allowed.set()
        assert [handle.result(20) for handle in unlocked_handles] == [True, True]

        connection.rollback()
        assert wait_until_finished(app, locked).attempt == 1


@postgres_and_mysql
def test_progress_of_locked_job_is_returned_for_retry(app, url, driver, job):
    app.enqueue_many([job.bind()] * 2)
    claimed_jobs = driver.resolve_and_claim()
    updates = [(claimed_job, Progress(1, 2)) for claimed_job in claimed_jobs]

    with open_connection(url) as connection:
        connection.execute(f"SELECT id FROM stoker.jobs WHERE id = {claimed_jobs[0].id} FOR UPDATE")
        unsaved_updates = running_jobs.save_progress(driver.store, updates)

    assert unsaved_updates == updates[:1]
    wait_until(lambda: running_jobs.save_progress(driver.store, unsaved_updates) == [])
    assert [record.progress for record in app.jobs.list()] == [Progress(1, 2)] * 2


@postgres_only
def test_plain_jobs_run_while_resolver_waits_for_table_lock(app, url):
    plain_job = app.job(lambda: "ran", name="plain")
    limited_job = app.job(lambda: "ran", name="limited", limit=Limit(1))
    lock_waiters_query = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'stoker.permits'::regclass"

    def wait_until_in_history(handle):
        # If the claim loop waited for the table too, each job would take its lock timeout of 5 seconds.
        wait_until(lambda: execute_sql(url, f"SELECT 1 FROM stoker.history WHERE id = {handle.id}"), timeout=4)

    with run_worker(app), open_connection(url) as connection:
        connection.execute("LOCK TABLE stoker.permits")
        limited = limited_job.enqueue()
        wait_until(lambda: execute_sql(url, lock_waiters_query))

        for _ in range(20):
            wait_until_in_history(plain_job.enqueue())

        connection.rollback()
        assert limited.result(60) == "ran"
