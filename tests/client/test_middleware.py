"""`@app.middleware`, which wraps each run of a job."""

import pytest

from stoker import ConfigurationError, Depends, Stoker, current
from support.embedded_worker import run_worker
from support.waiting import wait_until_finished


def test_middleware_wraps_run_outside_its_providers(app):
    events = []

    @app.middleware
    def outer_middleware():
        events.append(f"outer started with {current().args}")
        try:
            yield
        except ValueError as error:
            events.append(f"outer caught {error}")

    @app.middleware
    async def inner_middleware():
        events.append("inner started")
        yield

    def provide_dependency():
        events.append("provider called")

    @app.job(retries=0)
    def fail(number, dependency=Depends(provide_dependency)):
        raise ValueError("job error")

    with run_worker(app):
        record = wait_until_finished(app, fail.enqueue(1))

    assert record.state == "failed"
    assert events == ["outer started with {'number': 1}", "inner started", "provider called", "outer caught job error"]


def test_middleware_without_yield_is_rejected(sqlite_url):
    def plain_function(): ...

    with pytest.raises(ConfigurationError, match="needs a `yield`"):
        Stoker(sqlite_url).middleware(plain_function)
