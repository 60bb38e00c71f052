"""`stoker run`: log formats and signals."""

import json
import signal

import pytest

from support.waiting import wait_until


def test_json_log_entries_carry_job_id(sqlite_project, sqlite_shop):
    handle = sqlite_shop.ship.enqueue(-1)

    log = sqlite_project.run_cli("run", "shop:app", "--burst", "--log-format", "json").stderr

    entries = [json.loads(line) for line in log.splitlines()]
    job_entries = [entry for entry in entries if entry.get("job_id") == handle.id]
    # The entry with no event comes from the job's own logger.
    assert [entry.get("event") for entry in job_entries] == ["job_started", None, "job_failed"]
    assert "ValueError" in job_entries[-1]["traceback"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_signal_drains_worker(project, shop, signal_number):
    running_job = shop.wait_for_finish_flag.enqueue()
    worker = project.start_worker()
    project.wait_for_events("started")

    worker.send_signal(signal_number)
    wait_until(lambda: "stopping" in project.run_cli("status").stdout)
    job_enqueued_during_drain = shop.ship.enqueue(1)
    project.set_flag("finish")

    assert worker.wait_for_exit() == 0
    assert shop.app.jobs.get(running_job.id).state == "succeeded"
    assert shop.app.jobs.get(job_enqueued_during_drain.id).state == "ready"
    assert "No worker" in project.run_cli("status").stdout
