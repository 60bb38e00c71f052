"""`JobGroup`, which declares jobs before an app includes them."""

from contextlib import closing
from pathlib import Path

import pytest

from stoker import ConfigurationError, JobGroup, Stoker
from support.embedded_worker import run_worker

APPS_DIRECTORY = Path(__file__).parent / "apps"


@pytest.fixture
def tokyo_app(sqlite_url):
    with closing(Stoker(sqlite_url, timezone="Asia/Tokyo")) as app:
        yield app


@pytest.fixture
def group():
    return JobGroup("billing", queue="payments", retries=0)


@pytest.fixture
def close_day(group):
    @group.cron("0 2 * * *", priority=5)
    def close_day() -> str:
        return "closed"

    return close_day


def test_enqueue_fails_before_group_is_included(close_day):
    with pytest.raises(ConfigurationError, match=r"app\.include"):
        close_day.enqueue()


def test_job_inherits_options_from_group_and_time_zone_from_app(tokyo_app, group, close_day):
    tokyo_app.include(group, group)  # Including a group twice is allowed.

    with run_worker(tokyo_app):
        result = close_day.enqueue().result(60)

    assert result == "closed"
    record = tokyo_app.jobs.list(name="billing.close_day")[0]
    assert record.queue == "payments"
    assert record.priority == 5
    assert tokyo_app.schedules.get("billing.close_day").tz == "Asia/Tokyo"


def test_job_declared_after_include_runs(tokyo_app, group):
    tokyo_app.include(group)

    late_job = group.job(lambda: "late", name="late")

    with run_worker(tokyo_app):
        assert late_job.enqueue().result(60) == "late"


def test_include_rejects_duplicate_job_name(tokyo_app, group):
    tokyo_app.include(group)
    group.job(lambda: None, name="duplicate")
    other_group = JobGroup()
    other_group.job(lambda: None, name="duplicate")

    with pytest.raises(ConfigurationError, match='"duplicate" is taken'):
        tokyo_app.include(other_group)


def test_child_process_finds_app_that_includes_group(sqlite_project):
    sqlite_project.copy_module(APPS_DIRECTORY / "process_job_group.py", "process_job_group")
    sqlite_project.copy_module(APPS_DIRECTORY / "script_including_group.py", "main")

    process = sqlite_project.start_process("python", "main.py")

    assert process.wait_for_exit() == 0
