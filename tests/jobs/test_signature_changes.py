"""Two versions of a job's signature on one database, as in a rolling deploy."""

import json
import threading
from pathlib import Path

import pytest

from stoker import Limit, Liveness, Rate, Stoker
from stoker.admin.admin import Admin
from support.embedded_worker import run_worker
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"

with_and_without_limit = pytest.mark.parametrize("options", [{}, {"limit": Limit(1)}], ids=["unlimited", "limited"])


@pytest.fixture
def create_version(url):
    """A factory that returns a new app `shop`, and its job `send` that runs `function`."""
    apps = []

    def create_version(function, *, signature_timeout=3600, **job_options):
        app = Stoker(url, name="shop", liveness=Liveness(signature_timeout=signature_timeout))
        apps.append(app)
        return app, app.job(function, name="send", retries=0, **job_options)

    yield create_version
    for app in apps:
        app.close()


def send_old(address: str) -> str:
    return "old"


def send_new(address: str, locale: str = "en") -> str:
    return locale


@with_and_without_limit
def test_mismatched_job_waits_for_compatible_worker_without_using_attempts(create_version, options):
    old_app, old_job = create_version(send_old, **options)
    new_app, new_job = create_version(send_new, **options)
    admin = Admin(old_app.context)
    handles = new_app.enqueue_many([new_job.bind("ada", locale="de")] * 5)

    def is_rejected(handle):
        wait_reason = admin.get_job_detail(handle.id).why_waiting or ""
        return "do not fit" in wait_reason

    with run_worker(old_app):
        assert old_job.enqueue("ada").result(60) == "old"
        wait_until(lambda: all(is_rejected(handle) for handle in handles))
        assert "fit no live worker" in admin.get_overview().attention[0].message

        with run_worker(new_app):
            records = [wait_until_finished(new_app, handle) for handle in handles]

    assert len(records) == 5
    for record in records:
        assert record.result == "de"
        assert record.attempt == 1
        assert record.lost == 0
        assert record.errors == []


@with_and_without_limit
def test_mismatched_job_fails_after_signature_timeout(create_version, options):
    old_app, _ = create_version(send_old, signature_timeout=0.5, **options)
    _, new_job = create_version(send_new, **options)
    handle = new_job.enqueue("ada", locale="de")

    with run_worker(old_app):
        record = wait_until_finished(old_app, handle)

    assert record.state == "failed"
    assert record.attempt == 1
    assert record.errors[0].type == "ArgumentError"
    assert "locale" in record.errors[0].message
    assert (record.finished_at - record.created_at).total_seconds() >= 0.5


def test_mismatched_job_does_not_fail_while_compatible_worker_is_busy(create_version):
    old_app, old_job = create_version(send_old, signature_timeout=0.1)
    new_app, new_job = create_version(send_new)
    finish = threading.Event()
    blocking_handle = new_app.job(lambda: wait_until(finish.is_set), name="block").enqueue()

    with run_worker(new_app, concurrency=1), run_worker(old_app):
        wait_until(lambda: new_app.jobs.get(blocking_handle.id).state == "running")
        handle = new_job.enqueue("ada", locale="de")
        old_job.using(delay=1).enqueue("ada").result(60)  # Waits for ten times `signature_timeout`.
        finish.set()

        assert handle.result(60) == "de"


def test_mismatched_job_does_not_consume_rate_limit(create_version):
    old_app, old_job = create_version(send_old, rate=Rate(1, 3600))
    _, new_job = create_version(send_new, rate=Rate(1, 3600))
    new_job.enqueue("ada", locale="de")
    handle = old_job.enqueue("ada")

    with run_worker(old_app):
        assert handle.result(60) == "old"


def test_job_failed_by_mismatch_succeeds_when_retried_with_fixed_code(url):
    handle = Stoker(url).job(lambda order: None, name="ship").enqueue(order=7)
    incompatible_app = Stoker(url, liveness=Liveness(signature_timeout=0.3))
    incompatible_app.job(lambda order_id: None, name="ship")

    with run_worker(incompatible_app):
        record = wait_until_finished(incompatible_app, handle)

    assert record.state == "failed"
    assert record.attempt == 1
    assert "unknown field `order`" in record.errors[0].message

    fixed_app = Stoker(url)
    fixed_app.job(lambda order: order, name="dispatch", aliases=["ship"])
    fixed_app.jobs.retry(handle.id)

    with run_worker(fixed_app):
        assert handle.result(60) == 7


@pytest.mark.parametrize("record_kind", ["dataclass", "pydantic"])
def test_job_rejected_by_old_validator_runs_on_new_version(sqlite_project, record_kind):
    # The signature hash covers the source code, so the two versions must be different files.
    old_path = APPS_DIRECTORY / f"validated_{record_kind}_old.py"
    new_path = APPS_DIRECTORY / f"validated_{record_kind}_new.py"
    sqlite_project.install_app(old_path, module_name="old", name="shop")
    new_module = sqlite_project.install_app(new_path, module_name="new", name="shop")
    handle = new_module.charge.enqueue(new_module.Price(currency="JPY"))

    sqlite_project.run_cli("run", "old:app", "--burst")

    assert new_module.app.jobs.get(handle.id).state == "ready"

    sqlite_project.run_cli("run", "new:app", "--burst")

    assert new_module.app.jobs.get(handle.id).result == "JPY"


def test_check_command_reports_incompatible_stored_jobs_and_schedules(project):
    deployed = project.install_app(APPS_DIRECTORY / "deployed_signatures.py")
    project.install_app(APPS_DIRECTORY / "candidate_signatures.py", module_name="candidate")
    calls = [deployed.send.bind("ada", "hunter2-hunter2")] * 3 + [deployed.retired.bind()]
    handles = deployed.app.enqueue_many(calls)
    deployed.app.schedules.add("digest", deployed.send.bind("ada", "b"), "@daily")

    deployed_check = project.run_cli("check", "shop:app", "--url", project.url)
    json_check = project.run_cli("check", "candidate:app", "--url", project.url, "--json", check=False)
    text_check = project.run_cli("check", "candidate:app", "--url", project.url, check=False)

    assert "is fine" in deployed_check.stdout
    assert json_check.returncode == 1
    assert "hunter2" not in json_check.stdout
    incompatibilities = json.loads(json_check.stdout)["incompatibilities"]
    assert [(item["job"], item["job_count"], item["first_job_id"], item["schedule"]) for item in incompatibilities] == [
        ("send", 3, handles[0].id, None),
        ("retired", 1, handles[3].id, None),
        ("send", 0, None, "digest"),
    ]
    assert '3 of "send"' in text_check.stdout
