"""Leases behind a connection pooler whose server connections are all held by jobs."""

from pathlib import Path

import pytest

from stoker import Liveness
from support.waiting import wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"
JOB_COUNT = 4


@pytest.fixture
def shop(postgres_project):
    liveness = Liveness(renew_every=0.2, lease=2, longest_lease=2)
    return postgres_project.install_app(APPS_DIRECTORY / "long_transaction.py", liveness=liveness)


def start_pooled_worker(project, pgbouncer, **environment):
    pooled_url = pgbouncer.get_url(project.url.rpartition("/")[2])
    project.start_worker("--concurrency", JOB_COUNT, TEST_URL=pooled_url, **environment).wait_until_started()


def test_lease_is_renewed_through_direct_url_while_jobs_exhaust_pool(postgres_project, pgbouncer, shop):
    start_pooled_worker(postgres_project, pgbouncer, STOKER_DIRECT_URL=postgres_project.url)

    handles = shop.app.enqueue_many([shop.hold_transaction.bind()] * JOB_COUNT)

    for handle in handles:
        assert wait_until_finished(shop.app, handle).state == "succeeded"
    assert len(postgres_project.read_events("started")) == JOB_COUNT


def test_jobs_that_exhaust_pool_succeed_after_repeated_fencing_raises_alert(postgres_project, pgbouncer, shop):
    start_pooled_worker(postgres_project, pgbouncer)

    handles = shop.app.enqueue_many([shop.hold_transaction.bind()] * JOB_COUNT)

    for handle in handles:
        job = wait_until_finished(shop.app, handle)
        assert job.state == "succeeded"
        assert job.attempt == 1
    alert = postgres_project.wait_for_events("alert")[0]
    assert alert.kind == "worker_fenced"
    assert "direct_url" in alert.message
