"""The faults. Each takes its target's worker, if any, and a duration in seconds, and returns once it is over."""

import contextlib
import random
import signal
import sqlite3
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil
import psycopg
import pymysql

from chaos.failover import promote_lagging_replica
from chaos.producer import KEY_COUNT
from chaos.timeline import Freeze, record_interval
from chaos.worker import Worker, send_signal
from chaos.workload import APP_NAMES, HEARTBEAT_INTERVAL_SECONDS
from stoker import DatabaseUnavailable
from support.databases import execute_sql, is_postgres, is_writable, open_connection

# Stoker's documented deadlines, until which a silent connection keeps a worker from the database.
CALL_TIMEOUT_SECONDS = 10
CONNECT_TIMEOUT_SECONDS = 5
# On a server, so that a stall behind a transaction can exceed the bound on the gap between probes.
TRANSACTION_EXTRA_SECONDS = 3
CONNECTION_ERRORS = (psycopg.OperationalError, pymysql.OperationalError, pymysql.InterfaceError)


class Target(NamedTuple):
    """A target has one fault at a time. Each worker is two targets: its processes, and its network and log."""

    name: str
    worker: Worker | None = None


class Fault(NamedTuple):
    inject: Callable
    targets: list[Target]
    weight: float

    @property
    def name(self):
        return self.inject.__name__


class Faults:
    def __init__(self, url, cluster, workers, producer, timeline, options):
        self._url = url
        self._cluster = cluster  # None on SQLite.
        self._workers = workers
        self._producer = producer
        self._timeline = timeline
        self._uses_old_fence = options.old_fence
        self._rng = random.Random(options.seed)

    def list_faults(self):
        """The longest faults come first, as a run starts with one of each."""
        database = [Target("database")]
        processes = [Target("processes", worker) for worker in self._workers]
        streams = [Target("streams", worker) for worker in self._workers]
        transactions = [self.hold_keyed_enqueue, self.hold_duplicate_key, self.hold_completion]
        worker_faults = [
            Fault(self.block_log, streams, 6 if self._cluster else 10),
            Fault(self.deploy_signature, processes, 6),
            Fault(self.freeze_machine, processes, 12),
            Fault(self.freeze_worker, processes, 12),
            Fault(self.kill_worker, processes, 10),
            Fault(self.kill_machine, processes, 8),
            Fault(self.terminate_worker, processes, 4),
        ]
        if self._cluster is None:
            # Each of these holds SQLite's only write lock.
            return [Fault(inject, database, 0.7) for inject in (*transactions, self.lock_database)] + worker_faults
        replica_faults = []
        if is_postgres(self._url):
            replica_faults.append(Fault(self.promote_replica, database, 2))
            transactions.append(self.hold_schedule_pause)  # Only PostgreSQL has SQL functions for applications.
        return [
            *replica_faults,
            Fault(self.restart_database, database, 2),
            *(Fault(inject, [Target(inject.__name__)], 3) for inject in transactions),
            Fault(self.add_latency, [Target("network")], 5),
            Fault(self.cut_off_with_blocked_log, streams, 4),
            Fault(self.cut_off, streams, 6),
            Fault(self.silence_network, streams, 4),
            *worker_faults,
        ]

    # Processes

    def kill_worker(self, worker, _):
        send_signal(worker.get_worker_processes(), signal.SIGKILL)

    def kill_machine(self, worker, _):
        worker.kill_machine()

    def terminate_worker(self, worker, _):
        worker.stop()

    def deploy_signature(self, worker, _):
        """One step of a rolling deploy, or of its rollback."""
        worker.deploy_version(2 if worker.version == 1 else 1)

    def freeze_worker(self, worker, seconds):
        """The supervisor keeps renewing the lease, so this fault excuses no overlap."""
        processes = worker.get_worker_processes()
        send_signal(processes, signal.SIGSTOP)
        self._resume_after(processes, seconds)

    def freeze_machine(self, worker, seconds):
        started_at = time.monotonic()
        processes = worker.supervisor.list_process_tree()
        send_signal(processes, signal.SIGSTOP)
        with contextlib.suppress(psutil.Error):  # A child that was being spawned has escaped the first signal.
            processes = list({*processes, *worker.supervisor.list_process_tree()})
        send_signal(processes, signal.SIGSTOP)
        self._resume_after(processes, seconds)
        self._timeline.freezes.append(Freeze({process.pid for process in processes}, started_at, time.monotonic()))

    def block_log(self, worker, seconds):
        with record_interval(self._timeline.blocked_logs[worker.index]), worker.log_pipe.block_writes():
            time.sleep(seconds)

    def _resume_after(self, processes, seconds):
        deadline = time.monotonic() + seconds
        try:
            # On SQLite, a process that was frozen in a write keeps the file locked.
            for url in () if self._cluster else (self._url, f"{self._url}-leases"):
                while time.monotonic() < deadline:
                    checked_at = time.monotonic()
                    if is_writable(url):
                        break
                    self._timeline.database_outages.append((checked_at, time.monotonic()))
            time.sleep(max(deadline - time.monotonic(), 0))
        finally:
            send_signal(processes, signal.SIGCONT)

    # The network

    def cut_off(self, worker, seconds):
        proxy = self._cluster.proxies[worker.index]
        with record_interval(self._timeline.network_outages[worker.index]):
            proxy.drop_connections()
            time.sleep(seconds)
            proxy.resume_forwarding()

    def cut_off_with_blocked_log(self, worker, seconds):
        with record_interval(self._timeline.blocked_logs[worker.index]), worker.log_pipe.block_writes():
            self.cut_off(worker, seconds)

    def silence_network(self, worker, seconds):
        proxy = self._cluster.proxies[worker.index]
        started_at = time.monotonic()
        proxy.blackhole_connections(include_new=True)
        time.sleep(seconds)
        proxy.resume_forwarding()
        ended_at = max(started_at + CALL_TIMEOUT_SECONDS, time.monotonic() + CONNECT_TIMEOUT_SECONDS)
        self._timeline.network_outages[worker.index].append((started_at, ended_at))

    def add_latency(self, _, seconds):
        latency_seconds = self._rng.choice([0.005, 0.0125, 0.025, 0.05])
        for proxy in self._cluster.proxies.values():
            proxy.latency_seconds = latency_seconds
        time.sleep(2 * seconds)
        for proxy in self._cluster.proxies.values():
            proxy.latency_seconds = 0

    # The database

    def restart_database(self, _, seconds):
        with record_interval(self._timeline.database_outages):
            self._cluster.primary.kill()
            time.sleep(seconds)
            self._cluster.primary.start()
        self._timeline.database_restart_times.append(time.monotonic())

    def promote_replica(self, _, seconds):
        promote_lagging_replica(self._cluster, self._producer, self._timeline, seconds / 2, self._uses_old_fence)

    def lock_database(self, _, seconds):
        with self._open_transaction() as connection:
            connection.execute("BEGIN IMMEDIATE")
            self._keep_open(seconds)

    # Users' transactions

    def hold_keyed_enqueue(self, _, seconds):
        """The key is one that the producer is using too."""
        self._hold_enqueue(self._choose_workload(), str(self._rng.randrange(KEY_COUNT)), seconds)

    def hold_duplicate_key(self, _, seconds):
        """The transaction locks the existing job, which becomes due meanwhile."""
        workload = self._choose_workload()
        batch = self._producer.create_batch(workload)
        batch.add(workload.keyed.using(delay=0.5), key="duplicate")
        with contextlib.suppress(DatabaseUnavailable):
            batch.enqueue()
        self._hold_enqueue(workload, "duplicate", seconds)

    def hold_completion(self, _, seconds):
        """A job waits between `complete_in` and its commit."""
        workload = self._choose_workload()
        seconds += TRANSACTION_EXTRA_SECONDS if self._cluster else 0
        batch = self._producer.create_batch(workload)
        batch.add(workload.pay.using(priority=1), 0, round(seconds / HEARTBEAT_INTERVAL_SECONDS))
        with contextlib.suppress(DatabaseUnavailable):
            batch.enqueue()
        time.sleep(seconds)

    def hold_schedule_pause(self, _, seconds):
        """A pause of "steady" is rolled back, so that schedule must still account for every tick."""
        app_name = self._rng.choice(APP_NAMES)
        schedule = self._rng.choice(["steady", "pausable"])
        with self._open_transaction() as connection, contextlib.suppress(psycopg.errors.RaiseException):
            connection.execute("SELECT stoker.pause_schedule(%s, app => %s)", [schedule, app_name])
            self._keep_open(seconds)
            if schedule == "pausable":
                connection.commit()
                execute_sql(self._url, f"SELECT stoker.resume_schedule('{schedule}', app => '{app_name}')")

    def _choose_workload(self):
        return self._producer.workloads[self._rng.choice(APP_NAMES)]

    def _hold_enqueue(self, workload, key, seconds):
        batch = self._producer.create_batch(workload)
        batch.add(workload.keyed, key=key)
        should_commit = self._rng.random() < 0.5
        if not should_commit:
            self._timeline.rolled_back_uids.update(batch.uids)
        with self._open_transaction() as connection:
            job_ids = batch.insert_jobs(tx=connection)
            self._keep_open(seconds)
            if should_commit:
                connection.commit()
                batch.record_acknowledgements(job_ids)

    @contextlib.contextmanager
    def _open_transaction(self):
        """Roll back unless the block commits. Another fault may break the connection, which ends the block."""
        errors = (DatabaseUnavailable, *CONNECTION_ERRORS, sqlite3.OperationalError)
        while True:
            with contextlib.suppress(*CONNECTION_ERRORS):
                closing_connection = open_connection(self._url)
                break
            time.sleep(0.2)
        with contextlib.suppress(*errors), closing_connection as connection:
            yield connection

    def _keep_open(self, seconds):
        if self._cluster:
            time.sleep(seconds + TRANSACTION_EXTRA_SECONDS)
        else:
            with record_interval(self._timeline.database_outages):
                time.sleep(seconds)
