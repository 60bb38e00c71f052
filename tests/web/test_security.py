"""Access control for the dashboard and the API: authorization, tokens, origins, hosts and request limits."""

import httpx2
import pytest
from fastapi import FastAPI

from stoker import ConfigurationError
from stoker.web.api import OPERATIONS
from stoker.web.pages import PAGES
from support.waiting import DEFAULT_TIMEOUT_SECONDS
from support.web import create_asgi_client, open_dashboard, wait_for_dashboard_url

PAUSE_FORM = {"name": "default", "action": "pause"}
ADMIN_HEADERS = {"x-role": "admin"}
MEBIBYTE = 2**20


def is_admin(request):
    return request.headers.get("x-role") == "admin"


async def async_is_admin(request):
    return is_admin(request)


def has_paused_queue(app):
    return any(queue.paused for queue in app.queues.list())


@pytest.fixture(params=[is_admin, async_is_admin])
def mounted_client(request, sqlite_app):
    """A client for a FastAPI application that mounts the dashboard at /ops/jobs for administrators."""
    api = FastAPI()
    api.mount("/ops/jobs", sqlite_app.dashboard(authorize=request.param))
    return create_asgi_client(api)


@pytest.fixture
def read_only_client(sqlite_app):
    """A client that is read-only unless it sends `ADMIN_HEADERS`. The database has one ready job, with id 1."""
    sqlite_app.job(lambda: None, name="work").enqueue()
    return open_dashboard(sqlite_app, read_only=lambda request: not is_admin(request))


def test_dashboard_requires_authorize_argument(sqlite_app):
    with pytest.raises(TypeError):
        sqlite_app.dashboard()


def test_authorize_must_be_callable(sqlite_app):
    with pytest.raises(ConfigurationError, match="authorize must be a function"):
        sqlite_app.dashboard(authorize=True)


def test_authorize_must_return_boolean(sqlite_app):
    with pytest.raises(ConfigurationError, match="must return True or False"):
        create_asgi_client(sqlite_app.dashboard(authorize=lambda request: "no")).get("/")


def test_every_route_rejects_unauthorized_request(sqlite_app, mounted_client):
    routes = [("GET", f"/{path}") for path in (*PAGES, "static/style.css", "api/openapi.json")]
    for operation in OPERATIONS:
        routes.append((operation.method, "/api" + operation.path.format(id=1, name="default", action="retry")))

    for method, path in routes:
        assert mounted_client.request(method, f"/ops/jobs{path}").status_code == 403, (method, path)
    assert mounted_client.post("/ops/jobs/change-queue", data=PAUSE_FORM).status_code == 403
    assert not has_paused_queue(sqlite_app)


def test_authorized_form_redirects_within_mount_path(sqlite_app, mounted_client):
    form = PAUSE_FORM | {"back": "./queues"}

    response = mounted_client.post("/ops/jobs/change-queue", data=form, headers=ADMIN_HEADERS)

    assert has_paused_queue(sqlite_app)
    assert response.url.path == "/ops/jobs/queues"
    assert "is paused" in response.text


def test_page_has_content_security_policy(mounted_client):
    response = mounted_client.get("/ops/jobs/queues", headers=ADMIN_HEADERS)

    assert response.status_code == 200
    assert "default-src 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    "headers",
    [
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"origin": "http://other.test"},
        {"origin": "null"},
    ],
)
def test_cross_origin_request_is_rejected(sqlite_app, headers):
    client = open_dashboard(sqlite_app)
    form_headers = headers | {"sec-fetch-dest": "document"}

    assert client.post("/change-queue", data=PAUSE_FORM, headers=form_headers).status_code == 403
    assert client.post("/api/queues/default/pause", headers=headers).status_code == 403
    assert client.get("/api/jobs", headers=headers).status_code == 403
    assert not has_paused_queue(sqlite_app)


def test_cross_site_navigation_is_allowed(sqlite_app):
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}

    assert open_dashboard(sqlite_app).get("/", headers=headers).status_code == 200


def test_same_origin_post_is_allowed(sqlite_app):
    response = open_dashboard(sqlite_app).post("/api/queues/default/pause", headers={"origin": "http://localhost"})

    assert response.status_code == 204


def test_standalone_server_accepts_only_loopback_requests_with_token(sqlite_project):
    server = sqlite_project.start_process("stoker", "web", "--bind", 0, "--url", sqlite_project.url)
    base_url, _, token = wait_for_dashboard_url(server).partition("?token=")
    assert base_url.startswith("http://127.0.0.1:")

    with httpx2.Client(base_url=base_url, trust_env=False, timeout=DEFAULT_TIMEOUT_SECONDS) as client:
        for invalid_token in ("", "wrong", "é"):
            invalid_headers = {"authorization": f"Bearer {invalid_token}x".encode()}
            assert client.get("/", params={"token": invalid_token}).status_code == 401
            assert client.get("/api/jobs", headers=invalid_headers).status_code == 401

        bearer_headers = {"authorization": f"Bearer {token}"}
        assert client.get("/api/jobs", headers=bearer_headers).status_code == 200

        dns_rebinding_headers = bearer_headers | {"host": f"other.test:{client.base_url.port}"}
        assert client.get("/api/jobs", headers=dns_rebinding_headers).status_code == 421

        session_cookie = client.post("/sign-in", data={"token": f" {token}\n"}).headers["set-cookie"]
        assert "HttpOnly" in session_cookie
        assert token not in session_cookie
        assert client.get("/jobs").status_code == 200


def test_standalone_server_rejects_short_token(sqlite_project):
    completed = sqlite_project.run_cli("web", "--bind", 0, check=False, STOKER_TOKEN="secret")

    assert "16 characters" in completed.stderr


@pytest.mark.parametrize(("host", "expected_status"), [("jobs.test:8000", 200), ("other.test", 421)])
def test_only_configured_hosts_are_allowed(sqlite_app, host, expected_status):
    client = open_dashboard(sqlite_app, hosts=["Jobs.test"])

    assert client.get("/", headers={"host": host}).status_code == expected_status


def test_read_only_pages_have_no_post_form(read_only_client):
    for path in ("/", "/jobs?state=ready", "/job?id=1", "/queues"):
        assert 'method="post"' not in read_only_client.get(path).text, path


def test_read_only_callback_decides_whether_change_is_allowed(read_only_client):
    assert read_only_client.post("/api/jobs/1/cancel").status_code == 403
    assert read_only_client.post("/change-queue", data=PAUSE_FORM).status_code == 403
    assert read_only_client.post("/api/jobs/1/cancel", headers=ADMIN_HEADERS).status_code == 204


def test_oversized_body_is_rejected(sqlite_app):
    response = open_dashboard(sqlite_app).post("/api/jobs", content=b" " * 3 * MEBIBYTE)

    assert response.status_code == 413


def test_oversized_chunked_body_is_rejected(sqlite_app):
    response = open_dashboard(sqlite_app).post("/change-queue", content=iter([b"x" * MEBIBYTE] * 3))

    assert response.status_code == 413


def test_form_does_not_redirect_to_other_host(sqlite_app):
    form = PAUSE_FORM | {"back": "//other.test"}

    response = open_dashboard(sqlite_app).post("/change-queue", data=form, follow_redirects=False)

    assert response.headers["location"] == "./"
