"""Promoting a replica that lags, and measuring exactly which commits that loses."""

import contextlib
import signal
import time

from chaos.cluster import PRODUCER
from chaos.records import read_jobs
from chaos.timeline import Failover, record_interval
from chaos.workload import APP_NAMES, build_workload
from support.databases import execute_sql
from support.ports import find_free_port
from support.postgres import PostgresReplica
from support.proxy import Proxy
from support.waiting import wait_until

MARKER_JOB_COUNT = 8


def promote_lagging_replica(cluster, producer, timeline, lag_seconds, uses_old_fence):
    """Fail over in the order that is hardest on the fence.

    One app's workers hold outcomes of jobs that the replica never received. They reconnect only after the other app's
    workers have started new jobs, which get the same ids unless the id sequence jumps.
    """
    late_app, early_app = APP_NAMES if len(timeline.failovers) % 2 else reversed(APP_NAMES)
    old_primary = cluster.primary
    old_url = old_primary.get_url(cluster.database)
    with contextlib.ExitStack() as stack:
        replication = stack.enter_context(contextlib.closing(Proxy(lambda: old_primary.port)))
        replica = cluster.primary = PostgresReplica(old_primary, replication.port)
        stack.callback(old_primary.close)
        new_url = replica.get_url(cluster.database)
        wait_for_replay(old_url, new_url)

        # The replica gets these jobs, but not their claims.
        enqueue_markers(producer, old_url, late_app, heartbeat_count=140, count=2, delay=lag_seconds)
        lag_started_at = time.monotonic()
        finished_since = time.time() - 1
        wait_for_replay(old_url, new_url)
        replication.blackhole_connections(include_new=True)
        time.sleep(lag_seconds)
        lost_ids = enqueue_markers(producer, old_url, late_app, heartbeat_count=10)
        wait_for_claims(old_url, lost_ids)

        with record_interval(timeline.database_outages):
            cluster.ports.clear()
            old_primary.stop(signal.SIGQUIT)
            replica.promote()
            surviving_jobs = read_jobs(new_url, finished_since)
            failover = Failover(lag_started_at, promoted_at=time.monotonic())
            if uses_old_fence:  # Ordinary traffic would reach these ids too, but at an unpredictable time.
                execute_sql(new_url, f"SELECT setval('stoker.ids', greatest(nextval('stoker.ids'), {lost_ids[0] - 1}))")
            new_ids = enqueue_markers(producer, new_url, early_app, heartbeat_count=60)
            cluster.ports[PRODUCER] = replica.port
            reroute_workers(cluster, timeline, failover, early_app)
        wait_for_claims(new_url, new_ids)
        reroute_workers(cluster, timeline, failover, late_app)

        old_primary.port = find_free_port()
        old_primary.start()
        record_lost_commits(failover, read_jobs(old_primary.get_url(cluster.database), finished_since), surviving_jobs)
        timeline.failovers.append(failover)


def wait_for_replay(primary_url, replica_url):
    ((position,),) = execute_sql(primary_url, "SELECT pg_current_wal_flush_lsn()")
    wait_until(lambda: execute_sql(replica_url, f"SELECT pg_last_wal_replay_lsn() >= '{position}'")[0][0])


def enqueue_markers(producer, url, app_name, heartbeat_count, count=MARKER_JOB_COUNT, delay=0):
    workload = build_workload(url, app_name, version=2)
    with contextlib.closing(workload.app):
        job = workload.slow_task.using(priority=1, delay=delay)
        batch = producer.create_batch(workload)
        for _ in range(count):
            batch.add(job, heartbeat_count)
        return batch.enqueue()


def wait_for_claims(url, job_ids, timeout=2):
    """Other faults may make every worker unavailable, so reaching `timeout` is not an error."""
    statement = f"SELECT 1 FROM stoker.jobs WHERE id = ANY (ARRAY{job_ids}) AND claim_number = 0"
    deadline = time.monotonic() + timeout
    while len(execute_sql(url, statement)) == len(job_ids) and time.monotonic() < deadline:
        time.sleep(0.05)


def reroute_workers(cluster, timeline, failover, app_name):
    for index in timeline.app_names:
        if timeline.app_names[index] == app_name:
            failover.rerouted_at[index] = time.monotonic()
            timeline.network_outages[index].append((failover.promoted_at, failover.rerouted_at[index]))
            cluster.ports[index] = cluster.primary.port


def record_lost_commits(failover, old_jobs, surviving_jobs):
    surviving_claim_counts = {job.uid: job.claim_count for job in surviving_jobs}
    for job in old_jobs:
        if job.uid not in surviving_claim_counts:
            failover.lost_jobs[job.id] = job.uid
        if claim_numbers := range(surviving_claim_counts.get(job.uid, 0) + 1, job.claim_count + 1):
            failover.lost_claim_numbers[job.uid] = claim_numbers
            failover.running_tokens[job.uid] = job.fencing_token
