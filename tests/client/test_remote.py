"""Enqueueing from an app that lacks the job's code, with `find_job` or `remote`."""

from contextlib import closing
from datetime import date

import pytest

from stoker import ArgumentError, NotFound, Stoker
from support.embedded_worker import run_worker


@pytest.fixture
def worker_app(app):
    @app.job(queue="reports")
    def render(day: date) -> date:
        return day

    return app


@pytest.fixture
def client_app(url):
    with closing(Stoker(url, name="client")) as app:
        yield app


def test_find_job_fails_before_any_worker_declares_job(worker_app, client_app):
    with pytest.raises(NotFound, match="no worker has declared"):
        client_app.find_job("render")


def test_remote_stub_enqueues_typed_arguments_before_worker_starts(worker_app, client_app):
    @client_app.remote(name="render", queue="reports")
    def render_stub(day: date) -> date: ...

    handle = render_stub.enqueue(date(2027, 3, 1))

    with run_worker(worker_app, queues=["reports"]):
        assert handle.result(60) == date(2027, 3, 1)
    assert not client_app.context.registry.definitions


async def test_find_job_uses_queue_and_parameters_that_worker_declared(worker_app, client_app):
    with run_worker(worker_app, queues=["reports"]):
        job = await client_app.afind_job("render")
        result = job.enqueue(day="2027-03-02").result(60)

    assert result == "2027-03-02"
    with pytest.raises(ArgumentError, match="Parameters: day"):
        job.enqueue(month=3)
    assert not client_app.context.registry.definitions
