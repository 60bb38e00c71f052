"""Keep the workers of two apps under load while faults are injected, then check what happened."""

import argparse
import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from chaos import report
from chaos.broken_fences import install_old_fence, remove_completion_fence
from chaos.checker import Checker, Violation
from chaos.cluster import PRODUCER, Cluster
from chaos.faults import Faults
from chaos.injector import Injector
from chaos.journal import read_runs, read_uptimes
from chaos.producer import Producer
from chaos.records import read_records
from chaos.timeline import Timeline, record_interval
from chaos.worker import Worker
from chaos.workload import APP_NAMES
from support.databases import execute_sql, is_sqlite
from support.waiting import wait_until

STORES = ["sqlite", "postgres", "mysql"]
# The app and the machine of each worker.
WORKER_LAYOUT = [("billing", "a"), ("billing", "a"), ("billing", "b"), ("crm", "b"), ("crm", "c")]
MISSING_PARENT_TIMEOUT_SECONDS = 300
DRAIN_STALL_TIMEOUT_SECONDS = 75  # A worker reconciles its runs with the database every 60 s.


def prepare_database(url, producer, options):
    for workload in producer.workloads.values():
        workload.app.jobs.counts()  # Creates the schema.
    execute_sql(url, "CREATE TABLE payments (uid text, result text)")
    if options.break_fence:
        remove_completion_fence(url)
    if options.old_fence:
        install_old_fence(url)


def select_faults(faults, names):
    known_names = [fault.name for fault in faults]
    if unknown_names := set(names).difference(known_names):
        sys.exit(f"--only takes {', '.join(known_names)} on this store, got {', '.join(unknown_names)}")
    return [fault for fault in faults if fault.name in names]


def inject_under_load(injector, producer, timeline, options):
    def get_progress():
        return (injector.counts.total() + 1) / options.faults

    with ThreadPoolExecutor(1 + 2 * len(APP_NAMES)) as pool:
        futures = [pool.submit(producer.produce_mixed_jobs, options.jobs, get_progress)]
        for app_name in APP_NAMES:
            futures.append(pool.submit(producer.produce_keyed_jobs, app_name))
            futures.append(pool.submit(producer.produce_probes, app_name))
        started_at = time.monotonic()
        try:
            injector.inject_faults(options.faults)
        finally:
            timeline.probe_interval = (started_at, time.monotonic())
            producer.stopping.set()
    for future in futures:
        future.result()


def drain_jobs(url, workers, timeline):
    """Wait for every job but the ticks. If some are stuck, print their rows for diagnosis."""
    for app_name in APP_NAMES:
        app_workers = [worker for worker in workers if worker.app_name == app_name]
        if all(worker.version == 1 for worker in app_workers):
            app_workers[0].deploy_version(2)
    # A job whose prerequisite is missing is cancelled only after a timeout, which backdating skips.
    if lost_ids := [job_id for failover in timeline.failovers for job_id in failover.lost_jobs]:
        execute_sql(
            url,
            f"""UPDATE stoker.jobs SET created_at = created_at - {MISSING_PARENT_TIMEOUT_SECONDS} WHERE id IN (
                SELECT child_id FROM stoker.job_dependencies WHERE parent_id = ANY (ARRAY{lost_ids})
            )""",
        )
    previous_count = None
    while job_count := execute_sql(url, "SELECT count(*) FROM stoker.jobs WHERE name <> 'tick'")[0][0]:
        if job_count != previous_count:
            previous_count = job_count
            deadline = time.monotonic() + DRAIN_STALL_TIMEOUT_SECONDS
        elif time.monotonic() > deadline:
            report.print_stuck_jobs(url)
            return
        for worker in workers:
            worker.ensure_running()
        time.sleep(0.2)


def check_run(url, directory, timeline, workers):
    records = read_records(url)
    runs_by_uid = read_runs(directory)
    timeline.uptimes = read_uptimes(directory)
    # Both depend on Stoker's internals, and without them the checker would excuse violations.
    assert timeline.uptimes, "worker_app.py recorded no uptime"
    assert is_sqlite(url) or any(timeline.claim_request_times.values()), "cluster.py recognized no claim request"
    for job in records.jobs:
        if is_sqlite(url) and job.args.get("open_heartbeat_count"):  # The job's transaction held the write lock.
            for run in runs_by_uid.get(job.uid, []):
                timeline.database_outages.append((run.started_at, run.last_heartbeat_at))
    log = "".join(worker.log_pipe.log_path.read_text(errors="replace") for worker in workers)
    checker = Checker(records, runs_by_uid, timeline)
    violations = checker.find_violations()
    violations += [Violation("service thread failed", line) for line in log.splitlines() if " is failing" in line]
    report.print_load(records, runs_by_uid, timeline, log)
    report.print_probe_gaps(checker.measure_probe_gaps())
    report.print_violations(violations)
    return violations


def run_chaos(options, directory):
    started_at = time.monotonic()
    timeline = Timeline(app_names={index: app_name for index, (app_name, _) in enumerate(WORKER_LAYOUT)})
    with contextlib.ExitStack() as stack:
        cluster = None
        url = f"sqlite:///{directory}/jobs.db"
        if options.store != "sqlite":
            cluster = stack.enter_context(contextlib.closing(Cluster(options.store, len(WORKER_LAYOUT), timeline)))
            url = cluster.get_url(PRODUCER)
        producer = stack.enter_context(contextlib.closing(Producer(url, timeline, options.seed)))
        prepare_database(url, producer, options)

        with contextlib.ExitStack() as worker_stack:
            workers = []
            environment = {"CHAOS_OLD_FENCE": "1" if options.old_fence else ""}
            for index, (app_name, machine) in enumerate(WORKER_LAYOUT):
                worker_url = cluster.get_url(index) if cluster else url
                worker = Worker(index, app_name, machine, directory, worker_url, environment)
                workers.append(worker_stack.enter_context(contextlib.closing(worker)))
                worker.ensure_running()
            wait_until(lambda: len(execute_sql(url, "SELECT DISTINCT app FROM stoker.schedules")) == len(APP_NAMES))
            faults = Faults(url, cluster, workers, producer, timeline, options).list_faults()
            if options.only:
                faults = select_faults(faults, options.only)
            injector = Injector(faults, workers, options.seed)
            inject_under_load(injector, producer, timeline, options)
            if cluster:
                with record_interval(timeline.database_outages):
                    cluster.reset_connections()
            drain_jobs(url, workers, timeline)

        (directory / "faults.log").write_text("".join(f"{line}\n" for line in sorted(injector.log)))
        counts = ", ".join(f"{count} {name}" for name, count in sorted(injector.counts.items()))
        seconds = time.monotonic() - started_at
        rate = options.faults / (timeline.probe_interval[1] - timeline.probe_interval[0])
        print(f"{options.store}, seed {options.seed}, {seconds:.0f} s: {options.faults} faults, {rate:.1f} a second")
        print(counts)
        return check_run(url, directory, timeline, workers)


def parse_options():
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("--store", choices=STORES, help="default: one after the other")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=250, help="on each store")
    parser.add_argument("--jobs", type=int, default=250_000, help="on each store")
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="inject only these kinds of fault")
    parser.add_argument("--break-fence", action="store_true", help="remove the fence from complete_in")
    parser.add_argument("--old-fence", action="store_true", help="fence by id and claim counter; PostgreSQL only")
    options = parser.parse_args()
    # With a broken fence, the default is a short run of the fault that exposes it.
    if options.break_fence:
        if options.store == "mysql":
            parser.error("--break-fence edits the fence in the schema, so --store must be sqlite or postgres")
        parser.set_defaults(only=["freeze_machine"], faults=60, jobs=4000)
    if options.old_fence:
        if options.store not in (None, "postgres"):
            parser.error("--old-fence needs a failover, so --store must be postgres")
        parser.set_defaults(store="postgres", only=["promote_replica"], faults=3, jobs=4000)
    return parser.parse_args()


def main():
    options = parse_options()
    if not options.store:
        command = [sys.executable, "-m", "chaos", *sys.argv[1:], "--store"]
        stores = ["sqlite", "postgres"] if options.break_fence else STORES
        return max(subprocess.call([*command, store]) for store in stores)

    directory = Path(tempfile.mkdtemp(prefix="stoker-chaos-"))
    violations = run_chaos(options, directory)
    if violations and not (options.break_fence or options.old_fence):
        print(f"The workers' logs, the journal and faults.log are in {directory}")
    else:
        shutil.rmtree(directory)
    return bool(violations)


sys.exit(main())
