"""`app.wrap` under real ASGI servers: probes, graceful shutdown and fatal errors."""

import http.client
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.sync.client import connect

from support.databases import execute_sql
from support.ports import find_free_port
from support.proxy import Proxy
from support.waiting import wait_until
from support.web import fetch_response, fetch_status, is_listening, start_asgi_server

APPS_DIRECTORY = Path(__file__).parent / "apps"
EXPECTED_LIFECYCLE = [
    ("started", "database"),
    ("started", "lifespan"),
    ("stopped", "lifespan"),
    ("stopped", "database"),
]
CLEAN_EXIT_CODES = (0, -signal.SIGTERM)  # uvicorn raises the signal again after its shutdown.

pytestmark = pytest.mark.parametrize("server", ["uvicorn", "granian"])


@pytest.fixture
def port():
    return find_free_port()


def install_server_app(project, failure=None, **wrap_options):
    parameters = {"failure": failure, "wrap_options": wrap_options}
    return project.install_app(APPS_DIRECTORY / "fastapi_server.py", parameters=parameters)


def read_lifecycle(project):
    """Return `(event, component)` for each start and stop of the service and the lifespan, in order."""
    return [(event.event, event.component) for event in project.read_events() if event.event in ("started", "stopped")]


def test_sigterm_under_load_loses_no_request_or_job(project, server, port):
    request_count = 200
    shop = install_server_app(project, delay=0.5, grace=16)
    finishing_handles = shop.app.enqueue_many([shop.await_flag.bind("finish")] * 5)
    endless_handles = shop.app.enqueue_many([shop.await_flag.bind("never")] * 5)
    handles = finishing_handles + endless_handles
    process = start_asgi_server(project, server, port)
    with ThreadPoolExecutor(request_count) as executor:
        response_futures = [executor.submit(fetch_response, port, "/slow") for _ in range(request_count)]
        project.wait_for_events("request started", count=request_count)
        worker_pid = project.wait_for_events("job started", count=len(handles))[0].pid

        process.terminate()
        project.wait_for_events("deregistering")

        assert fetch_status(port, "/readyz") == 503
        assert fetch_status(port, "/livez") == 200
        assert fetch_response(port, "/").text == "hello"

        project.set_flag("deregistered")
        wait_until(lambda: not is_listening(worker_pid))
        project.set_flag("finish")

    responses = [future.result() for future in response_futures]
    assert {response.status for response in responses} == {200}
    assert {len(response.text) for response in responses} == {100_000}
    assert process.wait_for_exit() in CLEAN_EXIT_CODES
    jobs = [shop.app.jobs.get(handle.id) for handle in handles]
    assert [job.state for job in jobs] == ["succeeded"] * 5 + ["ready"] * 5
    assert [job.attempt for job in jobs] == [1] * 5 + [0] * 5
    assert len(project.read_events("session opened")) == request_count + len(handles)
    assert len(project.read_events("session closed")) == request_count + len(handles)
    assert read_lifecycle(project) == EXPECTED_LIFECYCLE
    assert "Traceback" not in process.log


def test_rolling_restart_fails_no_request(sqlite_project, server):
    client_count = 10
    shop = install_server_app(sqlite_project, delay=2, grace=25)
    sqlite_project.set_flag("deregistered")
    ports = [find_free_port(), find_free_port()]
    processes = [start_asgi_server(sqlite_project, server, port) for port in ports]
    ready_ports = list(ports)
    statuses = []
    finished = threading.Event()
    load_balancer = Proxy(lambda: random.choice(ready_ports))

    def poll_readiness():
        while not finished.wait(0.1):
            ready_ports[:] = [port for port in ports if fetch_status(port, "/readyz") == 200]

    def send_requests():
        # The connection is kept alive, as a real client's is.
        with closing(http.client.HTTPConnection("127.0.0.1", load_balancer.port, timeout=60)) as connection:
            while not finished.is_set():
                connection.request("GET", "/enqueue")
                response = connection.getresponse()
                response.read()
                statuses.append(response.status)

    def wait_for_more_responses():
        initial_count = len(statuses)
        wait_until(lambda: len(statuses) > initial_count + 20)

    with closing(load_balancer), ThreadPoolExecutor(client_count + 1) as executor:
        futures = [executor.submit(poll_readiness)]
        futures += [executor.submit(send_requests) for _ in range(client_count)]
        try:
            for process, port in zip(processes, ports, strict=True):
                wait_for_more_responses()
                process.stop()
                start_asgi_server(sqlite_project, server, port)
                wait_until(lambda: ready_ports == ports)
        finally:
            finished.set()

    assert [future.exception() for future in futures] == [None] * (client_count + 1)
    assert set(statuses) == {200}
    wait_until(lambda: shop.app.jobs.counts()["succeeded"] == len(statuses))


def test_open_connections_are_closed_at_shutdown_deadline(sqlite_project, server, port):
    install_server_app(sqlite_project, delay=0, grace=3)
    sqlite_project.set_flag("deregistered")
    process = start_asgi_server(sqlite_project, server, port)
    stream_connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    stream_connection.request("GET", "/stream")
    stream_response = stream_connection.getresponse()
    with connect(f"ws://127.0.0.1:{port}/socket") as websocket, ThreadPoolExecutor() as executor:
        status_future = executor.submit(fetch_status, port, "/slow")
        sqlite_project.wait_for_events("request started")

        process.terminate()

        with pytest.raises(ConnectionClosed) as error_info:
            websocket.recv(60)
    assert error_info.value.rcvd.code == CloseCode.SERVICE_RESTART
    assert status_future.result() == 503
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        stream_response.read()
    assert process.wait_for_exit() in CLEAN_EXIT_CODES
    assert read_lifecycle(sqlite_project) == EXPECTED_LIFECYCLE


def test_blocked_sync_route_does_not_prevent_exit(sqlite_project, server, port):
    install_server_app(sqlite_project, delay=0, grace=3)
    sqlite_project.set_flag("deregistered")
    process = start_asgi_server(sqlite_project, server, port)
    with ThreadPoolExecutor() as executor:
        status_future = executor.submit(fetch_status, port, "/blocking")
        sqlite_project.wait_for_events("request started")

        exit_code = process.stop()

        assert exit_code in CLEAN_EXIT_CODES
        assert status_future.result() == 503


def test_job_blocking_event_loop_is_released_without_counting_attempt(sqlite_project, server, port):
    shop = install_server_app(sqlite_project, delay=0, grace=3)
    process = start_asgi_server(sqlite_project, server, port)
    handle = shop.block_event_loop.enqueue()
    sqlite_project.wait_for_events("job started")

    exit_code = process.stop()

    assert exit_code == 0
    job = shop.app.jobs.get(handle.id)
    assert job.state == "ready"
    assert job.attempt == 0
    assert job.lost == 0


def test_error_in_application_lifespan_stops_server(sqlite_project, server, port):
    install_server_app(sqlite_project, failure="lifespan", delay=0)
    sqlite_project.set_flag("deregistered")
    process = start_asgi_server(sqlite_project, server, port)

    sqlite_project.set_flag("crash")

    assert process.wait_for_exit() > 0
    assert "consumer crashed" in process.log


def test_sigint_stops_web_only_server_without_delay_leaving_job_ready(sqlite_project, server, port):
    shop = install_server_app(sqlite_project, delay=500, grace=600, worker=False)
    sqlite_project.set_flag("deregistered")
    process = start_asgi_server(sqlite_project, server, port)
    job_id = int(fetch_response(port, "/enqueue").text)

    process.signal_process_tree(signal.SIGINT)
    process.wait_for_exit()

    assert read_lifecycle(sqlite_project) == EXPECTED_LIFECYCLE
    assert shop.app.jobs.get(job_id).state == "ready"


def test_failing_service_thread_fails_both_probes(sqlite_project, server, port):
    install_server_app(sqlite_project)
    start_asgi_server(sqlite_project, server, port)

    execute_sql(sqlite_project.url, "ALTER TABLE stoker.alerts RENAME COLUMN due_at TO gone")

    wait_until(lambda: fetch_status(port, "/livez") == fetch_status(port, "/readyz") == 503)


@pytest.mark.parametrize("failure", ["service", "critical_task"])
def test_fatal_component_error_stops_server(sqlite_project, server, port, failure):
    install_server_app(sqlite_project, failure=failure, delay=0)
    sqlite_project.set_flag("deregistered")

    process = start_asgi_server(sqlite_project, server, port)

    assert process.wait_for_exit() > 0
    assert "broker is unreachable" in process.log
    assert read_lifecycle(sqlite_project)[-1] == ("stopped", "database")
