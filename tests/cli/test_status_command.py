"""`stoker status`."""

from support.waiting import wait_until


def test_watch_refreshes_output_when_job_is_enqueued(sqlite_project, sqlite_shop):
    watcher = sqlite_project.start_process("stoker", "status", "--watch", "--url", sqlite_project.url)
    wait_until(lambda: "No worker" in watcher.log)

    sqlite_shop.ship.using(batch="spring").enqueue(1)

    wait_until(lambda: "with 1 job ready" in watcher.log)
