"""Recovering the jobs of a worker whose lease was revoked."""

MAX_LOST_RUNS = 5


def test_revoked_workers_jobs_are_recovered_without_using_an_attempt(app, driver):
    driver.register_worker(1)
    driver.register_worker(2)
    job_ids = driver.insert_jobs(6)
    driver.claim_jobs(3, worker_id=1)
    driver.claim_jobs(1, worker_id=2)
    assert driver.recover_jobs() == []

    assert driver.revoke_lease(1, heartbeat_count=0)
    recoveries = driver.recover_jobs()

    assert [sorted(recovery.job_ids) for recovery in recoveries] == [job_ids[:3]]
    claimed_jobs = driver.claim_jobs(100, free_slots=2, worker_id=2)
    assert [claimed_job.id for claimed_job in claimed_jobs] == job_ids[:2], "a lost job must not be prefetched"
    assert [claimed_job.attempt for claimed_job in claimed_jobs] == [1, 1]
    assert [claimed_job.lost_count for claimed_job in claimed_jobs] == [1, 1]

    driver.revert_lost_runs(1)
    assert [record.lost for record in app.jobs.list()] == [0] * 6


def test_job_fails_after_five_lost_runs_until_one_is_reverted(app, driver):
    (job_id,) = driver.insert_jobs()

    for worker_id in range(1, MAX_LOST_RUNS + 1):
        assert app.jobs.get(job_id).state == "ready"
        driver.register_worker(worker_id)
        driver.claim_jobs(1, worker_id=worker_id)
        driver.revoke_lease(worker_id)
        driver.recover_jobs()

    record = app.jobs.get(job_id)
    assert record.state == "failed"
    assert record.lost == MAX_LOST_RUNS
    assert [error.type for error in record.errors] == ["WorkerLost"]

    driver.revert_lost_runs(2)

    record = app.jobs.get(job_id)
    assert record.state == "ready"
    assert record.lost == MAX_LOST_RUNS - 1
    assert record.errors == []
