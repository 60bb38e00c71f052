"""The summary of a run."""

from collections import Counter, defaultdict

from chaos.checker import MAX_PROBE_GAP_SECONDS
from support.databases import execute_sql

EXAMPLE_COUNT = 5


def print_load(records, runs_by_uid, timeline, log):
    state_counts = Counter(job.state for job in records.jobs)
    run_count = sum(map(len, runs_by_uid.values()))
    print(
        f"{len(timeline.acknowledgements):,} jobs acknowledged, {run_count:,} runs, {len(records.payments):,} payments,"
        f" {log.count('another version of its code'):,} left for another version,"
        f" {state_counts['failed']} failed, {state_counts['cancelled']} cancelled"
    )
    if timeline.failovers:
        job_count = sum(len(failover.lost_jobs) for failover in timeline.failovers)
        claim_count = sum(
            len(numbers) for failover in timeline.failovers for numbers in failover.lost_claim_numbers.values()
        )
        print(f"failovers lost {job_count:,} enqueues and {claim_count:,} claims")


def print_probe_gaps(gaps):
    longest_seconds = max((gap.seconds for gap in gaps), default=0)
    total_seconds = sum(gap.seconds for gap in gaps if gap.available_seconds > MAX_PROBE_GAP_SECONDS)
    print(
        f"longest gap between probes: {longest_seconds:.1f} s;"
        f" {total_seconds:.0f} worker-seconds were in intervals long enough to show a stall"
    )


def print_violations(violations):
    details_by_kind = defaultdict(list)
    for kind, detail in violations:
        details_by_kind[kind].append(detail)
    for kind, details in details_by_kind.items():
        print(f"{kind} ({len(details)}):", *details[:EXAMPLE_COUNT], sep="\n  ")
    print(f"{len(violations)} violations")


def print_stuck_jobs(url):
    columns = "id, args, state, claim_number, lost_count, worker_id, waiting_semaphore, rejected_by"
    print(f"stuck jobs ({columns}), each with its prerequisites (id, is done, state in history):")
    for row in execute_sql(url, f"SELECT {columns} FROM stoker.jobs WHERE name <> 'tick' ORDER BY id LIMIT 20"):
        edges = f"stoker.job_dependencies LEFT JOIN stoker.history ON id = parent_id WHERE child_id = {row[0]}"
        print(" ", row, execute_sql(url, f"SELECT parent_id, is_satisfied, state FROM {edges}"))
    print("resolver items:", execute_sql(url, "SELECT job_id, semaphore, task FROM stoker.resolver_queue LIMIT 20"))
