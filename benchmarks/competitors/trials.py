"""Runs one trial of one queue, and prints the measurement.

Usage: `python -m benchmarks.competitors.trials ADAPTER TRIAL URL OPTIONS`, where OPTIONS is `TrialOptions` as JSON.
"""

import asyncio
import contextlib
import inspect
import json
import multiprocessing
import os
import pkgutil
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import uvloop

from benchmarks.competitors.adapter import TrialOptions, job_starts
from support.databases import execute_sql, is_sqlite

# A trial imports only the queue that it measures.
ADAPTER_PATHS = {
    "apscheduler": "benchmarks.competitors.apscheduler_adapter:ApSchedulerAdapter",
    "huey": "benchmarks.competitors.huey_adapter:HueyAdapter",
    "oban": "benchmarks.competitors.oban_adapter:ObanAdapter",
    "pgqueuer": "benchmarks.competitors.pgqueuer_adapter:PgQueuerAdapter",
    "stoker": "benchmarks.competitors.stoker_adapter:StokerAdapter",
}
POLL_INTERVAL_SECONDS = 0.01
DRAIN_ENQUEUE_BATCH_SIZE = 1000
ENQUEUE_WARM_UP_SECONDS = 0.2
ENQUEUE_DURATION_SECONDS = 1.5
LATENCY_JOB_COUNT = 200
LATENCY_WARM_UP_SECONDS = 0.7
LATENCY_ENQUEUE_INTERVAL_SECONDS = 0.01
SCHEDULE_COUNT = 1000
SCHEDULE_SETUP_SECONDS = 6
TICK_POLL_INTERVAL_SECONDS = 0.05
IMPORT_SAMPLE_COUNT = 6


async def await_if_needed(result):
    return await result if inspect.isawaitable(result) else result


def get_quantile_ms(durations, quantile):
    """Return the `quantile`, from 0 to 1, of `durations` in seconds, converted to milliseconds."""
    return sorted(durations)[round(len(durations) * quantile) - 1] * 1000


def run_worker_process(pipe, job_count, adapter_class, url, options):
    """Send a message after the first job has started and after the last. Then send `job_starts` on request."""

    def report_progress():
        for expected_count in (1, job_count):
            while len(job_starts) < expected_count:
                time.sleep(POLL_INTERVAL_SECONDS)
            pipe.send(expected_count)
        pipe.recv()
        pipe.send(job_starts)

    threading.Thread(target=report_progress, daemon=True).start()
    result = adapter_class(url, options).run_worker()
    if inspect.isawaitable(result):
        uvloop.run(result)


class WorkerClient:
    """The trial's end of the pipe to `run_worker_process`."""

    def __init__(self, pipe, job_count):
        self._pipe = pipe
        self._job_count = job_count

    def wait_for_last_start(self):
        self._pipe.recv()

    def fetch_start_times(self):
        """Return the monotonic start time of each job by index. Call `wait_for_last_start` first."""
        self._pipe.send(None)
        starts = self._pipe.recv()
        assert sorted(index for index, _ in starts) == list(range(self._job_count)), "a job was lost, or ran twice"
        return dict(starts)


@contextlib.contextmanager
def start_worker(adapter, job_count):
    """Start a worker process that expects `job_count` jobs, and yield its client once the first has started."""
    context = multiprocessing.get_context("spawn")
    pipe, child_pipe = context.Pipe()
    arguments = (child_pipe, job_count, type(adapter), adapter.url, adapter.options)
    process = context.Process(target=run_worker_process, args=arguments)
    process.start()
    child_pipe.close()
    try:
        pipe.recv()
        yield WorkerClient(pipe, job_count)
    finally:
        process.kill()


async def measure_drain_rate(adapter):
    """Return jobs per second, from the first start until the last outcome is stored."""
    job_count = adapter.options.job_count
    for indexes in batched(range(job_count), DRAIN_ENQUEUE_BATCH_SIZE, strict=False):
        await await_if_needed(adapter.enqueue_many(indexes))
    if not is_sqlite(adapter.url):
        execute_sql(adapter.url, "ANALYZE")

    with start_worker(adapter, job_count) as worker:
        worker.wait_for_last_start()
        while execute_sql(adapter.url, f"SELECT 1 FROM {adapter.jobs_table} LIMIT 1"):
            time.sleep(POLL_INTERVAL_SECONDS)
        finished_at = time.monotonic()
        return job_count / (finished_at - min(worker.fetch_start_times().values()))


async def measure_enqueue_rate(adapter):
    """Return jobs per second from `caller_count` callers, each of which makes one call at a time."""
    caller_count = adapter.options.caller_count
    batch_size = adapter.options.batch_size

    async def enqueue_until(deadline):
        call_count = 0
        while time.monotonic() < deadline:
            if batch_size == 1:
                await await_if_needed(adapter.enqueue(call_count))
            else:
                await await_if_needed(adapter.enqueue_many(range(batch_size)))
            call_count += 1
        return call_count * batch_size

    warm_up_count = await enqueue_until(time.monotonic() + ENQUEUE_WARM_UP_SECONDS)

    started_at = time.monotonic()
    callers = [enqueue_until(started_at + ENQUEUE_DURATION_SECONDS) for _ in range(caller_count)]
    if adapter.options.is_blocking and caller_count > 1:
        with ThreadPoolExecutor(caller_count) as pool:
            job_count = sum(pool.map(asyncio.run, callers))
    else:
        job_count = sum(await asyncio.gather(*callers))
    elapsed_seconds = time.monotonic() - started_at

    ((stored_count,),) = execute_sql(adapter.url, f"SELECT count(*) FROM {adapter.jobs_table}")
    assert stored_count == warm_up_count + job_count, f"stored {stored_count} of {warm_up_count + job_count} jobs"
    return job_count / elapsed_seconds


async def measure_start_latency(adapter):
    """Return milliseconds from a job's due time to its start: the median or, with `is_delayed`, the 99th percentile."""
    is_delayed = adapter.options.is_delayed
    due_times = {}
    await await_if_needed(adapter.enqueue(0))  # Not measured: its start shows that the worker is running.
    with start_worker(adapter, LATENCY_JOB_COUNT + 1) as worker:
        await asyncio.sleep(LATENCY_WARM_UP_SECONDS)
        for index in range(1, LATENCY_JOB_COUNT + 1):
            if is_delayed:
                delay = random.uniform(1, 3)
                due_times[index] = time.monotonic() + delay
                await await_if_needed(adapter.enqueue(index, delay))
                await asyncio.sleep(0)
            else:
                due_times[index] = time.monotonic()
                await await_if_needed(adapter.enqueue(index))
                await asyncio.sleep(LATENCY_ENQUEUE_INTERVAL_SECONDS)
        worker.wait_for_last_start()
        start_times = worker.fetch_start_times()

    latencies = [start_times[index] - due_at for index, due_at in due_times.items()]
    return get_quantile_ms(latencies, 0.99 if is_delayed else 0.5)


async def measure_tick_latency(adapter):
    """Return the 99th percentile of milliseconds from tick to start, when all schedules are due in the same second."""
    tick_timestamp = int(time.time()) + SCHEDULE_SETUP_SECONDS
    due_at = time.monotonic() + tick_timestamp - time.time()
    for index in range(SCHEDULE_COUNT):
        adapter.add_schedule(index, tick_timestamp % 60)
    worker_task = asyncio.create_task(adapter.run_worker())
    assert time.monotonic() < due_at - 1, f"adding {SCHEDULE_COUNT} schedules left under 1 second before their tick"

    while len(job_starts) < SCHEDULE_COUNT and not worker_task.done():
        await asyncio.sleep(TICK_POLL_INTERVAL_SECONDS)
    return get_quantile_ms([started_at - due_at for _, started_at in job_starts], 0.99)


async def measure_import_time(adapter):
    """Return the median milliseconds that the adapter's `import_statement` takes in a new interpreter."""
    script = f"import time; start = time.monotonic(); {adapter.import_statement}; print(time.monotonic() - start)"
    durations = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(IMPORT_SAMPLE_COUNT)]
    return get_quantile_ms(durations, 0.5)


TRIALS = {
    "drain": measure_drain_rate,
    "enqueue": measure_enqueue_rate,
    "start_latency": measure_start_latency,
    "tick_latency": measure_tick_latency,
    "import": measure_import_time,
}


async def main(adapter_name, trial_name, url, options_json):
    adapter_class = pkgutil.resolve_name(ADAPTER_PATHS[adapter_name])
    adapter = adapter_class(url, TrialOptions(**json.loads(options_json)))
    await await_if_needed(adapter.open())
    print(await TRIALS[trial_name](adapter), flush=True)
    os._exit(0)  # Some queues' connection pools are slow to close.


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
