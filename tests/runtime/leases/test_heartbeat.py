"""A live worker keeps its lease, whatever its jobs and its clock do."""

import threading
from contextlib import closing
from pathlib import Path

import pytest

from stoker import Liveness, Stoker
from stoker.core.events import EventBus
from stoker.runtime.leases.expiry_tracker import LeaseExpiryTracker
from stoker.runtime.leases.heartbeat import Heartbeat
from stoker.runtime.leases.shared_state import SharedWorkerState
from stoker.store.cluster.leases import WorkerInfo
from stoker.store.models import WorkerCapabilities
from support.databases import execute_sql, is_postgres, is_sqlite, open_connection
from support.lease_renewals import list_leases, wait_past_lease_duration
from support.ports import find_free_port
from support.project import SHORT_LEASES
from support.waiting import wait_until, wait_until_finished
from support.web import fetch_status

APPS_DIRECTORY = Path(__file__).parent / "apps"
BLOCKED_LEASE_WRITES_SQL = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'stoker.workers'::regclass"
STEP_DATABASE_CLOCK_SQL = (
    "CREATE OR REPLACE FUNCTION stoker.now() RETURNS float8 LANGUAGE sql STABLE "
    "RETURN date_part('epoch', statement_timestamp()) + 600"
)


def list_lease_durations(app):
    return [lease.duration_seconds for lease in list_leases(app)]


def create_heartbeat(app, worker_state):
    worker_info = WorkerInfo(
        capabilities=WorkerCapabilities(app="default", names=frozenset(["do_nothing"])),
        revision="revision",
        concurrency=10,
        host="host",
        pid=1,
        lock_name="none.lock",
    )
    return Heartbeat(
        EventBus(),
        store=app.context.store_provider.get_store(),
        worker_info=worker_info,
        worker_state=worker_state,
        liveness=Liveness(),
        is_supervised=False,
        expiry_tracker=LeaseExpiryTracker(),
    )


def test_lease_is_extended_while_long_job_runs(project):
    liveness = Liveness(renew_every=0.3, lease=3, longest_lease=5)
    shop = project.install_app(APPS_DIRECTORY / "waiting_job.py", liveness=liveness)
    handle = shop.wait_for_finish.enqueue()
    project.start_worker()
    project.wait_for_events("started")
    project.start_worker(machine="b").wait_until_started()

    wait_until(lambda: list_lease_durations(shop.app) == [5, 3])
    wait_past_lease_duration(shop.app)
    project.set_flag("finish")
    handle.result(60)

    assert len(project.read_events("started")) == 1
    wait_until(lambda: list_lease_durations(shop.app) == [3, 3])


@pytest.mark.parametrize("holds_gil", [False, True], ids=["sleep", "hold_gil"])
def test_job_that_blocks_event_loop_past_lease_duration_runs_once(project, holds_gil):
    shop = project.install_app(
        APPS_DIRECTORY / "event_loop_blocker.py", parameters={"holds_gil": holds_gil}, liveness=SHORT_LEASES
    )
    project.start_worker().wait_until_started()
    project.start_worker(machine="b").wait_until_started()

    job = wait_until_finished(shop.app, shop.block_event_loop.enqueue())

    assert job.state == "succeeded"
    assert job.lost == 0
    assert len(project.read_events("started")) == 1


def test_worker_stays_live_while_job_exhausts_database_connections(postgres_project, postgres):
    project = postgres_project
    shop = project.install_app(APPS_DIRECTORY / "connection_exhaustion.py", liveness=SHORT_LEASES)
    database_name = project.url.rpartition("/")[2]
    role = database_name
    postgres.execute(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT 12")
    postgres.execute(f"ALTER DATABASE {database_name} OWNER TO {role}")
    port = find_free_port()
    worker = project.start_worker("--probes", port, TEST_URL=project.url.replace("postgres@", f"{role}@"))
    worker.wait_until_started()

    handle = shop.exhaust_connections.enqueue()
    project.wait_for_events("exhausted")
    wait_past_lease_duration(shop.app)

    assert fetch_status(port, "/livez") == 200
    assert shop.get_supervisor_pid.enqueue().result(60) == worker.pid

    project.set_flag("finish")

    assert wait_until_finished(shop.app, handle).state == "succeeded"
    assert len(project.read_events("exhausted")) == 1


def test_clock_skew_and_steps_affect_neither_leases_nor_delays(project):
    shop = project.install_app(APPS_DIRECTORY / "skewed_clock.py", liveness=SHORT_LEASES)
    running_handle = shop.wait_for_finish.enqueue()
    # On SQLite the machine's clock is the database's, so only the step applies.
    offset_seconds = 0 if is_sqlite(project.url) else 7200
    project.start_worker(TEST_CLOCK_OFFSET_SECONDS=str(-offset_seconds))
    project.wait_for_events("started")
    project.start_worker(machine="b", TEST_CLOCK_OFFSET_SECONDS=str(offset_seconds)).wait_until_started()
    delayed_handle = shop.do_nothing.using(delay=3600).enqueue()

    project.set_flag("step_clock")
    if is_postgres(project.url):  # Only PostgreSQL reads its clock through a function that a test can replace.
        execute_sql(project.url, STEP_DATABASE_CLOCK_SQL)
    wait_past_lease_duration(shop.app)
    project.set_flag("finish")

    assert wait_until_finished(shop.app, running_handle).lost == 0
    assert len(project.read_events("started")) == 1
    assert shop.app.jobs.get(delayed_handle.id).state == "scheduled"


def test_stop_waits_for_lease_creation_in_flight(postgres_url):
    with closing(Stoker(postgres_url)) as app, open_connection(postgres_url) as connection:
        list_leases(app)  # Creates the schema.
        worker_state = SharedWorkerState.create_local()
        heartbeat = create_heartbeat(app, worker_state)
        connection.execute("LOCK TABLE stoker.workers")
        heartbeat.start()
        wait_until(lambda: execute_sql(postgres_url, BLOCKED_LEASE_WRITES_SQL))

        rollback_timer = threading.Timer(0.1, connection.rollback)
        rollback_timer.start()
        heartbeat.stop()
        rollback_timer.join()

        assert worker_state.lease.worker_id != 0
        assert [lease.id for lease in list_leases(app)] == [worker_state.lease.worker_id]
