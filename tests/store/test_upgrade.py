"""Upgrading databases that release 0.1.0 wrote."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import stoker
from stoker import SchemaError, Stoker
from stoker.admin.admin import Admin
from support.backend_marks import postgres_only, sqlite_only
from support.databases import execute_sql, open_connection
from support.upgrade_deployment import execute_script
from support.waiting import wait_until

PACKAGE_DIRECTORY = Path(stoker.__file__).parent

# Each job's state after the upgrade, and part of the reason that is shown for it.
EXPECTED_STATES = {
    "succeeded": ("succeeded", None),
    "failed": ("failed", None),
    "cancelled_dependant": ("cancelled", '"charge" failed'),
    "cancelled": ("cancelled", None),
    "key_window": ("succeeded", None),
    "first_rate_start": ("succeeded", None),
    "second_rate_start": ("succeeded", None),
    "short_rate_start": ("succeeded", None),
    "completed_unreported": ("succeeded", None),
    "running_with_key": ("running", None),
    "running_with_limit": ("running", None),
    "blocked_on_key": ("blocked", "its key"),
    "blocked_on_limit": ("blocked", "its limit"),
    "blocked_on_rate": ("blocked", "its rate"),
    "blocked_on_short_rate": ("blocked", "its rate"),
    "blocked_on_prerequisite": ("blocked", "its prerequisites"),
    "blocked_on_completed_run": ("blocked", "its schedule"),
    "shop_blocked_on_schedule": ("blocked", "its schedule"),
    "billing_blocked_on_schedule": ("blocked", "its schedule"),
    "scheduled": ("scheduled", None),
    "awaiting_retry": ("ready", None),
    "paused_with_key": ("ready", None),
    "paused_schedule_run": ("ready", None),
    "ready": ("ready", None),
    "expired": ("ready", None),
    "billing_ready": ("ready", None),
    "shop_report": ("ready", None),
    "billing_report": ("ready", None),
}
# The result of each job that a worker finishes after the upgrade.
BILLING_RESULTS = {"billing_ready": None, "billing_report": "invoices", "billing_blocked_on_schedule": "invoices"}
SHOP_RESULTS = {
    "failed": 29,
    "cancelled_dependant": [29],
    "running_with_key": 3,
    "running_with_limit": None,
    "blocked_on_key": 0,
    "blocked_on_limit": None,
    "blocked_on_short_rate": None,
    "blocked_on_prerequisite": [5, 3],
    "blocked_on_completed_run": None,
    "shop_blocked_on_schedule": "sales",
    "awaiting_retry": 2,
    "paused_with_key": 7,
    "paused_schedule_run": 1,
    "ready": 42,
    "shop_report": "sales",
}


@pytest.fixture
def role_url(postgres, url):
    """The URL of a role with no privileges."""
    role = f"role_of_{url.rpartition('/')[2]}"
    postgres.execute(f"CREATE ROLE {role} LOGIN")
    return url.replace("postgres@", f"{role}@")


def get_batch_counts(app):
    """Return each batch's job count by state, omitting zeros."""
    return {batch.name: +Counter(batch.counts) for batch in app.batches.list()}


def assert_jobs_preserved(deployment):
    shop = deployment.shop
    job_ids = deployment.job_ids
    assert job_ids.keys() == EXPECTED_STATES.keys()
    for label, (expected_state, expected_reason) in EXPECTED_STATES.items():
        record = deployment.get_job(label)
        assert record.state == expected_state, label
        assert record.app is None, label
        if expected_reason is None:
            assert record.reason is None, label
        else:
            assert expected_reason in record.reason, label
    assert +Counter(shop.jobs.counts()) == Counter(state for state, _ in EXPECTED_STATES.values())

    succeeded = deployment.get_job("succeeded")
    assert succeeded.name == "add"
    assert succeeded.args == {"left": 2, "right": 3}
    assert succeeded.result == 5
    assert deployment.get_job("ready").priority == 5
    assert deployment.get_job("paused_with_key").key == "product:7"
    awaiting_retry = deployment.get_job("awaiting_retry")
    assert [str(error) for error in awaiting_retry.errors] == ["ConnectionError: connection refused"]

    failed = deployment.get_job("failed")
    assert failed.args == {"card_number": "[redacted]", "amount": 20}
    assert [str(error) for error in failed.errors] == ["ValueError: card [redacted] was declined"]
    assert "in charge" in failed.errors[0].traceback
    assert shop.jobs.get(failed.id, reveal=True).args["card_number"] == "4111-1111"
    assert [(group.name, group.jobs) for group in shop.jobs.failures()] == [("charge", 1)]

    prerequisites = Admin(shop.context).get_job_detail(job_ids["blocked_on_prerequisite"]).prerequisites
    assert {record.id for record in prerequisites} == {job_ids["succeeded"], job_ids["running_with_key"]}
    assert [queue.name for queue in shop.queues.list() if queue.paused] == ["exports"]
    assert get_batch_counts(shop) == {
        "import": {"succeeded": 1, "failed": 1, "cancelled": 2, "ready": 1},
        "newsletter": {"succeeded": 2, "blocked": 1},
    }


def assert_operator_state_preserved(deployment):
    shop = deployment.shop
    admin = Admin(shop.context)
    assert {(schedule.app, schedule.name, schedule.state) for schedule in admin.get_schedules().list()} == {
        ("shop", "export", "paused"),
        ("shop", "report", "active"),
        ("shop", "settle", "active"),
        ("billing", "report", "active"),
    }

    export = shop.schedules.get("export")
    assert export.reason == "supplier is down"
    assert export.overridden == ["when", "paused"]
    assert export.expression == "every 0.5s"
    assert [skip.reason for skip in shop.schedules.skips("export")] == ["overlap"]

    (alert,) = [alert for alert in admin.list_alerts() if alert.kind == "job_failed"]
    assert alert.app == "shop"
    assert alert.subject == "charge"
    assert alert.message.endswith("ValueError: card [redacted] was declined")

    assert [(entry.actor, entry.action, entry.subject) for entry in reversed(admin.list_audit_entries())][:5] == [
        ("operator", "pause", "queue exports"),
        ("operator", "cancel", f"job {deployment.job_ids['cancelled']}"),
        ("operator", "trigger", "schedule export"),
        ("operator", "edit", "schedule export"),
        ("operator", "pause", "schedule export"),
    ]


def assert_keys_deduplicate(deployment):
    module = deployment.module
    handles = {
        "paused_with_key": module.export_product.using(key="product:7").enqueue(0),
        "blocked_on_key": module.reindex.using(key="catalog").enqueue(),
        "key_window": module.send_receipt.using(key="order:9", key_window=60).enqueue(),
    }
    for label, handle in handles.items():
        assert handle.duplicate, label
        assert handle.id == deployment.job_ids[label], label


def assert_workers_finish_jobs(deployment):
    shop = deployment.shop
    job_ids = deployment.job_ids
    assert_keys_deduplicate(deployment)
    # These jobs are stored with an app, and share a limit and a rate with jobs that have no app yet.
    job_ids["new_with_limit"] = deployment.module.sync_stock.enqueue().id
    job_ids["new_with_rate"] = deployment.module.send_newsletter.enqueue().id

    billing_worker = deployment.start_worker("billing")
    deployment.wait_for_success(BILLING_RESULTS)
    shop_report = deployment.get_job("shop_report")
    assert shop_report.state == "ready"
    assert shop_report.app is None

    shop_worker = deployment.start_worker("shop")
    wait_until(lambda: deployment.list_run_events(job_ids["running_with_key"]))
    assert deployment.get_job("paused_with_key").app == "shop"
    assert_keys_deduplicate(deployment)
    assert deployment.get_job("paused_schedule_run").state == "ready"

    shop.jobs.retry(job_ids["failed"])
    shop.queues.resume("exports")
    deployment.wait_for_success(["failed", "cancelled_dependant", "paused_with_key"])

    # No run of `sync_stock` or `reindex` ends until the flag "finish" is set.
    limited_ids = [job_ids[label] for label in ("running_with_limit", "blocked_on_limit", "new_with_limit")]
    wait_until(lambda: any(deployment.list_run_events(job_id) for job_id in limited_ids))
    assert sorted(shop.jobs.get(job_id).state for job_id in limited_ids) == ["blocked", "blocked", "running"]
    assert deployment.get_job("blocked_on_key").state == "blocked"

    deployment.project.set_flag("finish")
    shop_results = SHOP_RESULTS | {"new_with_limit": None}
    deployment.wait_for_success(shop_results)
    billing_worker.terminate()
    shop_worker.terminate()
    assert billing_worker.wait_for_exit() == 0
    assert shop_worker.wait_for_exit() == 0

    assert_each_job_ran_once(deployment, {"shop": shop_results, "billing": BILLING_RESULTS})
    limited_events = [event.event for event in deployment.project.read_events() if event.id in limited_ids]
    assert limited_events == ["started", "ended"] * 3
    assert_final_states(deployment)


def assert_each_job_ran_once(deployment, results_by_app):
    expected_starts = []
    for app_name, expected_results in results_by_app.items():
        for label, expected_result in expected_results.items():
            record = deployment.get_job(label)
            assert record.app == app_name, label
            assert record.result == expected_result, label
            expected_starts.append((record.id, app_name))
    starts = [(event.id, event.app) for event in deployment.project.read_events("started")]
    assert sorted(starts) == sorted(expected_starts)


def assert_final_states(deployment):
    shop = deployment.shop
    job_ids = deployment.job_ids
    recovered = deployment.get_job("running_with_key")
    assert recovered.lost == 1
    assert recovered.attempt == 1
    assert {
        record.id: record.state for state in ("blocked", "scheduled") for record in shop.jobs.list(state=state)
    } == {
        job_ids["blocked_on_rate"]: "blocked",
        job_ids["new_with_rate"]: "blocked",
        job_ids["scheduled"]: "scheduled",
    }
    assert "expired" in deployment.get_job("expired").reason
    recent_ids = [run.job for run in shop.schedules.get("settle").recent]
    assert recent_ids == [job_ids["completed_unreported"], job_ids["blocked_on_completed_run"]]
    assert get_batch_counts(shop) == {
        "import": {"succeeded": 4, "cancelled": 1},
        "newsletter": {"succeeded": 2, "blocked": 1},
    }


def assert_upgraded(deployment):
    assert_jobs_preserved(deployment)
    assert_operator_state_preserved(deployment)
    assert_workers_finish_jobs(deployment)
    assert_operator_state_preserved(deployment)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_released_migration_is_unchanged(old_source_directory, backend):
    current_path = PACKAGE_DIRECTORY / f"store/backends/{backend}/migrations/001_initial.sql"
    released_path = old_source_directory / f"stoker/store/{backend}/migrations/001_initial.sql"

    assert current_path.read_text() == released_path.read_text()


def test_first_use_upgrades_database(deployment):
    deployment.load_fixture()

    assert_upgraded(deployment)


def test_printed_sql_upgrades_database(deployment, monkeypatch):
    deployment.load_fixture()
    monkeypatch.setenv("STOKER_MIGRATE", "0")
    deployment.import_apps(deployment.url)
    with pytest.raises(SchemaError, match="version 1 of Stoker's tables, and automatic migration is off"):
        deployment.shop.jobs.counts()

    execute_script(deployment.url, deployment.project.run_cli("migrate", "--sql", "--after", 1).stdout)

    assert_upgraded(deployment)


@sqlite_only
def test_first_transactional_enqueue_upgrades_database(deployment):
    deployment.load_fixture()

    with open_connection(deployment.url) as connection:
        connection.execute("CREATE TABLE orders (id)")
        for end_transaction, expected_version in ((connection.rollback, 1), (connection.commit, 2)):
            connection.execute("INSERT INTO orders VALUES (1)")
            handle = deployment.module.add.using(tx=connection).enqueue(1, 2)
            end_transaction()
            assert deployment.read_schema_version() == expected_version

    assert execute_sql(deployment.url, "SELECT id FROM orders") == [(1,)]
    assert handle.id > max(deployment.job_ids.values())
    assert deployment.shop.jobs.get(handle.id).args == {"left": 1, "right": 2}
    assert deployment.shop.jobs.delete_many(name="add", state="ready", search='"left":1,') == 1
    assert_upgraded(deployment)


@postgres_only
def test_role_with_documented_grants_needs_no_new_grants_after_upgrade(deployment, role_url):
    deployment.load_fixture()
    role = urlsplit(role_url).username
    execute_script(
        deployment.url,
        f"""GRANT USAGE ON SCHEMA stoker TO {role};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA stoker TO {role};
        GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA stoker TO {role};""",
    )
    deployment.import_apps(role_url)
    with pytest.raises(SchemaError, match="Run `stoker migrate` as a role that may"):
        deployment.shop.jobs.counts()

    migration = deployment.project.run_cli("migrate")

    assert "is now at version 2" in migration.stdout
    assert_upgraded(deployment)


@postgres_only
def test_owner_keeps_access_after_superuser_upgrades_its_tables(deployment, role_url):
    superuser_url = deployment.url
    url_parts = urlsplit(role_url)
    execute_sql(superuser_url, f"GRANT CREATE ON DATABASE {url_parts.path[1:]} TO {url_parts.username}")
    deployment.url = role_url
    deployment.load_fixture()

    with closing(Stoker(superuser_url)) as superuser_app:
        superuser_app.jobs.counts()

    deployment.import_apps(role_url)
    assert_jobs_preserved(deployment)
    assert_keys_deduplicate(deployment)


def test_successor_enqueued_before_adoption_waits_for_job_with_same_key(deployment):
    deployment.load_fixture()
    deployment.shop.jobs.cancel(deployment.job_ids["blocked_on_key"])
    first_id = deployment.job_ids["running_with_key"]
    successor = deployment.module.reindex.using(key="catalog").enqueue()
    assert not successor.duplicate

    deployment.start_worker("billing")  # This worker resolves the successor's key, but adopts neither job.
    deployment.wait_for_success(BILLING_RESULTS)
    deployment.start_worker("shop")
    wait_until(lambda: deployment.list_run_events(first_id))
    assert deployment.list_run_events(successor.id) == []

    deployment.project.set_flag("finish")
    assert successor.result(timeout=60) == 0
    event_job_ids = [event.id for event in deployment.project.read_events() if event.id in (first_id, successor.id)]
    assert event_job_ids == [first_id, first_id, successor.id, successor.id]


def test_start_not_processed_by_old_resolver_counts_against_rate(deployment):
    deployment.load_fixture()
    job_id = deployment.job_ids["second_rate_start"]
    # Restore the latest permit to its state between the end of its run and the resolver's next round.
    execute_sql(
        deployment.url,
        f"""UPDATE stoker.tickets SET job = {job_id}, spent_until = NULL
        WHERE spent_until = (SELECT max(spent_until) FROM stoker.tickets)""",
    )
    execute_sql(
        deployment.url,
        f"""INSERT INTO stoker.inbox (due_at, job, started_at)
        SELECT finished_at, id, started_at FROM stoker.history WHERE id = {job_id}""",
    )
    deployment.project.set_flag("finish")

    worker = deployment.start_worker("shop")
    deployment.wait_for_success(["blocked_on_short_rate", "blocked_on_prerequisite"])

    assert worker.stop() == 0
    assert deployment.get_job("blocked_on_rate").state == "blocked"
