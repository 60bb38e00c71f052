"""The explanation of why a job has not started."""

from contextlib import closing

import pytest

from stoker import Stoker
from stoker.admin.admin import Admin
from support.databases import execute_sql
from support.embedded_worker import run_worker
from support.store_driver import FAILED


@pytest.fixture
def work(app):
    return app.job(lambda: None, name="work")


def get_wait_reason(app, handle):
    return Admin(app.context).get_job_detail(handle.id).why_waiting


def test_reason_for_blocked_job_names_its_prerequisite(app, work):
    prerequisite = work.enqueue()
    dependent = work.using(after=prerequisite).enqueue()

    assert get_wait_reason(app, dependent) == f'it waits for job {prerequisite.id} "work", which is ready'


def test_reason_for_scheduled_job_states_remaining_delay(app, work):
    handle = work.using(delay=7300).enqueue()

    assert get_wait_reason(app, handle).startswith("it is due in 2h")


def test_reason_for_ready_job_states_why_no_worker_serves_it(app, url, work):
    handle = work.enqueue()
    assert get_wait_reason(app, handle) == "no worker is running"

    with closing(Stoker(url, name="other")) as other_app:
        other_app.job(lambda: None, name="other")
        with run_worker(other_app):
            assert get_wait_reason(app, handle) == 'no running worker has a job called "work"'
            findings = Admin(app.context).get_overview().attention
            assert [(finding.kind, finding.subject) for finding in findings] == [("unserved", "work")]

    with run_worker(app, queues=["mail"]):
        assert get_wait_reason(app, handle) == 'no worker that has its code serves the queue "default"'


def test_reason_for_job_in_paused_queue_names_queue(app, work):
    handle = work.enqueue()

    app.queues.pause("default")

    assert get_wait_reason(app, handle) == 'its queue "default" is paused'


def test_reason_after_manual_retry_reports_no_failed_attempt(app, work, driver):
    handle = work.enqueue()
    (claimed_job,) = driver.claim_jobs()
    driver.record_outcome(claimed_job, FAILED)
    app.jobs.retry(handle.id)
    execute_sql(driver.url, "UPDATE stoker.jobs SET run_at = run_at + 60")

    assert get_wait_reason(app, handle) == "it is due in 1m"
