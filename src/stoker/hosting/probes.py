"""The readiness and liveness probes, `/readyz` and `/livez`."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from stoker.errors import ConfigurationError

PROBE_PATHS = frozenset({"/readyz", "/livez"})

_DEFAULT_HOST = "127.0.0.1"
_REQUEST_TIMEOUT_SECONDS = 5


class ProbeResponse(NamedTuple):
    status: int
    body: bytes


class Health(NamedTuple):
    """The state that the probes report. `error` fails both probes, and the other fields affect only `/readyz`."""

    is_started: bool
    is_stopping: bool
    error: str | None

    def build_response(self, path: str) -> ProbeResponse:
        if path == "/readyz":
            if self.is_stopping:
                return ProbeResponse(503, b"stopping\n")
            if not self.is_started:
                return ProbeResponse(503, b"starting\n")
        if self.error:
            return ProbeResponse(503, f"{self.error}\n".encode())
        return ProbeResponse(200, b"ok\n")


def serve_probes(address: str, get_health: Callable[[], Health]) -> str:
    """Serve the probes at `address` (`[HOST:]PORT`) from a thread until the process ends. Return the bound address."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class ProbeHandler(BaseHTTPRequestHandler):
        timeout = _REQUEST_TIMEOUT_SECONDS

        def do_GET(self) -> None:
            path, _, _ = self.path.partition("?")
            if path in PROBE_PATHS:
                response = get_health().build_response(path)
            else:
                response = ProbeResponse(404, b"try /readyz or /livez\n")
            self.send_response(response.status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(response.body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(response.body)

        do_HEAD = do_GET

        def log_message(self, format: str, *args: object) -> None:
            """Log nothing, because probes arrive every few seconds and would flood the log."""

    host, _, port = address.rpartition(":")
    host = host or _DEFAULT_HOST
    try:
        server = ThreadingHTTPServer((host, int(port)), ProbeHandler)
    except (OSError, ValueError, OverflowError) as error:
        raise ConfigurationError(f'cannot serve probes at "{address}": {error}. Pass an unused [HOST:]PORT.') from None
    # The server is never shut down, so it need not poll for a shutdown request.
    threading.Thread(
        target=server.serve_forever, kwargs={"poll_interval": None}, name="stoker-probes", daemon=True
    ).start()
    return f"{host}:{server.server_port}"
