"""Upgrading a database while workers and producers of release 0.1.0 are connected to it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from stoker import SchemaError
from support.databases import execute_sql, is_sqlite, is_writable, open_connection
from support.processes import has_exited
from support.upgrade_deployment import execute_script
from support.waiting import wait_until

APPS_DIRECTORY = Path(__file__).parent / "apps"
OLD_WORKER_MESSAGE = "cannot be upgraded while a worker of Stoker 0.1.0 is running"


class OldProducer:
    """A process of release 0.1.0 that keeps its connection between calls."""

    def __init__(self, deployment):
        script_path = deployment.project.copy_module(APPS_DIRECTORY / "expression_evaluator.py", "producer")
        self._process = subprocess.Popen(
            [sys.executable, script_path],
            cwd=deployment.project.directory,
            env=os.environ | deployment.old_environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def evaluate_expression(self, expression):
        """Return a dict that has either the key "value" or the key "error"."""
        print(expression, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def enqueue(self, expression):
        """Evaluate an enqueue call that must succeed, and return the job's id."""
        response = self.evaluate_expression(f"{expression}.id")
        assert "error" not in response
        return response["value"]

    def close(self):
        self._process.kill()
        self._process.communicate()


@pytest.fixture
def old_producer(deployment):
    with closing(OldProducer(deployment)) as producer:
        yield producer


def try_migration(deployment):
    """Return the versions that were applied, or None if an old worker prevents the migration."""
    try:
        return deployment.migrate_schema()
    except SchemaError as error:
        assert OLD_WORKER_MESSAGE in str(error)
        return None


def has_open_transaction(url):
    if is_sqlite(url):
        return not (is_writable(url) and is_writable(f"{url}-leases"))
    query = """SELECT FROM pg_stat_activity WHERE datname = current_database()
        AND application_name = 'stoker' AND state <> 'idle'"""
    return bool(execute_sql(url, query))


def suspend_between_transactions(worker, url):
    """Suspend `worker` outside a transaction, whose locks would block the migration until the worker resumes."""

    def try_suspend():
        worker.signal_process_tree(signal.SIGSTOP)
        wait_until(lambda: all(process.status() in ("stopped", "zombie") for process in worker.list_process_tree()))
        if has_open_transaction(url):
            worker.signal_process_tree(signal.SIGCONT)
            return False
        return True

    wait_until(try_suspend)


def test_migration_is_refused_until_old_worker_stops(deployment, old_producer):
    project = deployment.project
    job_id = old_producer.enqueue("reindex.enqueue()")
    old_worker = deployment.start_old_worker()
    project.wait_for_events("blocked")

    migration = project.run_cli("migrate", check=False)
    assert migration.returncode != 0
    assert OLD_WORKER_MESSAGE in migration.stderr
    assert "Traceback" not in migration.stderr
    with pytest.raises(SchemaError, match=OLD_WORKER_MESSAGE):
        deployment.module.add.enqueue(0, 0)
    with open_connection(deployment.url) as connection, pytest.raises(SchemaError, match=OLD_WORKER_MESSAGE):
        deployment.module.add.using(tx=connection).enqueue(0, 0)
    if not is_sqlite(deployment.url):
        script = project.run_cli("migrate", "--sql", "--after", 1).stdout
        with pytest.raises(psycopg.Error, match=r"a worker of Stoker 0\.1\.0 is running"):
            execute_script(deployment.url, script)
    assert deployment.read_schema_version() == 1

    project.set_flag("unblock")
    project.set_flag("finish")
    project.wait_for_events("ended")
    assert old_worker.stop() == 0

    (record,) = deployment.shop.jobs.list()
    assert record.id == job_id
    assert record.state == "succeeded"
    assert record.lost == 0
    assert deployment.read_schema_version() == 2
    assert deployment.list_run_events(job_id) == [("old", "started"), ("old", "ended")]


@pytest.mark.parametrize("resumes_first", [True, False], ids=["before_new_worker", "after_new_worker"])
def test_old_worker_resumed_after_migration_stops_its_job(deployment, old_producer, resumes_first):
    project = deployment.project
    job_id = old_producer.enqueue("reindex.enqueue()")
    old_worker = deployment.start_old_worker(TEST_LEASE_SECONDS="2")
    (old_run,) = project.wait_for_events("blocked")
    suspend_between_transactions(old_worker, deployment.url)
    wait_until(lambda: try_migration(deployment))
    later = deployment.module.add.enqueue(1, 2)

    if not resumes_first:
        deployment.start_worker("shop")
        project.wait_for_events("started", count=3)
    old_worker.signal_process_tree(signal.SIGCONT)
    wait_until(lambda: has_exited(old_run.pid), timeout=15)
    if resumes_first:
        deployment.start_worker("shop")
    project.set_flag("finish")

    assert later.result(timeout=60) == 3
    wait_until(lambda: deployment.shop.jobs.get(job_id).finished_at)
    record = deployment.shop.jobs.get(job_id)
    assert record.state == "succeeded"
    assert record.result == 3
    assert record.attempt == 1
    assert record.app == "shop"
    assert deployment.list_run_events(job_id) == [("old", "started"), ("new", "started"), ("new", "ended")]
    assert deployment.list_run_events(later.id) == [("new", "started"), ("new", "ended")]


def test_old_producer_connected_before_migration_loses_no_job(deployment, old_producer):
    job_ids = {old_producer.enqueue("add.enqueue(0, 0)")}
    job_ids.add(deployment.module.reindex.using(key="catalog").enqueue().id)
    assert deployment.read_schema_version() == 2

    # An enqueue may fail, but every job whose id is returned must run.
    responses = [
        old_producer.evaluate_expression(expression)
        for expression in (
            "[add.enqueue(1, 1).id]",
            "[handle.id for handle in shop.enqueue_many([add.bind(2, 2), add.bind(3, 3)])]",
            "[sync_stock.using(batch='late').enqueue().id]",
            "[reindex.using(key='catalog').enqueue().id]",
        )
    ]
    if is_sqlite(deployment.url):  # There, 0.1.0 names the renamed columns in its own statements.
        assert "Upgrade Stoker" in responses[-1]["error"]
    else:
        assert "value" in responses[-1]
    for response in responses:
        job_ids.update(response.get("value", []))

    deployment.project.set_flag("finish")
    deployment.start_worker("shop")
    wait_until(lambda: deployment.shop.jobs.counts()["succeeded"] == len(job_ids))
    assert {record.id: record.app for record in deployment.shop.jobs.list()} == dict.fromkeys(job_ids, "shop")
    assert sorted(event.id for event in deployment.project.read_events("started")) == sorted(job_ids)

    # A new connection checks the schema version.
    old_producer.evaluate_expression("shop.close()")
    assert "Upgrade Stoker" in old_producer.evaluate_expression("add.enqueue(0, 0).id")["error"]
