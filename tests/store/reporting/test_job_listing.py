"""Filtering and paginating the job list, across live jobs and history."""

import pytest


@pytest.fixture
def job_ids(driver):
    """Seven job ids in ascending order. The first two have succeeded, and the last two have another name and queue."""
    job_ids = driver.insert_jobs(5) + driver.insert_jobs(2, name="b", queue="r")
    driver.complete_jobs(driver.claim_jobs(2, job_names=["a", "b"], queues=["q"]))
    return job_ids


def test_list_is_paginated_newest_first(app, job_ids):
    first_page = app.jobs.list(limit=4)
    second_page = app.jobs.list(before=job_ids[3])

    assert [record.id for record in first_page] == list(reversed(job_ids[3:]))
    assert [record.id for record in second_page] == list(reversed(job_ids[:3]))


def test_list_is_filtered_by_state_name_or_queue(app, job_ids):
    newest_records = app.jobs.list(limit=2)

    assert [record.id for record in app.jobs.list(state="succeeded")] == list(reversed(job_ids[:2]))
    assert app.jobs.list(name="b") == newest_records
    assert app.jobs.list(queue="r") == newest_records
