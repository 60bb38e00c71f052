"""Jobs that exhaust the file descriptors of their process."""

from pathlib import Path

import pytest

from stoker import Liveness
from support.waiting import wait_until_finished

APP_PATH = Path(__file__).parent / "apps" / "descriptor_leak.py"


@pytest.mark.parametrize("run_in", [None, "process"])
def test_descriptor_leak_does_not_fail_later_jobs(sqlite_project, run_in):
    shop = sqlite_project.install_app(APP_PATH)
    leak_job = shop.leak_jobs[run_in]
    read_calls = [shop.read_jobs[run_in].bind()] * 5
    calls = [leak_job.bind(should_fail=True), *read_calls, leak_job.bind(should_fail=False), *read_calls]
    handles = shop.app.enqueue_many(calls)

    sqlite_project.start_worker("--concurrency", 1, TEST_DESCRIPTOR_LIMIT="256")
    jobs = [wait_until_finished(shop.app, handle) for handle in handles]

    assert [job.state for job in jobs] == ["failed"] + ["succeeded"] * 11
    assert [job.attempt for job in jobs] == [1] * 12


def test_unsupervised_worker_exits_with_error_after_descriptor_leak(sqlite_project):
    shop = sqlite_project.install_app(APP_PATH, liveness=Liveness(renew_every=0.3, lease=1))
    leak_handle = shop.leak_jobs[None].enqueue(should_fail=False)

    worker = sqlite_project.start_process("python", "shop.py", TEST_DESCRIPTOR_LIMIT="256")
    leak_handle.result(60)
    read_handle = shop.read_jobs[None].enqueue()

    assert worker.wait_for_exit() == 1
    assert "limit of open files" in worker.log
    assert shop.app.jobs.get(read_handle.id).attempt == 0
