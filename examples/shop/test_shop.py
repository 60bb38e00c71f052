"""Tests of the shop, with Stoker's `stoker_harness` fixture and its simulated clock."""

from datetime import UTC, datetime, timedelta

import pytest
from fastapi.testclient import TestClient

from shop import jobs, providers
from shop.main import asgi

ORDER = {"email": "ada@example.com", "sku": "teapot"}  # Six teapots are in stock.


@pytest.fixture
def sent_mail(stoker_harness):
    """The text of each message that the jobs have sent."""
    messages = []

    def send_mail(recipient, text):
        messages.append(text)

    stoker_harness.override(providers.get_mailer, lambda: send_mail)
    return messages


@pytest.fixture
def client(stoker_harness):
    async def open_test_database():
        async for engine in providers.connect(stoker_harness.url.replace("sqlite:", "sqlite+aiosqlite:")):
            yield engine

    stoker_harness.override(providers.database, open_test_database)
    with TestClient(asgi) as client:
        yield client


def test_receipt_is_enqueued_only_if_order_commits(stoker_harness, client):
    status_codes = [client.post("/orders", json=ORDER).status_code for _ in range(7)]

    assert status_codes == [201] * 6 + [409]
    receipts = stoker_harness.enqueued(jobs.send_receipt)
    assert [receipt.args for receipt in receipts] == [{"order_id": order_id} for order_id in range(1, 7)]


def test_receipt_states_price(stoker_harness, client, sent_mail):
    client.post("/orders", json=ORDER)

    stoker_harness.run()

    assert sent_mail[0] == "Thank you for order 1: 3,200 yen."


def test_schedules_run_over_one_day(stoker_harness, client, sent_mail):
    paid_order_id = client.post("/orders", json=ORDER).json()["id"]
    client.post(f"/orders/{paid_order_id}/payment")
    client.post("/orders", json=ORDER)

    stoker_harness.advance(hours=24)

    assert [text for text in sent_mail if "not been paid" in text] == ["Order 2 has not been paid yet."]
    assert sent_mail.count("Running low: teapot.") == 24
    assert sum(text.startswith("Sales: ") for text in sent_mail) == 1
    assert stoker_harness.enqueued(jobs.export)[0].runs[0].output == "exported the ledger\n"
    assert client.get("/status").json()["unpaid_orders"] == 1


@pytest.mark.stoker(now=datetime(2030, 1, 1, 16, 59, tzinfo=UTC))  # 01:59 in Tokyo.
def test_sales_report_is_disabled_after_three_failed_retries(stoker_harness, client):
    def raise_connection_error(recipient, text):
        raise ConnectionError("the mail server is down")

    stoker_harness.override(providers.get_mailer, lambda: raise_connection_error)

    stoker_harness.advance(minutes=20, raise_errors=False)

    (report,) = stoker_harness.enqueued(jobs.sales_report)
    failure_offsets = [error.finished_at - report.scheduled_for for error in report.errors]
    assert failure_offsets == [timedelta(minutes=minutes) for minutes in (0, 5, 10, 15)]
    assert stoker_harness.app.schedules.get("sales_report").state == "disabled"
    assert "schedule_disabled" in [alert.kind for alert in stoker_harness.alerts]


def test_preview_is_rendered_in_background(stoker_harness, client):
    response = client.post("/products/kettle/preview")
    stoker_harness.run()

    assert response.status_code == 202
    assert "kettle" in client.get("/status").json()["previews"]


def test_dashboard_is_forbidden_if_no_password_is_set(client):
    assert client.get("/jobs/").status_code == 403


def test_dashboard_requires_basic_authentication(client, monkeypatch):
    monkeypatch.setenv("SHOP_ADMIN_PASSWORD", "correct horse")

    assert "Basic" in client.get("/jobs/").headers["www-authenticate"]
    assert "sales_report" in client.get("/jobs/schedules", auth=("admin", "correct horse")).text
