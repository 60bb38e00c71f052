"""HTTP clients for ASGI servers on loopback, and for ASGI applications in the test process."""

import http.client
import re

import psutil
from starlette.testclient import TestClient

from support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until


def fetch_response(port, path):
    """Send a GET request, and return the response with its body as `text`, or None if the connection fails."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEFAULT_TIMEOUT_SECONDS)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        response.text = response.read().decode()
    except ConnectionError:
        return None
    finally:
        connection.close()
    return response


def fetch_status(port, path):
    """Send a GET request, and return the status code, or None if the connection fails."""
    response = fetch_response(port, path)
    return None if response is None else response.status


def is_listening(pid):
    return any(connection.status == psutil.CONN_LISTEN for connection in psutil.Process(pid).net_connections())


def start_asgi_server(project, server, port, **environment):
    """Serve `shop:asgi` with `server`, "uvicorn" or "granian". Return the process once it is ready or has exited."""
    options = ["--interface", "asgi"] if server == "granian" else ["--no-access-log"]
    process = project.start_process(server, "shop:asgi", "--host", "127.0.0.1", "--port", port, *options, **environment)
    wait_until(lambda: fetch_status(port, "/readyz") == 200 or process.poll() is not None)
    return process


def create_asgi_client(asgi, *, base_url="http://localhost", **options):
    """Return a client that calls the ASGI application directly, with no socket."""
    return TestClient(asgi, base_url=base_url, **options)


def open_dashboard(app, **options):
    """Return a client for `app`'s dashboard, which authorizes every request."""
    return create_asgi_client(app.dashboard(authorize=lambda request: True, **options))


def wait_for_dashboard_url(process):
    """Return the URL, with its token, that `process` logs when its dashboard starts."""
    return wait_until(lambda: re.search(r"The dashboard is at (http://[^\s,]+)", process.log))[1]
