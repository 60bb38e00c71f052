"""Workers and producers whose database server restarts or stops responding."""

import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from stoker import DatabaseUnavailable, Stoker
from support.backend_marks import postgres_and_mysql
from support.databases import execute_sql, is_postgres
from support.mysql import get_database_name
from support.ports import find_free_port
from support.project import SHORT_LEASES
from support.proxy import Proxy
from support.waiting import wait_until, wait_until_finished
from support.web import fetch_status

APPS_DIRECTORY = Path(__file__).parent / "apps"
OUTAGE_SECONDS = 5  # Longer than a lease of `SHORT_LEASES`.
LISTENERS_SQL = "SELECT pid FROM pg_stat_activity WHERE query = 'LISTEN stoker' AND datname = current_database()"


@pytest.fixture(params=["dedicated_postgres", "own_mysql_server"], ids=["postgres", "mysql"])
def dedicated_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def dedicated_project(dedicated_server, create_project):
    return create_project(dedicated_server.create_database())


@pytest.fixture
def proxy(request, url):
    """A proxy in front of the server of `url`. `proxy.url` reaches the same database through it."""
    server = request.getfixturevalue("postgres" if is_postgres(url) else "mysql_server")
    if urlsplit(url).hostname not in ("127.0.0.1", "localhost"):
        pytest.skip("the proxy forwards only to loopback, and STOKER_TEST_MYSQL_URL names another host")
    with closing(Proxy(lambda: server.port)) as proxy:
        proxy.url = server.get_url(urlsplit(url).path.removeprefix("/"), proxy.port)
        yield proxy


def test_workers_resume_after_database_restart_without_losing_outcomes(dedicated_server, dedicated_project):
    project = dedicated_project
    job_count = 12
    shop = project.install_app(APPS_DIRECTORY / "job_with_padding.py", liveness=SHORT_LEASES)
    workers = []
    for machine in "ab":
        port = find_free_port()
        workers.append(project.start_worker("--probes", port, machine=machine).wait_until_started())
    handles = shop.app.enqueue_many([shop.wait_for_named_flag.bind("finish")] * job_count)
    project.wait_for_events("started", count=job_count)

    dedicated_server.kill()
    project.set_flag("finish")
    project.wait_for_events("finished", count=job_count)

    with pytest.raises(DatabaseUnavailable, match="cannot connect"):
        shop.wait_for_named_flag.enqueue()
    time.sleep(OUTAGE_SECONDS)
    assert fetch_status(port, "/livez") == 200

    dedicated_server.start()

    for handle in handles:
        job = wait_until_finished(shop.app, handle)
        assert job.state == "succeeded"
        assert job.lost == 0
    assert len(project.read_events("started")) == job_count
    if is_postgres(project.url):
        wait_until(lambda: len(execute_sql(project.url, LISTENERS_SQL)) == 2)
    assert [worker.log.count("worker started") for worker in workers] == [1, 1]


def test_unrecorded_outcome_survives_kill_of_worker_with_unstoppable_thread(dedicated_server, dedicated_project):
    project = dedicated_project
    shop = project.install_app(APPS_DIRECTORY / "job_with_padding.py", liveness=SHORT_LEASES)
    short_handle = shop.wait_for_named_flag.enqueue("finish_short_job")
    long_handle = shop.wait_for_named_flag.enqueue("finish_long_job")
    worker = project.start_worker()
    project.wait_for_events("started", count=2)

    dedicated_server.kill()
    project.set_flag("finish_short_job")
    wait_until(lambda: "starting another" in worker.log)
    dedicated_server.start()
    project.set_flag("finish_long_job")

    for handle in (short_handle, long_handle):
        job = wait_until_finished(shop.app, handle)
        assert job.attempt == 1
        assert job.lost == 0
    started_job_ids = sorted(event.job_id for event in project.read_events("started"))
    assert started_job_ids == [short_handle.id, long_handle.id, long_handle.id]
    assert worker.log.count("starting another") == 1


@postgres_and_mysql
def test_checkpoint_waits_until_database_is_reachable(project, proxy):
    shop = project.install_app(APPS_DIRECTORY / "delayed_checkpoint.py")
    handle = shop.save_checkpoint.enqueue()
    worker = project.start_worker(TEST_URL=proxy.url)
    project.wait_for_events("started")

    proxy.drop_connections()
    project.set_flag("disconnected")
    wait_until(lambda: "waiting for the database" in worker.log)
    proxy.resume_forwarding()

    assert wait_until_finished(shop.app, handle).state == "succeeded"


@postgres_and_mysql
def test_blackholed_connections_block_neither_jobs_nor_shutdown(project, proxy):
    shop = project.install_app(APPS_DIRECTORY / "job_with_padding.py")
    running_handle = shop.wait_for_named_flag.enqueue("finish")
    worker = project.start_worker("--grace", 3, TEST_URL=proxy.url)
    project.wait_for_events("started")

    proxy.blackhole_connections()
    shop.wait_for_named_flag.enqueue().result(60)
    project.set_flag("finish")

    assert wait_until_finished(shop.app, running_handle).lost == 0
    assert len(project.read_events("started")) == 2

    shop.wait_for_named_flag.enqueue("never")
    project.wait_for_events("started", count=3)
    proxy.blackhole_connections(include_new=True)

    assert worker.stop() == 0


def test_enqueue_reconnects_after_mysql_kills_connection(mysql_server, migrated_mysql_url):
    with closing(Stoker(migrated_mysql_url)) as app:
        job = app.job(lambda: None, name="work")
        first_handle = job.enqueue()

        mysql_server.kill_connections(migrated_mysql_url)
        second_handle = job.enqueue()

        assert second_handle.id > first_handle.id


def test_worker_resumes_when_read_only_mysql_becomes_writable(own_mysql_server, create_project):
    url = own_mysql_server.create_database()
    # `read_only` does not apply to root.
    own_mysql_server.execute("CREATE USER shop@'127.0.0.1'")
    own_mysql_server.execute(f"GRANT ALL ON {get_database_name(url)}.* TO shop@'127.0.0.1'")
    project = create_project(url.replace("root@", "shop@"))
    shop = project.install_app(APPS_DIRECTORY / "job_with_padding.py", liveness=SHORT_LEASES)
    worker = project.start_worker().wait_until_started()

    own_mysql_server.execute("SET GLOBAL read_only = ON")

    with pytest.raises(DatabaseUnavailable, match="read-only"):
        shop.wait_for_named_flag.enqueue()
    wait_until(lambda: "read-only" in worker.log)

    own_mysql_server.execute("SET GLOBAL read_only = OFF")

    shop.wait_for_named_flag.enqueue().result(60)
    assert worker.log.count("worker started") == 1
