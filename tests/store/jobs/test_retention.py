"""Pruning finished jobs from history."""

from stoker.store.jobs import outcomes
from stoker.store.schedules import revisions
from support.databases import execute_sql
from support.store_driver import FAILED, START_TIME, SUCCEEDED

DAY_SECONDS = 86400


def deploy_retention(driver, app_name, *, keep_succeeded, keep_failed):
    declaration = revisions.AppRevision.from_schedules(app_name, {}, keep_succeeded, keep_failed)
    revisions.register_revision(driver.store, declaration)
    driver.set_live_revisions(declaration)


def test_history_is_pruned_in_batches_after_longest_retention_of_any_app(app, url, driver):
    config = app.context.config
    deploy_retention(
        driver, "default", keep_succeeded=config.keep_succeeded_seconds, keep_failed=config.keep_failed_seconds
    )
    deploy_retention(driver, "short-retention", keep_succeeded=1, keep_failed=1)
    driver.insert_jobs(1501)
    failing_run, *succeeding_runs = driver.claim_jobs(1501)
    driver.complete_jobs(succeeding_runs)
    driver.record_outcome(failing_run, FAILED)

    for age_seconds, expected_has_more, expected_job_count in [
        (7 * DAY_SECONDS - 1, False, 1501),
        (7 * DAY_SECONDS + 1, True, 501),
        (7 * DAY_SECONDS + 1, False, 1),
        (30 * DAY_SECONDS - 1, False, 1),
        (30 * DAY_SECONDS + 1, False, 0),
    ]:
        driver.clock.now = START_TIME + age_seconds
        assert driver.prune_history() == expected_has_more
        assert sum(app.jobs.counts().values()) == expected_job_count

    assert execute_sql(url, "SELECT count(*) FROM stoker.runs") == [(0,)]


def test_prerequisite_stays_in_history_until_its_dependant_finishes(app, url, driver, job):
    deploy_retention(driver, "default", keep_succeeded=1, keep_failed=1)
    parent = job.enqueue()
    job.using(after=parent, delay=100).enqueue()
    driver.finish_job(*driver.resolve_and_claim())

    driver.run_resolver(advance_seconds=50)
    driver.prune_history()
    assert app.jobs.delete_many(state="succeeded") == 0
    assert app.jobs.get(parent.id).state == "succeeded"

    driver.run_resolver(advance_seconds=50)
    driver.finish_job(*driver.resolve_and_claim())
    driver.run_resolver(advance_seconds=50)
    driver.prune_history()
    assert app.jobs.list() == []
    assert execute_sql(url, "SELECT * FROM stoker.job_dependencies") == []


def test_key_window_is_deleted_when_its_job_ends_without_history_row(url, driver, job):
    discarded_job = job.using(key="discarded", key_window=60).enqueue()
    kept_job = job.using(key="kept", key_window=60).enqueue()
    driver.run_resolver()
    results = [
        outcomes.RunResult(run.id, run.fencing_token, run.schedule_id, SUCCEEDED, keep=run.id != discarded_job.id)
        for run in driver.claim_jobs(2)
    ]

    outcomes.record_outcomes(driver.store, "default", results)

    assert execute_sql(url, "SELECT job_id FROM stoker.key_windows") == [(kept_job.id,)]
