"""How a worker runs the jobs that `@app.job` declares."""

import contextvars
import threading

from stoker import Stoker, current
from stoker.admin.admin import Admin
from support.embedded_worker import run_worker
from support.waiting import async_wait_until, wait_until


async def test_sync_job_does_not_block_async_job_on_event_loop(app):
    loop_thread_id = threading.get_ident()
    async_job_ran = threading.Event()

    @app.job
    def wait_for_async_job() -> bool:
        async_job_ran.wait()
        return threading.get_ident() != loop_thread_id

    @app.job
    async def unblock_sync_job(number: int) -> list[int]:
        async_job_ran.set()
        return [number, current().id, current().attempt]

    async with app.running():
        sync_handle = await wait_for_async_job.aenqueue()
        async_handle = await unblock_sync_job.aenqueue(7)

        assert await sync_handle.aresult(60) is True
        assert await async_handle.aresult(60) == [7, async_handle.id, 1]


def test_concurrency_limits_sync_and_async_jobs_together(app):
    running = []
    running_counts = []
    finish = threading.Event()

    def record_start():
        running.append(None)
        running_counts.append(len(running))

    @app.job
    def sync_job():
        record_start()
        finish.wait()
        running.pop()

    @app.job
    async def async_job():
        record_start()
        await async_wait_until(finish.is_set)
        running.pop()

    app.enqueue_many(job.bind() for _ in range(100) for job in (sync_job, async_job))

    with run_worker(app, concurrency=4):
        wait_until(lambda: len(running) == 4)
        finish.set()
        wait_until(lambda: app.jobs.counts()["succeeded"] == 200)

    assert max(running_counts) == 4


def test_context_variables_do_not_leak_between_jobs(app):
    tenant = contextvars.ContextVar("tenant", default=None)

    def set_tenant():
        """Return whether the variable was unset."""
        return tenant.set("secret").old_value is contextvars.Token.MISSING

    async def async_set_tenant():
        return set_tenant()

    jobs = [app.job(set_tenant), app.job(async_set_tenant)]
    handles = app.enqueue_many(job.bind() for job in jobs for _ in range(20))

    with run_worker(app, concurrency=1):
        assert all(handle.result(60) for handle in handles)


def test_unknown_job_waits_for_worker_that_declares_it(url):
    old_app = Stoker(url)
    new_app = Stoker(url)
    old_job = old_app.job(lambda: 1, name="old_job")
    new_job = new_app.job(lambda: 2, name="new_job")
    handle = new_job.using(priority=9).enqueue()
    initial_record = new_app.jobs.get(handle.id)

    with run_worker(old_app):
        assert old_job.enqueue().result(60) == 1
        backlogs = Admin(old_app.context).list_backlogs()

    assert [(backlog.name, backlog.served) for backlog in backlogs] == [("new_job", False)]
    assert new_app.jobs.get(handle.id) == initial_record

    with run_worker(new_app):
        assert handle.result(60) == 2


def test_jobs_prefetched_behind_slow_jobs_move_to_idle_worker(url):
    busy_app = Stoker(url)
    idle_app = Stoker(url)
    started_ids = []
    finish = threading.Event()

    async def process_item(is_slow: bool):
        if is_slow:
            started_ids.append(current().id)
            await async_wait_until(finish.is_set)

    job = busy_app.job(process_item)
    idle_app.job(process_item)
    busy_app.enqueue_many([job.bind(is_slow=False)] * 3000 + [job.bind(is_slow=True)] * 20)

    with run_worker(busy_app, concurrency=2):
        wait_until(lambda: len(started_ids) == 2)
        with run_worker(idle_app, concurrency=18):
            wait_until(lambda: len(started_ids) == 20)
            finish.set()

    assert {record.attempt for record in busy_app.jobs.list(limit=20)} == {1}


def test_large_arguments_and_results_round_trip_behind_many_small_jobs(app):
    @app.job
    async def echo(text: str) -> str:
        return text

    large_text = "x" * 1_000_000
    handles = app.enqueue_many([echo.bind("")] * 3000 + [echo.bind(large_text)] * 40 + [echo.bind("last")])

    with run_worker(app, concurrency=300):
        results = [handle.result(60) for handle in handles[-41:]]

    assert results == [large_text] * 40 + ["last"]
