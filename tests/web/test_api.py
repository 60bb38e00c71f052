"""The HTTP API. Where a test serves the dashboard from `app`, the server does not have the code of `shop_app`."""

from contextlib import closing
from datetime import date

import pytest

from stoker import Limit, Stoker
from support.embedded_worker import run_worker
from support.waiting import wait_until
from support.web import open_dashboard

NEW_JOB = {"job": "render", "args": {"day": "2027-03-01"}}

# The method, the path under /api/, the JSON body, the expected status code and a substring of the expected error.
INVALID_REQUESTS = [
    ("POST", "jobs", NEW_JOB | {"args": {"day": "soon"}}, 400, '"day"'),
    ("POST", "jobs", NEW_JOB | {"dealy": 1}, 400, "dealy"),
    ("POST", "jobs", NEW_JOB | {"at": "2027-01-01T00:00:00"}, 400, "time zone"),
    ("POST", "jobs", NEW_JOB | {"priority": 2**40}, 400, "priority"),
    ("POST", "jobs", NEW_JOB | {"job": "rendr"}, 404, "render"),
    ("POST", "jobs", [], 400, "object"),
    ("POST", "jobs/bulk/delete", {}, 400, "every job"),
    ("POST", "jobs/bulk/burn", {}, 400, "burn"),
    ("GET", "jobs?state=done", None, 400, "done"),
    ("GET", "jobs?limit=0", None, 400, "limit"),
    ("GET", "jobs?search=%00", None, 400, "printable"),
    ("GET", f"jobs/{10**30}", None, 404, "no job"),
    ("GET", "schedules/none", None, 404, "no schedule"),
    ("PUT", "schedules/x", NEW_JOB | {"when": "61 * * * *"}, 400, "minute"),
    ("PUT", "schedules/yearly", NEW_JOB | {"when": "* * * * *"}, 409, "declared in code"),
    ("GET", "nothing", None, 404, "Not Found"),
]


@pytest.fixture
def shop_app(url):
    with closing(Stoker(url, name="shop")) as app:

        @app.job(queue="reports", limit=Limit(1))
        def render(day: date, copies: int = 1) -> str:
            """Make the report."""
            return f"{day:%d %b} x{copies}"

        app.schedule(render.bind(date(2027, 1, 1)), "0 0 1 1 *", name="yearly")
        yield app


@pytest.fixture
def catalog_client(shop_app, app):
    """A client for a server that knows `render` only from the catalog, which a worker has stored."""
    shop_app.run(burst=True)
    return open_dashboard(app)


def fetch_job_detail(client, job_id):
    return client.get(f"/api/jobs/{job_id}").json()


def test_server_without_code_enqueues_job_once_worker_declares_it(shop_app, app):
    client = open_dashboard(app)
    assert client.post("/api/jobs", json=NEW_JOB).status_code == 404

    with run_worker(shop_app):
        job_id = client.post("/api/jobs", json=NEW_JOB).json()["id"]
        wait_until(lambda: fetch_job_detail(client, job_id)["job"]["finished_at"])

    job = fetch_job_detail(client, job_id)["job"]
    assert job["result"] == "01 Mar x1"
    assert job["queue"] == "reports"


def test_catalog_describes_declared_job(catalog_client):
    (entry,) = catalog_client.get("/api/catalog").json()

    assert entry["description"] == "Make the report."
    assert entry["parameters"] == {"day": True, "copies": False}


def test_duplicate_key_returns_existing_scheduled_job(catalog_client):
    body = NEW_JOB | {"key": "march", "delay": "1h"}
    job_id = catalog_client.post("/api/jobs", json=body).json()["id"]

    response = catalog_client.post("/api/jobs", json=body)

    assert response.json() == {"id": job_id, "duplicate": True}
    assert fetch_job_detail(catalog_client, job_id)["why_waiting"].startswith("it is due in")


def test_argument_missing_from_catalog_signature_is_rejected(catalog_client):
    response = catalog_client.post("/api/jobs", json=NEW_JOB | {"args": {"month": 1}})

    assert "unexpected argument 'month'" in response.json()["error"]


def test_invalid_request_returns_error_that_names_cause(shop_app):
    client = open_dashboard(shop_app)

    for method, path, body, expected_status, expected_message in INVALID_REQUESTS:
        response = client.request(method, f"/api/{path}", json=body)

        assert response.status_code == expected_status, response.text
        assert expected_message in response.json()["error"]
    assert not shop_app.jobs.list()


def test_deeply_nested_json_body_is_rejected(shop_app):
    body = b'{"job":"render","args":{"day":' + b"[" * 10**5

    response = open_dashboard(shop_app).post("/api/jobs", content=body)

    assert response.status_code == 400
    assert not shop_app.jobs.list()


def test_each_change_in_schedule_lifecycle_is_audited(shop_app, app):
    client = open_dashboard(app, user=lambda request: "ops")
    path = "/api/schedules/tenant/7"

    with run_worker(shop_app):
        added_schedule = client.put(path, json=NEW_JOB | {"when": "every 0.2s"}).json()
        assert added_schedule["app"] == "shop"
        wait_until(lambda: client.get(path).json()["recent"])

    edited_schedule = client.patch(path, json={"when": "0 9 * * MON", "tz": "Asia/Tokyo"}).json()
    assert edited_schedule["expression"] == "0 9 * * MON"
    assert edited_schedule["tz"] == "Asia/Tokyo"

    assert client.post(f"{path}/pause", json={"reason": "unpaid"}).status_code == 204
    assert shop_app.schedules.get("tenant/7").reason == "unpaid"

    client.post(f"{path}/resume")
    triggered_job_id = client.post(f"{path}/trigger").json()["id"]
    assert shop_app.jobs.get(triggered_job_id).schedule == "tenant/7"

    next_page = client.get("/api/schedules?after=tenant/7&after_app=shop").json()
    assert [schedule["name"] for schedule in next_page] == ["yearly"]

    assert client.delete(path).status_code == 204

    audit_entries = list(reversed(client.get("/api/audit").json()))
    assert [entry["action"] for entry in audit_entries] == ["add", "edit", "pause", "resume", "trigger", "remove"]
    assert {entry["actor"] for entry in audit_entries} == {"ops (web)"}
