"""No deadlock between Stoker's own transactions reaches a caller."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from stoker import Stoker

ROUND_COUNT = 10
KEYS = [f"key-{index:02}" for index in range(30)]


def run_concurrently(url, operations):
    """Call each `operation(app, job, round_index)` in every round, on its own connection. Return each one's results."""
    barrier = threading.Barrier(len(operations))

    def run_rounds(operation):
        results = []
        with closing(Stoker(url, name="shop")) as app:
            job = app.job(lambda: None, name="work")
            try:
                for round_index in range(ROUND_COUNT):
                    barrier.wait()
                    results.append(operation(app, job, round_index))
            except threading.BrokenBarrierError:
                pass  # The thread that broke the barrier raises its error.
            except BaseException:
                barrier.abort()
                raise
        return results

    with ThreadPoolExecutor(len(operations)) as executor:
        return list(executor.map(run_rounds, operations))


def create_keyed_enqueue(keys, **options):
    """Return an operation that enqueues `keys` in order, and returns the job id by key. Two rounds share their keys."""

    def enqueue_keys(app, job, round_index):
        calls = [job.using(key=f"{round_index // 2}-{key}", batch="batch", **options).bind() for key in keys]
        return {key: handle.id for key, handle in zip(keys, app.enqueue_many(calls), strict=True)}

    return enqueue_keys


def test_bulk_enqueues_of_overlapping_keys_in_opposite_orders_all_succeed(url):
    operations = [
        create_keyed_enqueue(KEYS),
        create_keyed_enqueue(KEYS[::-1]),
        create_keyed_enqueue(KEYS[10:], on_duplicate="replace"),
        create_keyed_enqueue(KEYS[20::-1], on_duplicate="replace"),
    ]

    complete_results, *other_results = run_concurrently(url, operations)

    for results in other_results:
        for ids_by_key, expected_ids_by_key in zip(results, complete_results, strict=True):
            assert ids_by_key.items() <= expected_ids_by_key.items()
    with closing(Stoker(url, name="shop")) as app:
        assert app.batches.get("batch").total == len(KEYS) * ROUND_COUNT // 2


def test_concurrent_bulk_actions_all_succeed(url):
    operations = [
        create_keyed_enqueue(KEYS),
        create_keyed_enqueue(KEYS[::-1]),
        lambda app, job, _: app.jobs.cancel_many(name="work"),
        lambda app, job, _: app.jobs.cancel_many(batch="batch"),
        lambda app, job, _: app.jobs.retry_many(state="cancelled"),
        lambda app, job, _: app.jobs.delete_many(state="cancelled"),
    ]

    forward_results, reverse_results, *_, deleted_counts = run_concurrently(url, operations)

    job_ids = {job_id for ids_by_key in forward_results + reverse_results for job_id in ids_by_key.values()}
    with closing(Stoker(url, name="shop")) as app:
        remaining_count = len(app.jobs.list(limit=len(job_ids) + 1))
        assert remaining_count == len(job_ids) - sum(deleted_counts)
        assert app.batches.get("batch").total == remaining_count
