"""The format 2 migration derives `history.reason_code` from the reason texts that format 1 stored."""

import json
from pathlib import Path

import pytest

from support.databases import execute_sql, is_sqlite, open_connection

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture
def job_ids(url):
    """Load the format 1 database, and return its job ids by label. The first use of `app` upgrades it."""
    backend = "sqlite" if is_sqlite(url) else "postgres"
    dump = (FIXTURES_DIRECTORY / f"{backend}.sql").read_text()
    with open_connection(url, autocommit=True) as connection:
        if is_sqlite(url):
            connection.executescript(dump)
        else:
            connection.execute(dump)
    return json.loads((FIXTURES_DIRECTORY / f"{backend}.json").read_text())["ids"]


def test_dependant_cancelled_under_format_1_is_restored_when_its_prerequisite_is_retried(job_ids, app):
    assert app.jobs.get(job_ids["cancelled_dependant"]).state == "cancelled"

    app.jobs.retry(job_ids["failed"])

    dependant = app.jobs.get(job_ids["cancelled_dependant"])
    assert (dependant.state, dependant.finished_at) == ("ready", None)


@pytest.mark.parametrize(
    ("reason_sql", "expected_code"), [("NULL", None), ("'it expired before it could start'", "expired")]
)
def test_dependant_cancelled_for_another_reason_is_not_restored(job_ids, app, url, reason_sql, expected_code):
    dependant_id = job_ids["cancelled_dependant"]
    execute_sql(url, f"UPDATE stoker.history SET reason = {reason_sql} WHERE id = {dependant_id}")

    app.jobs.retry(job_ids["failed"])

    assert app.jobs.get(dependant_id).state == "cancelled"
    assert execute_sql(url, f"SELECT reason_code FROM stoker.history WHERE id = {dependant_id}") == [(expected_code,)]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_upgrade_succeeds_when_the_application_has_an_invalid_view(job_ids, app, url):
    execute_sql(url, "CREATE VIEW order_totals AS SELECT total FROM dropped_table")

    assert app.jobs.get(job_ids["failed"]).state == "failed"
