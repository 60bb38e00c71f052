"""The database connection breaks while a worker defers a job that must run in isolation."""

from support.backend_marks import postgres_only
from support.databases import execute_sql
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished


@postgres_only
def test_other_claimed_jobs_run_if_connection_breaks_while_isolated_job_is_deferred(app, url):
    job = app.job(lambda: None, name="export")
    handles = app.enqueue_many([job.bind()] * 5)
    # Two jobs need isolation, so one is deferred. The first attempt to store that terminates the connection.
    execute_sql(url, f"UPDATE stoker.jobs SET lost_count = 3 WHERE id <= {handles[1].id}")
    execute_sql(
        url,
        """CREATE SEQUENCE deferral_count;
        CREATE FUNCTION disconnect_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('public.deferral_count') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
            RETURN new;
        END $$;
        CREATE TRIGGER disconnect BEFORE UPDATE ON stoker.jobs FOR EACH ROW WHEN (new.state = 'scheduled')
        EXECUTE FUNCTION disconnect_once()""",
    )

    with run_worker(app, grace=1):
        wait_until(lambda: execute_sql(url, "SELECT is_called FROM deferral_count")[0][0])

        assert [wait_until_finished(app, handle).state for handle in handles[2:]] == ["succeeded"] * 3
