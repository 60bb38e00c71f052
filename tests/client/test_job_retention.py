"""Which finished jobs stay in history: `keep` and `keep_succeeded`."""

import pytest

from stoker import NotFound, Retry, Stoker, current
from support.databases import execute_sql
from support.embedded_worker import run_worker
from support.waiting import wait_until


def list_job_states(app):
    return [record.state for record in app.jobs.list()]


def test_keep_false_retains_only_failed_jobs(app, url):
    @app.job(keep=False, retries=Retry(2, delay=0))
    def flaky_job(successful_attempt: int):
        assert current().attempt == successful_attempt

    flaky_job.enqueue(successful_attempt=1)
    retried_handle = flaky_job.enqueue(successful_attempt=2)
    failed_handle = flaky_job.enqueue(successful_attempt=0)

    with run_worker(app):
        wait_until(lambda: list_job_states(app) == ["failed"])

    with pytest.raises(NotFound):
        app.jobs.get(retried_handle.id)
    assert execute_sql(url, "SELECT DISTINCT job_id FROM stoker.runs") == [(failed_handle.id,)]


def test_worker_prunes_succeeded_jobs_older_than_keep_succeeded(url):
    app = Stoker(url, keep_succeeded=0.1)
    divide = app.job(lambda divisor: 1 / divisor, name="divide", retries=0)
    divide.enqueue(1)
    divide.enqueue(0)

    with run_worker(app):
        wait_until(lambda: list_job_states(app) == ["failed"])
