"""The liveness and readiness probes that a supervisor serves."""

import os
import signal
from pathlib import Path

from stoker import Liveness
from support.databases import execute_sql
from support.ports import find_free_port
from support.waiting import wait_until
from support.web import fetch_response, fetch_status

APPS_DIRECTORY = Path(__file__).parent / "apps"


def test_probes_follow_each_change_in_worker_health(project):
    shop = project.install_app(APPS_DIRECTORY / "probe_states.py", liveness=Liveness(wedged_after=2))
    port = find_free_port()

    # A service is still starting.
    worker = project.start_worker("--probes", port)
    wait_until(lambda: fetch_status(port, "/livez") == 200)
    assert fetch_response(port, "/readyz").text == "starting\n"
    project.set_flag("finish_startup")
    wait_until(lambda: fetch_status(port, "/readyz") == 200)

    # The dispatcher's query fails.
    execute_sql(project.url, "ALTER TABLE stoker.alerts RENAME COLUMN due_at TO gone")
    wait_until(lambda: "dispatcher is failing" in fetch_response(port, "/livez").text)
    assert fetch_status(port, "/readyz") == 503
    execute_sql(project.url, "ALTER TABLE stoker.alerts RENAME COLUMN gone TO due_at")
    wait_until(lambda: fetch_status(port, "/livez") == 200)

    # A job blocks the event loop.
    handle = shop.block_event_loop.enqueue()
    wait_until(lambda: "event loop" in fetch_response(port, "/livez").text)
    project.set_flag("unblock")
    handle.result(60)
    wait_until(lambda: fetch_status(port, "/readyz") == 200)

    os.killpg(worker.pid, signal.SIGINT)
    assert worker.wait_for_exit() == 0
