"""Claiming jobs and recording their outcomes in real workers."""

from contextlib import closing
from itertools import chain
from pathlib import Path

from stoker import Stoker
from support.databases import execute_sql
from support.embedded_worker import run_worker
from support.rejected_writes import allow_writes, reject_writes
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_three_workers_run_100_000_jobs_exactly_once(project):
    job_count = 100_000
    shop = project.install_app(APPS_DIRECTORY / "recorded_arguments.py")
    workers = [project.start_worker(machine=machine) for machine in "abc"]
    for worker in workers:
        worker.wait_until_started()

    def bind_job(index):
        """Alternate between 5,000 sync jobs and 5,000 async jobs."""
        job = shop.in_task if index // 5000 % 2 else shop.in_thread
        return job.bind(index)

    shop.app.enqueue_many(bind_job(index) for index in range(job_count))
    wait_until(lambda: not execute_sql(project.url, "SELECT id FROM stoker.jobs LIMIT 1"), timeout=150)
    exit_codes = [worker.stop() for worker in workers]

    assert exit_codes == [0, 0, 0]
    indexes_by_worker = [event.indexes for event in project.read_events("worker_stopped")]
    assert sorted(chain.from_iterable(indexes_by_worker)) == list(range(job_count))
    assert len(indexes_by_worker) == 3
    assert all(indexes_by_worker)
    assert shop.app.jobs.counts()["succeeded"] == job_count


def test_worker_with_blocked_event_loop_runs_only_sync_jobs(postgres_project):
    shop = postgres_project.install_app(APPS_DIRECTORY / "blocked_loop_with_other_jobs.py")
    blocked_worker = postgres_project.start_worker()
    shop.block_event_loop.enqueue()
    postgres_project.wait_for_events("blocked")

    async_handles = shop.app.enqueue_many([shop.async_get_supervisor_pid.bind()] * 20)
    sync_handle = shop.get_supervisor_pid.enqueue()

    assert sync_handle.result(60) == blocked_worker.pid

    other_worker = postgres_project.start_worker(machine="b")

    assert {handle.result(60) for handle in async_handles} == {other_worker.pid}


def test_jobs_run_once_when_claim_response_is_lost(postgres_project, proxy):
    shop = postgres_project.install_app(APPS_DIRECTORY / "job_with_padding.py")
    postgres_project.start_worker(TEST_URL=proxy.url).wait_until_started()
    dropped_replies = []

    def should_drop_reply(data):
        if dropped_replies or b"marker" not in data:
            return False
        dropped_replies.append(data)
        return True

    proxy.should_drop_reply = should_drop_reply

    handles = shop.app.enqueue_many([shop.wait_for_named_flag.bind(padding="marker")] * 5)
    jobs = [wait_until_finished(shop.app, handle) for handle in handles]

    assert dropped_replies
    for job in jobs:
        assert job.state == "succeeded"
        assert job.attempt == 1
        assert job.lost == 0
    assert len(postgres_project.read_events("started")) == 5


def test_rejected_outcome_does_not_block_other_jobs(postgres_url):
    with closing(Stoker(postgres_url)) as app:

        @app.job
        def echo_value(value):
            return value

        rejected_handle = echo_value.enqueue("rejected")
        reject_writes(postgres_url, "INSERT ON stoker.history", condition=f"WHEN (new.id = {rejected_handle.id})")

        with run_worker(app):
            results = [echo_value.enqueue(index).result(60) for index in range(5)]

            assert results == list(range(5))

            allow_writes(postgres_url)

            assert rejected_handle.result(60) == "rejected"
