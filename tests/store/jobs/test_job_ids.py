"""No job id is issued twice: not after a deletion, a rollback, a restore or a sequence reset."""

import json
import subprocess
from contextlib import closing

import pytest

from stoker import NotFound, Stoker
from stoker.store.reporting.job_counts import EXACT_COUNT_LIMIT
from support.backend_marks import postgres_only
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.programs import find_program
from support.waiting import wait_until


def test_id_of_deleted_job_is_not_reused(app, driver):
    (deleted_id,) = driver.insert_jobs()
    driver.complete_jobs(driver.claim_jobs(1), keep=False)
    with pytest.raises(NotFound):
        app.jobs.get(deleted_id)

    (next_id,) = driver.insert_jobs()

    assert next_id > deleted_id


@pytest.mark.parametrize("enqueue_method", ["single", "bulk", "keyed", "transaction", "tick"])
def test_id_of_rolled_back_job_is_not_reused(app, url, enqueue_method):
    job = app.cron("@yearly", name="report")(lambda: None)
    app.jobs.counts()  # Creates the schema outside the transaction.

    with open_connection(url) as connection:
        rolled_back_handles = app.enqueue_many([job.bind()] * 3, tx=connection)
        connection.rollback()
        with closing(Stoker(url)) as other_app:
            other_job = other_app.cron("@yearly", name="report")(lambda: None)
            enqueue_functions = {
                "single": lambda: other_job.enqueue().id,
                "bulk": lambda: other_app.enqueue_many([other_job.bind()] * 2)[0].id,
                "keyed": lambda: other_job.using(key="k").enqueue().id,
                "transaction": lambda: other_job.using(tx=connection).enqueue().id,
                "tick": lambda: other_app.schedules.trigger("report"),
            }
            next_id = enqueue_functions[enqueue_method]()
            connection.commit()

    assert next_id > rolled_back_handles[-1].id
    with pytest.raises(NotFound):
        app.jobs.cancel(rolled_back_handles[0].id)


@postgres_only
def test_id_sequence_is_owned_by_id_column(app, url):
    app.jobs.counts()  # Creates the schema.

    assert execute_sql(url, "SELECT pg_get_serial_sequence('stoker.jobs', 'id')") == [("stoker.ids",)]


@postgres_only
def test_ids_are_not_reused_in_database_restored_without_sequences(postgres, app, url, job):
    last_id = app.enqueue_many([job.bind()] * 10)[-1].id
    app.close()
    dump = subprocess.check_output([find_program("pg_dump"), url, "--exclude-table-data=stoker.ids*"])
    restored_url = postgres.create_database()
    restore_command = [find_program("psql"), "-qv", "ON_ERROR_STOP=1", restored_url]
    subprocess.run(restore_command, input=dump, check=True, capture_output=True)

    with closing(Stoker(restored_url)) as restored_app:
        handle = restored_app.job(lambda: None, name="work").enqueue()

    assert handle.id > last_id


@postgres_only
def test_lagging_sequence_is_reported_and_repaired_without_job_loss(app, url, project):
    echo = app.job(lambda value: value, name="echo")
    with run_worker(app):
        for value in ("a", "b", "c"):
            echo.enqueue(value).result(60)
    execute_sql(url, "SELECT setval('stoker.ids', 1, false)")
    colliding = echo.enqueue("d")

    findings = json.loads(project.run_cli("doctor", "--json", check=False).stdout)
    assert "id_sequence" in [finding["kind"] for finding in findings]

    with run_worker(app):
        wait_until(lambda: app.jobs.counts()["succeeded"] == 4)
        assert echo.enqueue("e").result(60) == "e"
    assert colliding.result(0) == "d"
    assert sorted(record.result for record in app.jobs.list()) == ["a", "b", "c", "d", "e"]


@postgres_only
def test_large_count_is_estimated_across_gap_in_ids(app, url, job):
    app.enqueue_many([job.bind()] * EXACT_COUNT_LIMIT)
    execute_sql(url, "ALTER SEQUENCE stoker.ids_verified RESTART")  # Crash recovery has the same effect.

    handles = app.enqueue_many([job.bind()] * 2 * EXACT_COUNT_LIMIT)

    assert handles[0].id > 10**12
    assert app.queues.list()[0].ready == pytest.approx(3 * EXACT_COUNT_LIMIT, rel=0.1)
