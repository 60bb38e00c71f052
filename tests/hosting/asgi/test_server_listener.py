"""`app.wrap` closes the server's listener while jobs drain: reloads, repeated signals and missing signal handlers."""

import os
import signal
from pathlib import Path

import pytest

from support.ports import find_free_port
from support.processes import has_exited
from support.waiting import wait_until, wait_until_finished
from support.web import fetch_response, is_listening, start_asgi_server

APPS_DIRECTORY = Path(__file__).parent / "apps"
# uvicorn has a master process only with several workers.
COMMANDS_BY_SERVER = {
    "uvicorn": "uvicorn shop:asgi --port {port} --workers 2 --no-access-log --timeout-worker-healthcheck 60",
    "granian": "granian shop:asgi --port {port} --interface asgi --respawn-interval 1",
    "gunicorn": "gunicorn shop:asgi --bind 127.0.0.1:{port} -k uvicorn_worker.UvicornWorker --no-control-socket",
}
# The number of consecutive responses from other processes which shows that the old process accepts no connections.
REQUIRED_RESPONSE_COUNT = 300


@pytest.mark.parametrize("server", COMMANDS_BY_SERVER)
def test_reload_fails_no_request_while_old_process_finishes_its_job(sqlite_project, server):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "pid_server.py")
    worker_count = 2 if server == "uvicorn" else 1
    handles = [shop.await_finish_flag.enqueue() for _ in range(worker_count)]
    port = find_free_port()
    master = sqlite_project.start_process(*COMMANDS_BY_SERVER[server].format(port=port).split())
    sqlite_project.wait_for_events("job started", count=worker_count)
    wait_until(lambda: fetch_response(port, "/"))

    master.send_signal(signal.SIGHUP)
    old_pid = sqlite_project.wait_for_events("stopping")[0].pid
    dropped_count = 0
    consecutive_count = 0
    while consecutive_count < REQUIRED_RESPONSE_COUNT:
        response = fetch_response(port, "/")
        if response is None:
            dropped_count += 1
            assert dropped_count <= 1  # Even with no wrapper, a server drops a connection that is idle as it closes.
            continue
        assert response.status == 200
        consecutive_count = 0 if int(response.text) == old_pid else consecutive_count + 1

    assert not has_exited(old_pid)
    sqlite_project.set_flag("finish")
    jobs = [wait_until_finished(shop.app, handle) for handle in handles]
    assert {job.state for job in jobs} == {"succeeded"}
    assert {job.attempt for job in jobs} == {1}
    assert len(sqlite_project.read_events("job started")) == worker_count
    wait_until(lambda: has_exited(old_pid))


@pytest.mark.parametrize("server", ["uvicorn", "granian"])
def test_second_signal_cancels_drain_after_listener_has_closed(sqlite_project, server):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "pid_server.py")
    handle = shop.await_finish_flag.enqueue()
    process = start_asgi_server(sqlite_project, server, find_free_port())
    worker_pid = sqlite_project.wait_for_events("job started")[0].pid

    process.terminate()
    wait_until(lambda: not is_listening(worker_pid))

    def signal_and_check_released():
        os.kill(worker_pid, signal.SIGTERM)
        return shop.app.jobs.get(handle.id).state == "ready"

    # A signal that follows the first too closely is ignored as its duplicate, so it is repeated.
    wait_until(signal_and_check_released)

    assert shop.app.jobs.get(handle.id).attempt == 0


def test_job_finishes_under_server_without_signal_handlers(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "pid_server_without_signal_handlers.py")
    handle = shop.await_finish_flag.enqueue()
    port = find_free_port()
    process = sqlite_project.start_process("python", "shop.py", port)
    sqlite_project.wait_for_events("job started")
    wait_until(lambda: fetch_response(port, "/"))

    process.terminate()
    # The listener stays open, because forwarding the signal to its default handler would terminate the process.
    wait_until(lambda: fetch_response(port, "/").status == 503)
    sqlite_project.set_flag("finish")

    assert process.wait_for_exit() == -signal.SIGTERM
    assert shop.app.jobs.get(handle.id).state == "succeeded"
