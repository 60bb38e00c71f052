"""Which jobs a claim returns, and in what order."""

import random
from collections import Counter

import pytest

from stoker.jobs.outcome import RELEASED, Outcome
from stoker.store.jobs import partitions
from stoker.store.models import MAX_BATCH_BYTES
from support.store_driver import START_TIME

MEBIBYTE = 2**20
UNSERVED_NAME = "unserved"


def count_argument_bytes(claimed_jobs):
    return sum(len(claimed_job.args) for claimed_job in claimed_jobs)


def test_claim_moves_job_from_ready_to_running(app, driver):
    (job_id,) = driver.insert_jobs()
    assert app.jobs.get(job_id).state == "ready"

    (claimed_job,) = driver.claim_jobs(1)

    assert claimed_job.id == job_id
    assert claimed_job.attempt == 1
    assert claimed_job.name == "a"
    assert claimed_job.args == '{"n":0}'
    assert app.jobs.get(job_id).state == "running"
    assert driver.claim_jobs(1, worker_id=2) == []


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("uses_cursor", [False, True])
def test_jobs_are_claimed_by_priority_then_age_across_names(driver, seed, uses_cursor):
    generator = random.Random(seed)
    sort_keys = []
    for _ in range(60):
        name = generator.choice(["a", "b", "c", UNSERVED_NAME])
        priority = generator.choice([-5, 0, 0, 7])
        job_ids = driver.insert_jobs(generator.choice([1, 1, 3, 40]), name, priority=priority)
        if name != UNSERVED_NAME:
            sort_keys += [(-priority, job_id) for job_id in job_ids]

    claimed_ids = []
    cursor = None
    while (response := driver.complete_and_claim(generator.choice([1, 2, 17, 100]), cursor=cursor)).jobs:
        claimed_ids += [claimed_job.id for claimed_job in response.jobs]
        if uses_cursor:
            cursor = response.cursor

    assert claimed_ids == [job_id for _, job_id in sorted(sort_keys)]


def test_scan_from_head_finds_job_inserted_before_cursor(driver):
    driver.insert_jobs(10)
    cursor = driver.complete_and_claim(5).cursor
    urgent_ids = driver.insert_jobs(priority=1)
    driver.complete_and_claim(1, cursor=cursor, job_names=[])

    assert driver.claim_job_ids(1) == urgent_ids


def test_queues_are_served_round_robin_regardless_of_backlog(app, driver):
    for queue, job_count in {"large": 100, "medium": 50, "small": 2}.items():
        driver.insert_jobs(job_count, queue=queue, priority=job_count)

    single_claim_queues = [app.jobs.get(driver.claim_job_ids(1)[0]).queue for _ in range(8)]
    bulk_claim_queues = [app.jobs.get(job_id).queue for job_id in driver.claim_job_ids(20)]

    assert single_claim_queues == ["large", "medium", "small", "large", "medium", "small", "large", "medium"]
    assert Counter(bulk_claim_queues) == {"large": 10, "medium": 10}


def test_claim_is_bounded_in_bytes(driver):
    job_ids = driver.insert_jobs(3)
    job_ids += driver.insert_jobs(20, arguments_json="x" * MEBIBYTE)
    job_ids += driver.insert_jobs(3)

    batches = []
    cursor = None
    while (response := driver.complete_and_claim(100, cursor=cursor)).jobs:
        batches.append(response.jobs)
        cursor = response.cursor

    assert [claimed_job.id for batch in batches for claimed_job in batch] == job_ids
    batch_sizes = [count_argument_bytes(batch) for batch in batches]
    assert max(batch_sizes) < 10 * MEBIBYTE
    assert sum(batch_sizes) > 20 * MEBIBYTE


def test_claim_is_bounded_in_bytes_across_queues(app, driver):
    job = app.job(lambda text: None, name="work")
    app.enqueue_many(job.using(queue=f"queue-{index % 5}").bind("x" * 1_000_000) for index in range(40))

    claimed_jobs = driver.claim_jobs(100)

    assert MAX_BATCH_BYTES / 2 < count_argument_bytes(claimed_jobs) < MAX_BATCH_BYTES + MEBIBYTE


def test_only_served_names_and_queues_are_claimed(driver):
    driver.insert_jobs(name=UNSERVED_NAME)
    driver.insert_jobs(queue="other")
    expected_ids = driver.insert_jobs()

    assert driver.claim_job_ids(queues=["q"]) == expected_ids

    remaining = [(partition.queue, partition.name) for partition, _ in partitions.list_partitions(driver.connection)]
    assert sorted(remaining) == [("other", "a"), ("q", UNSERVED_NAME)]


def test_job_in_paused_queue_is_not_claimed_until_resume(app, driver, job):
    paused = job.using(queue="reports").enqueue()
    unpaused = job.enqueue()

    app.queues.pause("reports")
    app.queues.pause("reports")  # Pausing is idempotent, so one resume is enough.
    assert [claimed_job.id for claimed_job in driver.resolve_and_claim()] == [unpaused.id]
    assert [(queue.name, queue.paused, queue.ready) for queue in app.queues.list()] == [("reports", True, 1)]

    app.queues.resume("reports")
    assert [claimed_job.id for claimed_job in driver.resolve_and_claim()] == [paused.id]


def test_scheduled_job_is_not_claimed_until_due(app, driver):
    (later_id,) = driver.insert_jobs(at=START_TIME + 60)
    (sooner_id,) = driver.insert_jobs(delay=30)

    response = driver.complete_and_claim(10)
    assert response.jobs == []
    assert response.due_times.next_job == 30
    assert app.jobs.counts()["scheduled"] == 2

    driver.clock.now += 59.5
    assert [record.id for record in app.jobs.list(state="ready")] == [sooner_id]
    assert [record.id for record in app.jobs.list(state="scheduled")] == [later_id]

    driver.clock.now += 0.5
    assert driver.claim_job_ids() == [sooner_id, later_id]


def test_snoozed_job_is_claimed_after_jobs_that_were_already_ready(driver):
    first_id, second_id = driver.insert_jobs(2)
    driver.clock.now += 1

    driver.record_outcome(*driver.claim_jobs(1), Outcome("snoozed", "scheduled"))

    assert driver.claim_job_ids() == [second_id, first_id]


def test_released_job_keeps_its_queue_position_and_attempt(driver):
    first_id, _ = driver.insert_jobs(2)
    driver.clock.now += 1

    driver.record_outcome(*driver.claim_jobs(1), RELEASED)

    (claimed_job,) = driver.claim_jobs(1)
    assert claimed_job.id == first_id
    assert claimed_job.attempt == 1
    assert claimed_job.claim_number == 2
