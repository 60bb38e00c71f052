"""The scope of a job, periodic run or channel item, which opens and closes its providers."""

import asyncio
import contextlib
import threading
from typing import Annotated

import pytest
import sqlalchemy
from sqlalchemy.orm import Session

from stoker import Depends, current
from support.databases import execute_sql
from support.embedded_worker import run_worker
from support.waiting import async_wait_until, wait_until_finished


@pytest.fixture(params=[False, True], ids=["def", "async def"])
def is_async(request):
    return request.param


def declare_job(app, provider, body=lambda value: value, *, is_async, **options):
    """Declare a job that passes the value of `provider` to `body`."""

    def run_sync(value=Depends(provider)):
        return body(value)

    async def run_async(value=Depends(provider)):
        return body(value)

    return app.job(run_async if is_async else run_sync, **options)


def test_providers_of_every_kind_open_in_order_then_close_in_reverse(app, is_async):
    events = []

    def provide_from_function():
        events.append("call function")
        return 1

    async def provide_from_coroutine(value=Depends(provide_from_function)):
        return value + 1

    def provide_from_generator(value: Annotated[int, Depends(provide_from_coroutine)]):
        events.append("open generator")
        yield value + 1
        events.append("close generator")

    async def provide_from_async_generator(
        value=Depends(provide_from_generator), cached_value=Depends(provide_from_function)
    ):
        opening_task = asyncio.current_task()
        yield value + cached_value
        assert asyncio.current_task() is opening_task
        events.append("close async generator")

    @contextlib.contextmanager
    def provide_from_context_manager(value=Depends(provide_from_async_generator)):
        yield value + 1

    class ClassProvider:
        def __init__(
            self,
            value=Depends(provide_from_context_manager),
            uncached_value=Depends(provide_from_function, use_cache=False),
        ):
            self.total = value + uncached_value

    job = declare_job(app, ClassProvider, lambda instance: instance.total, is_async=is_async, retries=0)

    with run_worker(app):
        result = job.enqueue().result(60)

    assert result == 6
    assert events == ["call function", "open generator", "call function", "close async generator", "close generator"]


def test_injected_parameter_is_not_stored_as_argument(app, is_async):
    job = declare_job(app, lambda: 1, is_async=is_async)

    with run_worker(app):
        handle = job.enqueue()
        handle.result(60)

    assert app.jobs.get(handle.id).args == {}


def test_each_concurrent_job_runs_sync_provider_in_its_own_thread(app):
    job_count = 5
    barrier = threading.Barrier(job_count)

    def provide_identity():
        thread_id = threading.get_ident()
        yield thread_id, current().id
        assert threading.get_ident() == thread_id

    def is_own_identity(identity):
        barrier.wait()
        return identity == (threading.get_ident(), current().id)

    job = declare_job(app, provide_identity, is_own_identity, is_async=False, retries=0)

    with run_worker(app):
        handles = app.enqueue_many([job.bind()] * job_count)
        results = [handle.result(60) for handle in handles]

    assert results == [True] * job_count


def test_failed_job_rolls_back_even_if_inner_provider_suppresses_error(app, url, is_async):
    execute_sql(url, "CREATE TABLE orders (id integer)")
    engine = sqlalchemy.create_engine(url)

    def open_session():
        with Session(engine) as session, session.begin():
            yield session

    async def suppress_errors(session=Depends(open_session)):
        with contextlib.suppress(Exception):
            yield session

    def insert_order(session):
        session.execute(sqlalchemy.text(f"INSERT INTO orders VALUES ({current().id})"))
        assert current().id == 2  # Fails the first job.

    job = declare_job(app, suppress_errors, insert_order, is_async=is_async, retries=0)

    with run_worker(app):
        states = [wait_until_finished(app, job.enqueue()).state for _ in range(2)]
    engine.dispose()

    assert states == ["failed", "succeeded"]
    assert execute_sql(url, "SELECT id FROM orders") == [(2,)]


def test_teardown_error_propagates_through_outer_provider_to_job(app, is_async):
    caught_errors = []

    def catch_connection_error():
        try:
            yield
        except ConnectionError as error:
            caught_errors.append(error)

    async def open_session(_=Depends(catch_connection_error)):
        yield
        raise ConnectionError("commit failed")

    job = declare_job(app, open_session, is_async=is_async, retries=0)

    with run_worker(app):
        record = wait_until_finished(app, job.enqueue())

    assert str(record.errors[0]) == "ConnectionError: commit failed"
    assert len(caught_errors) == 1


async def test_each_periodic_run_or_channel_item_has_its_own_scope(app):
    used_sessions = []
    closed_sessions = []

    async def open_session():
        session = object()
        yield session
        closed_sessions.append(session)

    def use_session(session=Depends(open_session)):
        used_sessions.append(session)

    app.periodic(0.01)(use_session)
    channel = app.channel("previews")

    async with app.running():
        await channel.put(use_session)
        await channel.put(use_session)
        await async_wait_until(lambda: len(used_sessions) > 5)

    assert len(set(used_sessions)) == len(used_sessions)
    assert set(closed_sessions) == set(used_sessions)
