"""The counts of a batch's jobs by state are exact."""

import pytest

from stoker import Abort, NotFound, Snooze, current
from stoker.store.jobs import batch_counts
from stoker.store.schedules import revisions
from support.databases import open_connection
from support.embedded_worker import run_worker
from support.store_driver import FAILED
from support.waiting import wait_until


def get_nonzero_counts(app, batch_name):
    """Return the batch's counts by state, after checking that `batches.list` agrees with `batches.get`."""
    batch = app.batches.get(batch_name)
    assert [listed for listed in app.batches.list(limit=100) if listed.name == batch_name] == [batch]
    return {state: count for state, count in batch.counts.items() if count}


def test_listing_counts_single_failure_in_each_large_batch(app):
    @app.job(retries=0)
    def import_row(should_fail):
        if should_fail:
            raise ValueError("invalid row")

    for tenant_index in range(12):
        batch_job = import_row.using(batch=f"tenant-{tenant_index:02}")
        failing_index = 300 + tenant_index
        app.enqueue_many(batch_job.bind(index == failing_index) for index in range(500))

    with run_worker(app):
        wait_until(lambda: sum(batch.done for batch in app.batches.list()) == 6000)

    batches = app.batches.list()
    assert {batch.counts["failed"] for batch in batches} == {1}
    assert {batch.total for batch in batches} == {500}


@pytest.mark.parametrize("keep", [True, False])
def test_counts_track_every_state_transition(app, url, keep):
    @app.job(keep=keep, retries=1)
    def work(scenario: str):
        if scenario == "complete_in":
            with open_connection(url) as connection:
                current().complete_in(connection)
                connection.commit()
        elif scenario == "failure":
            raise Abort
        elif scenario == "snooze_once" and current().last_checkpoint is None:
            current().checkpoint(1)
            raise Snooze

    batch_job = work.using(batch="import")
    app.enqueue_many(batch_job.bind(scenario) for scenario in ["success", "complete_in", "failure", "snooze_once"])
    app.jobs.cancel(batch_job.enqueue("cancelled").id)

    app.run(burst=True)
    assert get_nonzero_counts(app, "import") == {"succeeded": 3, "failed": 1, "cancelled": 1}

    app.batches.retry("import")
    assert get_nonzero_counts(app, "import") == {"succeeded": 3, "ready": 2}

    app.jobs.delete_many(batch="import", state="ready")
    assert get_nonzero_counts(app, "import") == {"succeeded": 3}


def test_counts_are_retained_until_all_jobs_of_batch_are_pruned(app, driver):
    succeeded_retention_seconds = 10
    failed_retention_seconds = 1000
    declaration = revisions.AppRevision.from_schedules(
        app.name, {}, succeeded_retention_seconds, failed_retention_seconds
    )
    revisions.register_revision(driver.store, declaration)
    driver.set_live_revisions(declaration)
    work = app.job(lambda: None, name="work")
    app.enqueue_many([work.using(batch="import").bind()] * 3)
    failing_job, *succeeding_jobs = driver.resolve_and_claim()
    driver.finish_job(failing_job, FAILED)
    for claimed_job in succeeding_jobs:
        driver.finish_job(claimed_job)
    batch_counts.merge_deltas(driver.store)

    driver.run_resolver(advance_seconds=100)
    driver.prune_history()
    assert len(app.jobs.list()) == 1
    assert get_nonzero_counts(app, "import") == {"succeeded": 2, "failed": 1}

    driver.run_resolver(advance_seconds=failed_retention_seconds)
    driver.prune_history()
    with pytest.raises(NotFound):
        app.batches.get("import")
    assert app.batches.list() == []
