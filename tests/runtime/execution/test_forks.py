"""Jobs that fork their process."""

import signal
from pathlib import Path

APPS_DIRECTORY = Path(__file__).parent / "apps"
EXIT_CODES_BY_ACTION = {
    "return": 0,
    "exit": 0,
    "exit with code": 7,
    "exit with text": 1,
    "raise": 1,
    "terminate": -signal.SIGTERM,
    "interrupt": -signal.SIGINT,
}


def test_forked_child_exits_as_under_plain_python(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "forking_jobs.py")
    handles_by_job = {job: {action: job.enqueue(action) for action in EXIT_CODES_BY_ACTION} for job in shop.jobs}

    worker = sqlite_project.start_worker("--concurrency", 1)

    for job, handles_by_action in handles_by_job.items():
        exit_codes = {action: handle.result(20) for action, handle in handles_by_action.items()}
        assert exit_codes == EXIT_CODES_BY_ACTION, job
    assert shop.await_in_child.enqueue().result(20) == 1
    run_count = len(shop.jobs) * len(EXIT_CODES_BY_ACTION)
    assert len(sqlite_project.read_events("started")) == run_count
    assert len(sqlite_project.read_events("teardown")) == run_count
    assert worker.log.count("ValueError: raised in the child") == len(shop.jobs)
    assert worker.log.count("\ntext from the child\n") == len(shop.jobs)


def test_forked_children_succeed_concurrently_with_asyncio_subprocesses(sqlite_project):
    shop = sqlite_project.install_app(APPS_DIRECTORY / "forks_and_asyncio_subprocesses.py")
    fork_handle = shop.fork_children.enqueue()
    subprocess_handle = shop.run_subprocesses.enqueue()

    sqlite_project.start_worker()

    assert fork_handle.result(60) == [0]
    assert subprocess_handle.result(60) is None
