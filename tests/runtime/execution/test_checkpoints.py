"""`current().checkpoint` and `current().last_checkpoint`."""

import signal
from pathlib import Path

import pytest

from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"


def wait_until_blocked_at_page(project, page):
    wait_until(lambda: any(event.page == page for event in project.read_events("waiting")))


@pytest.mark.parametrize("run_in", [None, "process"])
def test_interrupted_job_resumes_from_checkpoint(project, run_in):
    shop = project.install_app(APPS_DIRECTORY / "checkpointed_export.py", parameters={"run_in": run_in})
    handle = shop.export_pages.enqueue()

    for batch_index, signal_number in enumerate([signal.SIGTERM, signal.SIGKILL]):
        project.set_flag(f"batch {batch_index}")
        worker = project.start_worker()
        wait_until_blocked_at_page(project, (batch_index + 1) * shop.PAGES_PER_BATCH)
        worker.stop(signal_number)
    project.set_flag("batch 2")
    project.start_worker()
    handle.result(60)

    assert [event.page for event in project.read_events("exported")] == [0, 1, 2, 3, 4, 5]
