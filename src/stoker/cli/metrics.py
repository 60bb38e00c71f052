"""`stoker run --metrics`: each worker writes its metrics to files, and a sidecar process serves their sums."""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from stoker.cli.servers import create_listener, format_listener_url
from stoker.core.context import AppContext
from stoker.errors import require_extra
from stoker.runtime.supervisor.sidecar import SidecarTask


@contextmanager
def prepare_metrics_server(address: str) -> Iterator[SidecarTask]:
    """Yield the task that serves the metrics. Processes that start within the block share one metrics directory."""
    require_extra("metrics", "--metrics", "prometheus_client")
    with create_listener(address, "metrics") as listener:  # Bind now, so that a port in use is reported at startup.
        print(f"Metrics are at {format_listener_url(listener)}metrics", file=sys.stderr, flush=True)
        host, port = listener.getsockname()[:2]
    directory = tempfile.mkdtemp(prefix="stoker-metrics-")
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
    try:
        yield partial(_serve_metrics, host, port)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def initialize_worker_metrics(context: AppContext, worker_index: int) -> None:
    from prometheus_client import values

    from stoker.integrations import prometheus

    worker_pid = os.getpid()

    def get_file_identifier() -> str | int:
        # A replacement worker reuses the files of its predecessor. Files named by process id would accumulate.
        pid = os.getpid()
        return f"worker{worker_index}" if pid == worker_pid else pid

    values.ValueClass = values.MultiProcessValue(get_file_identifier)  # type: ignore[no-untyped-call]
    prometheus.register_run_metrics(context, registry=None)


def _serve_metrics(host: str, port: int, context: AppContext) -> None:
    from prometheus_client import CollectorRegistry, multiprocess, start_http_server

    from stoker.integrations import prometheus

    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    registry.register(prometheus.DatabaseCollector(context))
    start_http_server(port, host, registry)
    threading.Event().wait()  # The server runs on a daemon thread.
