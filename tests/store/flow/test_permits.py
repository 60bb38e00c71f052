"""Limits and rates: when a job acquires a permit, and when it releases one."""

import threading
from contextlib import closing
from pathlib import Path

import pytest

from stoker import Limit, Rate, Stoker, current
from stoker.jobs.outcome import RELEASED
from stoker.store.flow.resolver import request_availability_scan
from support.databases import open_connection
from support.embedded_worker import run_worker
from support.store_driver import RETRIED
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


class ConcurrencyCounter:
    """A context manager that counts the threads inside it."""

    def __init__(self):
        self._lock = threading.Lock()
        self.running_count = 0
        self.peak_count = 0

    def __enter__(self):
        with self._lock:
            self.running_count += 1
            self.peak_count = max(self.peak_count, self.running_count)

    def __exit__(self, *_):
        with self._lock:
            self.running_count -= 1


def test_named_limit_is_shared_between_jobs_for_each_per_value(app, driver):
    limit = Limit(1, per="tenant", name="api")
    pull = app.job(lambda tenant="a": None, name="pull", limit=limit)
    push = app.job(lambda tenant="a": None, name="push", limit=limit)
    handles = [pull.enqueue("a"), push.enqueue(), pull.enqueue("a"), push.enqueue("b")]
    assert driver.resolve_states(*handles) == ["ready", "blocked", "blocked", "ready"]

    # A released job keeps its permit.
    first_run, _ = driver.resolve_and_claim()
    driver.finish_job(first_run, RELEASED)
    (second_run,) = driver.resolve_and_claim()
    assert second_run.id == first_run.id

    # A job that waits for a retry does not.
    driver.finish_job(second_run, RETRIED)
    assert driver.resolve_states(*handles) == ["scheduled", "ready", "blocked", "running"]


def test_rate_window_begins_when_job_starts(app, driver):
    job = app.job(lambda: None, name="call", rate=Rate(2, 10), limit=Limit(3))
    app.enqueue_many([job.bind()] * 5)
    driver.run_resolver(advance_seconds=100)

    first_run, second_run = driver.resolve_and_claim()
    driver.finish_job(first_run)
    driver.finish_job(second_run)

    driver.run_resolver(advance_seconds=9.9)
    assert driver.resolve_and_claim() == []
    driver.run_resolver(advance_seconds=0.1)
    assert len(driver.resolve_and_claim()) == 2


def test_job_cancelled_before_start_does_not_count_against_rate(app, driver):
    job = app.job(lambda: None, name="call", rate=Rate(1, 3600))
    first, second, third = app.enqueue_many([job.bind()] * 3)
    driver.run_resolver()

    app.jobs.cancel(first.id)

    assert driver.resolve_states(second, third) == ["ready", "blocked"]


def test_changed_rate_applies_to_blocked_job(app, driver):
    job = app.job(lambda: None, name="call", rate=Rate(1, 3600))
    _, second = app.enqueue_many([job.bind()] * 2)
    driver.finish_job(*driver.resolve_and_claim())
    driver.run_resolver(advance_seconds=2)
    assert driver.resolve_states(second) == ["blocked"]

    driver.capacities = {rule.get_id(app.name): Rate(1, 1).capacity for rule in job.definition.semaphore_rules}
    request_availability_scan(driver.store, driver.capacities)

    assert driver.resolve_states(second) == ["ready"]


@pytest.mark.parametrize(
    ("limit", "rate"),
    [(Limit(2), Rate(1, 60, per="tenant")), (Limit(1, per="tenant"), Rate(2, 60))],
    ids=["rate_per_tenant", "limit_per_tenant"],
)
def test_tenant_does_not_block_other_tenant_of_job_with_limit_and_rate(app, driver, limit, rate):
    job = app.job(lambda tenant: None, name="call", limit=limit, rate=rate)

    handles = app.enqueue_many(job.bind(tenant) for tenant in "aaaab")

    assert driver.resolve_states(*handles) == ["ready", "blocked", "blocked", "blocked", "ready"]


@pytest.mark.parametrize(
    ("old_limit", "new_limit", "expected_count"),
    [(Limit(1, per="tenant"), Limit(2), 2), (Limit(10), Limit(1, per="tenant"), 5)],
    ids=["per_removed", "per_added"],
)
def test_changed_per_applies_to_enqueued_jobs(url, old_limit, new_limit, expected_count):
    counter = ConcurrencyCounter()
    finish_allowed = threading.Event()

    def sync_tenant(tenant: int):
        with counter:
            finish_allowed.wait()

    with closing(Stoker(url)) as old_app:
        old_job = old_app.job(sync_tenant, limit=old_limit)
        old_app.enqueue_many(old_job.bind(index % 5) for index in range(20))
    new_app = Stoker(url)
    new_app.job(sync_tenant, limit=new_limit)

    with closing(new_app), run_worker(new_app, concurrency=50):
        try:
            wait_until(lambda: counter.running_count >= expected_count)
            wait_until(lambda: new_app.jobs.counts()["blocked"] == 20 - expected_count)
        finally:
            finish_allowed.set()
        wait_until(lambda: new_app.jobs.counts()["succeeded"] == 20)

    assert counter.peak_count == expected_count


@pytest.mark.parametrize("permit_kind", ["limit", "key", "schedule"])
def test_run_keeps_permit_after_complete_in_until_its_function_returns(app, url, permit_kind):
    return_allowed = threading.Event()
    started_ids = []

    @app.cron("@yearly", limit=Limit(1) if permit_kind == "limit" else None)
    def pay():
        started_ids.append(current().id)
        with open_connection(url) as connection:
            current().complete_in(connection)
            connection.commit()
        return_allowed.wait()

    def enqueue_payment():
        if permit_kind == "schedule":
            return app.schedules.trigger("pay")
        return pay.using(key="k" if permit_kind == "key" else None).enqueue().id

    probe = app.job(lambda: None, name="probe")
    with run_worker(app):
        try:
            first_id = enqueue_payment()
            wait_until(lambda: app.jobs.get(first_id).state == "succeeded")
            second_id = enqueue_payment()
            probe.using(after=first_id).enqueue().result(60)  # The resolver has processed the success.

            assert started_ids == [first_id]
            assert app.jobs.get(second_id).state == "blocked"
        finally:
            return_allowed.set()
        wait_until(lambda: app.jobs.get(second_id).state == "succeeded")


def test_permit_is_released_if_worker_crashes_after_complete_in(project):
    shop = project.install_app(APPS_DIRECTORY / "crash_after_complete_in.py")
    handles = [shop.pay.enqueue(should_crash=True), shop.pay.enqueue(should_crash=False)]

    project.start_worker()

    for handle in handles:
        record = wait_until_finished(shop.app, handle)
        assert record.state == "succeeded"
        assert record.lost == 0


@pytest.mark.parametrize("options", [{"limit": Limit(1)}, {"rate": Rate(1, 0.1)}], ids=["limit", "rate"])
def test_job_in_unserved_queue_holds_no_permit(app, options):
    job = app.job(lambda: "ran", name="work", **options)
    unserved_handles = app.enqueue_many([job.using(queue="unserved").bind()] * 3)
    served = job.enqueue()

    with run_worker(app, queues=["default"]):
        assert served.result(60) == "ran"

    with run_worker(app):
        assert [handle.result(60) for handle in unserved_handles] == ["ran"] * 3


def test_ready_job_releases_permit_when_its_queue_is_paused(app, driver):
    job = app.job(lambda: None, name="work", limit=Limit(1))
    handles = [job.using(queue=queue).enqueue() for queue in ("paused", "paused", "served")]
    assert driver.resolve_states(*handles) == ["ready", "blocked", "blocked"]

    app.queues.pause("paused")
    assert driver.resolve_states(*handles) == ["blocked", "blocked", "ready"]
    assert "paused" in app.jobs.get(handles[0].id).reason

    driver.finish_job(*driver.resolve_and_claim())
    app.queues.resume("paused")
    assert driver.resolve_states(*handles) == ["ready", "blocked", "succeeded"]


def test_ready_job_releases_permit_when_last_worker_of_its_queue_stops(app, url):
    finish_allowed = threading.Event()
    job = app.job(lambda: "ran", name="work", limit=Limit(1))
    other_app = Stoker(url, name="default")
    other_app.job(lambda: "ran", name="work", limit=Limit(1))
    blocker = other_app.job(lambda: finish_allowed.wait(), name="blocker").using(queue="temporary").enqueue()

    with closing(other_app), run_worker(app, queues=["default"]):
        with run_worker(other_app, queues=["temporary"], concurrency=1, grace=1):
            wait_until(lambda: app.jobs.get(blocker.id).state == "running")
            permit_holder = job.using(queue="temporary").enqueue()
            wait_until(lambda: app.jobs.get(permit_holder.id).state == "ready")
            blocked = job.enqueue()
        finish_allowed.set()

        assert blocked.result(60) == "ran"
