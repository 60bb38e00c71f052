"""Redacted values stay hidden in errors, keys and dependent jobs, and in rows stored before `redact` was added."""

from contextlib import closing
from urllib.parse import urlencode

from stoker import Stoker, current
from stoker.admin.admin import Admin
from stoker.jobs.redaction import REDACTED
from support.databases import execute_sql, is_postgres
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished

# At module level, so that no source line in a traceback contains these values.
SECRET = "s3cr3t-t0ken-value"
PASSWORD = "Tr0ub4dor &3"


def dump_listings(app, url):
    """Return the text of every listing that an operator can read."""
    admin = Admin(app.context)
    listings = [
        app.jobs.list(),
        app.jobs.page(),
        app.jobs.failures(),
        app.schedules.list(),
        admin.list_alerts(),
        admin.get_overview(),
    ]
    if is_postgres(url):
        listings += [
            execute_sql(url, "SELECT * FROM stoker.job_list"),
            execute_sql(url, "SELECT * FROM stoker.schedule_list"),
        ]
    return repr(listings)


def test_encoded_secret_in_error_is_neither_stored_nor_logged(app, caplog):
    @app.job(redact=["password"], retries=0)
    def log_in(password: str) -> None:
        raise ExceptionGroup("login", [ConnectionError(f"401 for /login?{urlencode({'password': password})}")])

    with run_worker(app):
        record = wait_until_finished(app, log_in.enqueue(PASSWORD))

    assert f"401 for /login?password={REDACTED}\n" in record.errors[0].traceback
    assert "Tr0ub" not in repr(record)
    assert "Tr0ub" not in caplog.text


def test_secret_in_key_is_hidden_unless_revealed(app, url):
    job = app.job(lambda token: None, name="call_api", redact=["token"])

    handle = job.using(key=f"user:{SECRET}").enqueue(SECRET)

    assert app.jobs.get(handle.id).key == "user:[redacted]"
    assert app.jobs.list(search=SECRET[:6]) == []
    assert SECRET not in dump_listings(app, url)
    assert app.jobs.get(handle.id, reveal=True).key == f"user:{SECRET}"


def test_prerequisites_secret_is_hidden_in_dependent_jobs(app, url, caplog):
    fetch = app.job(lambda token: {"token": token}, name="fetch", redact=["token"])
    forward = app.job(lambda: f"got {current().prerequisites()[0].result}", name="forward")

    @app.job(retries=0)
    def summarize():
        raise ValueError(f"no balance in {current().prerequisites()[0].result}")

    forward_handle = forward.using(after=fetch.enqueue(SECRET)).enqueue()
    summarize_handle = summarize.using(after=forward_handle).enqueue()

    with run_worker(app):
        record = wait_until_finished(app, summarize_handle)

    assert record.errors[0].message == "no balance in got {'token': '[redacted]'}"
    assert SECRET in forward_handle.result(0)
    assert SECRET not in dump_listings(app, url)
    assert SECRET not in caplog.text


def test_errors_stored_before_redact_was_added_are_hidden(url):
    def call_api(token: str, padding: str):
        raise ValueError(f"rejected {token}")

    def declare_schedule(app, **job_options):
        job = app.job(call_api, retries=0, **job_options)
        app.schedule(job.bind(SECRET, "x" * 5000), "@yearly", disable_after=1)

    with closing(Stoker(url)) as old_app, closing(Stoker(url)) as new_app:
        declare_schedule(old_app)
        declare_schedule(new_app, redact=["token"])
        job_id = old_app.schedules.trigger("call_api")
        with run_worker(old_app):
            wait_until(lambda: old_app.jobs.get(job_id).state == "failed")
        assert SECRET in dump_listings(old_app, url)

        new_app.run(burst=True)

        assert SECRET not in dump_listings(new_app, url)
        assert new_app.jobs.get(job_id).errors[0].message == "rejected [redacted]"
