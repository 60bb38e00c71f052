"""Several named apps on one database."""

import threading

import psycopg
import pytest

from stoker import ConfigurationError, Limit, NotFound, Stoker, current
from support.databases import execute_sql, is_postgres, open_connection
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished
from support.web import open_dashboard


@pytest.fixture
def create_app(url):
    """A factory of apps that share `url`. They are closed after the test."""
    apps = []

    def create_app(name=None, **options):
        app = Stoker(url, name=name, **options)
        apps.append(app)
        return app

    yield create_app
    for app in apps:
        app.close()


def declare_cleanup(app, **options):
    """Declare a job `cleanup` that returns the name of the app that runs it."""
    return app.job(lambda: app.name, name="cleanup", **options)


def publish_cleanup(app):
    """Declare `cleanup` and run a worker, which makes the job known to other apps."""
    declare_cleanup(app)
    app.run(burst=True)


def enqueue_cleanup_by_name(caller, url, **app_option):
    """Enqueue `cleanup` through every interface that takes a job's name. Return the apps that own the new jobs."""
    response = open_dashboard(caller).post("/api/jobs", json={"job": "cleanup", **app_option})
    job_ids = [
        response.json()["id"],
        caller.find_job("cleanup", **app_option).enqueue().id,
        caller.remote(name="cleanup", **app_option)(lambda: None).enqueue().id,
    ]
    if is_postgres(url):
        app_name = app_option.get("app", "")
        [(job_id,)] = execute_sql(url, f"SELECT stoker.enqueue('cleanup', app => nullif('{app_name}', ''))")
        job_ids.append(job_id)
    return {caller.jobs.get(job_id).app for job_id in job_ids}


def test_enqueued_and_triggered_jobs_run_only_in_their_app(create_app):
    billing = create_app("billing")
    crm = create_app("crm")
    billing_cleanup = billing.cron("@yearly", name="cleanup")(lambda: "billing")
    crm_cleanup = declare_cleanup(crm)
    job_ids = [billing_cleanup.enqueue().id, billing.schedules.trigger("cleanup")]

    with run_worker(crm):
        assert crm_cleanup.enqueue().result(60) == "crm"

    for job_id in job_ids:
        record = billing.jobs.get(job_id)
        assert record.state == "ready"
        assert record.app == "billing"

    billing.run(burst=True)

    assert [billing.jobs.get(job_id).result for job_id in job_ids] == ["billing", "billing"]


def test_apps_share_named_limits_but_not_keys_or_unnamed_limits(create_app):
    billing = create_app("billing")
    crm = create_app("crm")
    started_names = []
    finish = threading.Event()

    def wait_for_finish():
        started_names.append(current().name)
        wait_until(finish.is_set)

    for app in (billing, crm):
        keyed_handle = app.job(wait_for_finish, name="keyed").using(key="shared", key_window=60).enqueue()
        assert not keyed_handle.duplicate
        app.job(wait_for_finish, name="unnamed", limit=Limit(1)).enqueue()
        app.job(wait_for_finish, name="named", limit=Limit(1, name="supplier")).enqueue()

    with run_worker(billing), run_worker(crm):
        try:
            wait_until(lambda: len(started_names) >= 5)

            assert sorted(started_names) == ["keyed", "keyed", "named", "unnamed", "unnamed"]
            assert [record.name for record in billing.jobs.list(state="blocked")] == ["named"]
        finally:
            finish.set()
        wait_until(lambda: billing.jobs.counts()["succeeded"] == 6)


def run_failing_cleanup(app):
    app.job(lambda: 1 / 0, name="cleanup", retries=0).enqueue()
    app.run(burst=True)


def test_failure_groups_are_per_app(create_app):
    billing = create_app("billing")

    run_failing_cleanup(billing)
    run_failing_cleanup(create_app("crm"))

    assert [group.jobs for group in billing.jobs.failures()] == [1, 1]


def test_name_filter_defaults_to_app_that_declares_job(create_app):
    billing = create_app("billing")
    run_failing_cleanup(billing)
    run_failing_cleanup(create_app("crm"))

    deleted_count = billing.jobs.delete_many(name="cleanup")

    assert deleted_count == 1
    assert [record.app for record in billing.jobs.list()] == ["crm"]
    assert billing.jobs.delete_many(name="cleanup", app="crm") == 1


def test_enqueue_by_name_requires_app_only_if_name_is_ambiguous(create_app, url):
    caller = create_app("web")

    publish_cleanup(create_app("billing"))

    assert enqueue_cleanup_by_name(caller, url) == {"billing"}

    publish_cleanup(create_app("crm"))

    assert enqueue_cleanup_by_name(caller, url, app="crm") == {"crm"}
    with pytest.raises(ConfigurationError, match=r"several apps.*billing, crm"):
        caller.find_job("cleanup")
    with pytest.raises(ConfigurationError, match="several apps"):
        caller.remote(name="cleanup")(lambda: None).enqueue()
    with pytest.raises(NotFound, match="billing, crm"):
        caller.find_job("cleanup", app="shop")
    assert open_dashboard(caller).post("/api/jobs", json={"job": "cleanup"}).status_code == 400
    if is_postgres(url):
        with pytest.raises(psycopg.Error, match="several apps"):
            execute_sql(url, "SELECT stoker.enqueue('cleanup')")


def test_job_enqueued_before_any_worker_declared_it_is_adopted_with_its_key(create_app, url):
    billing = create_app("billing")
    cleanup = declare_cleanup(billing, limit=Limit(1))
    stub = create_app("web").remote(name="cleanup")(lambda: None)

    with open_connection(url) as connection:
        connection.execute("CREATE TABLE orders (id integer)")
        connection.execute("INSERT INTO orders VALUES (1)")  # On SQLite, this holds the write lock.
        handle = stub.using(key="nightly", tx=connection).enqueue()
        connection.commit()

    assert billing.jobs.get(handle.id).app is None
    assert cleanup.using(key="nightly").enqueue().id == handle.id

    billing.run(burst=True)

    assert handle.result(0) == "billing"
    assert billing.jobs.get(handle.id).app == "billing"


def test_schedule_runs_another_apps_job(create_app):
    billing = create_app("billing")
    planner = create_app("planner")
    declare_cleanup(billing)
    planner.job(lambda: None, name="unrelated")
    planner.schedule(planner.remote(name="cleanup")(lambda: None), "* * * * * *")

    with run_worker(billing), run_worker(planner):
        job_id = wait_until(lambda: planner.schedules.get("cleanup").last_job)

    assert planner.jobs.get(job_id).result == "billing"


def test_renamed_app_adopts_only_declared_jobs_of_its_aliases(create_app):
    unnamed_app = create_app()
    declared_handle = declare_cleanup(unnamed_app, limit=Limit(1)).using(key="nightly").enqueue()
    undeclared_handle = unnamed_app.job(lambda: None, name="other").enqueue()
    renamed_app = create_app("billing", aliases=["default"])
    declare_cleanup(renamed_app, limit=Limit(1))

    with run_worker(renamed_app):
        record = wait_until_finished(renamed_app, declared_handle)

    assert record.result == "billing"
    assert renamed_app.jobs.get(undeclared_handle.id).app == "default"


def test_renamed_app_keeps_key_windows_of_jobs_enqueued_before_and_after_rename(create_app):
    old_app = create_app("shop")
    old_job = declare_cleanup(old_app)
    with run_worker(old_app):
        wait_until_finished(old_app, old_job.using(key="before", key_window=3600).enqueue())
    renamed_app = create_app("billing", aliases=["shop"])
    new_job = declare_cleanup(renamed_app)

    with run_worker(renamed_app):
        wait_until_finished(renamed_app, new_job.enqueue())

        assert new_job.using(key="before").enqueue().duplicate

        record = wait_until_finished(renamed_app, old_job.using(key="after", key_window=3600).enqueue())

        assert record.result == "billing"
        assert new_job.using(key="after").enqueue().duplicate
