"""The database loses committed writes, as it does when a lagging replica is promoted."""

import asyncio
import logging
import signal
import threading
from contextlib import closing
from pathlib import Path

import pytest

from stoker import Liveness, NotFound, RunSuperseded, Stoker
from stoker.store.models import ClaimRequest, WorkerCapabilities
from stoker.store.transaction_adapters import adapt_transaction
from support.backend_marks import postgres_only
from support.databases import execute_sql, open_connection
from support.embedded_worker import run_worker
from support.postgres import PostgresReplica
from support.proxy import Proxy
from support.store_driver import FAILED, StoreDriver
from support.waiting import wait_until, wait_until_finished

APPS_DIRECTORY = Path(__file__).parent / "apps"


class Cluster:
    """A primary and a replica that clients reach through one address, as they do behind a virtual IP."""

    def __init__(self, primary):
        self._primary = primary
        self._replica = None
        self._active_port = primary.port
        self._proxy = Proxy(lambda: self._active_port)
        self.url = primary.get_url("postgres", self._proxy.port)

    def create_lagging_replica(self):
        """Copy the primary. The replica receives none of the later writes."""
        self._replica = PostgresReplica(self._primary, replication_port=None)

    def promote_replica(self):
        self._replica.promote()
        self._active_port = self._replica.port
        self._primary.stop(signal.SIGQUIT)

    def wait_until_available(self):
        wait_until(lambda: execute_sql(self.url, "SELECT 1"))

    def close(self):
        self._proxy.close()
        if self._replica:
            self._replica.close()


@pytest.fixture
def cluster(dedicated_postgres):
    with closing(Cluster(dedicated_postgres)) as cluster:
        yield cluster


def test_claim_and_enqueue_lost_in_failover_cannot_affect_new_primary(cluster):
    with closing(Stoker(cluster.url)) as app:
        driver = StoreDriver(app, cluster.url)
        job = app.job(lambda: None, name="export")
        replicated = job.enqueue()
        cluster.create_lagging_replica()
        (old_run,) = driver.resolve_and_claim()
        unreplicated = job.enqueue()

        cluster.promote_replica()
        cluster.wait_until_available()
        app.close()  # Discards the connections to the old primary.

        # Only the fencing token distinguishes the two runs.
        (new_run,) = driver.resolve_and_claim()
        assert new_run.id == old_run.id
        assert new_run.claim_number == old_run.claim_number

        driver.finish_job(old_run)
        driver.finish_job(old_run, FAILED)
        assert not driver.save_checkpoint(old_run, "1")
        store = app.context.store_provider.get_store()
        with open_connection(cluster.url) as connection:
            transaction = adapt_transaction(connection, store.settings.url)
            with pytest.raises(RunSuperseded):
                store.backend.complete_in_transaction(transaction, old_run, True, None)
        record = app.jobs.get(replicated.id)
        assert record.state == "running"
        assert record.errors == []

        new_handles = app.enqueue_many([job.bind()] * 100)
        assert min(handle.id for handle in new_handles) > unreplicated.id
        with pytest.raises(NotFound):
            unreplicated.result(0)


def test_worker_stops_run_lost_in_failover_before_claiming_again(cluster, create_project):
    project = create_project(cluster.url)
    shop = project.install_app(APPS_DIRECTORY / "export_with_end_event.py")
    shop.app.queues.pause("default")
    handle = shop.export.enqueue()
    project.start_process("python", "-c", "import shop; shop.app.run()").wait_until_started()
    cluster.create_lagging_replica()
    shop.app.queues.resume("default")
    project.wait_for_events("started")

    cluster.promote_replica()
    shop.app.close()  # Discards the connections to the old primary.
    shop.app.queues.resume("default")

    project.wait_for_events("started", count=2)
    assert [event.event for event in project.read_events()] == ["started", "ended", "started"]
    project.set_flag("finish")
    record = wait_until_finished(shop.app, handle)
    assert record.result == "done"
    assert record.attempt == 1
    assert record.lost == 0


def test_worker_replaces_lease_lost_in_failover_before_claiming(cluster):
    """Any worker may recover a running job whose worker has no lease."""
    app = Stoker(cluster.url, liveness=Liveness(renew_every=4, lease=60, longest_lease=60))

    @app.job(name="count_leased_runs")
    def count_leased_runs() -> int:
        rows = execute_sql(
            cluster.url, "SELECT count(*) FROM stoker.jobs j JOIN stoker.workers w ON w.id = j.worker_id"
        )
        return rows[0][0]

    app.jobs.counts()  # Creates the schema.
    cluster.create_lagging_replica()
    with closing(app), run_worker(app):
        assert count_leased_runs.enqueue().result(60) == 1

        cluster.promote_replica()
        cluster.wait_until_available()

        with closing(Stoker(cluster.url)) as producer:
            handle = producer.job(lambda: None, name="count_leased_runs").enqueue()
            assert wait_until_finished(producer, handle).result == 1


def test_superseded_run_is_stopped_while_logging_blocks_dispatcher(url):
    app = Stoker(url, liveness=Liveness(renew_every=0.2))
    logger = logging.getLogger("stoker")
    logging_blocked = threading.Event()
    logging_allowed = threading.Event()
    run_stopped = threading.Event()

    def block_on_retry(record):
        if getattr(record, "event", None) == "job_retrying":
            logging_blocked.set()
            logging_allowed.wait()
        return True

    @app.job
    async def export():
        try:
            await asyncio.Event().wait()
        finally:
            run_stopped.set()

    failing_job = app.job(lambda: 1 / 0, name="failing")
    handle = export.enqueue()
    logger.addFilter(block_on_retry)
    with closing(app), run_worker(app, grace=1):
        try:
            wait_until(lambda: app.jobs.get(handle.id).state == "running")
            failing_job.enqueue()
            assert logging_blocked.wait(60)

            execute_sql(url, f"UPDATE stoker.jobs SET worker_id = 1, fencing_token = 1 WHERE id = {handle.id}")

            assert run_stopped.wait(60)
        finally:
            logging_allowed.set()
            logger.removeFilter(block_on_retry)


@postgres_only
def test_claim_returns_no_jobs_if_server_id_has_changed(app, job):
    """Behind a pooler, the worker's connection survives a failover."""
    job.enqueue()
    capabilities = WorkerCapabilities("default", frozenset([job.name]))
    request = ClaimRequest(
        worker_id=1, capabilities=capabilities, successes=[], claim_limit=1, free_slot_count=1, server_id=1
    )
    connection = app.context.store_provider.get_store().connection

    first_response = connection.complete_and_claim(request)
    second_response = connection.complete_and_claim(request._replace(server_id=first_response.server_id))

    assert first_response.jobs == []
    assert len(second_response.jobs) == 1
