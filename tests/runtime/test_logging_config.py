"""Stoker's log records after the application has reconfigured logging with `dictConfig`."""

from pathlib import Path

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_job_records_are_logged_in_order_after_dict_config(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "dict_config_in_job.py")
    shop.log_and_fail.enqueue()

    log = sqlite_project.run_cli("run", "shop", "--burst").stderr

    messages = ["worker started", '"log_and_fail" started', "message from the job", "failed permanently on attempt 1"]
    assert sorted(messages, key=log.index) == messages


def test_start_error_is_logged_with_its_service_name_after_dict_config(sqlite_project):
    sqlite_project.install_app(APPS_DIRECTORY / "dict_config_in_failing_service.py")

    result = sqlite_project.run_cli("run", "shop", check=False)

    assert result.returncode == 1
    assert 'API_KEY is not set (while starting service "release_client")' in result.stderr
