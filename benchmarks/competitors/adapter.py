"""The interface through which a trial drives a job queue."""

import time
from typing import NamedTuple

job_starts: list[tuple[int, float]] = []  # The index and the monotonic start time of each job that this process ran.


def record_start(index):
    """The whole body of every job."""
    job_starts.append((index, time.monotonic()))


class TrialOptions(NamedTuple):
    concurrency: int = 100
    use_threads: bool = False  # Jobs are `def` functions instead of `async def`.
    keep_history: bool = True
    job_count: int = 0  # To drain.
    caller_count: int = 1  # Of concurrent enqueuers.
    batch_size: int = 1  # Jobs per enqueue call.
    is_blocking: bool = False  # Enqueue through the sync API, with a thread for each caller.
    is_delayed: bool = False  # Measure the start of delayed jobs instead of immediate ones.


class Adapter:
    """A subclass defines those of these methods that its trials call.

    - `enqueue(index, delay=0)` and `enqueue_many(indexes)`, sync or async.
    - `add_schedule(index, second)`, for a schedule that fires at `second` of every minute.
    - `run_worker()`, sync or async, which never returns.
    """

    import_statement = ""  # What an application that uses the queue starts with.
    jobs_table = ""  # The table of unfinished jobs.

    def __init__(self, url, options):
        self.url = url
        self.options = options

    def open(self):
        """Create the schema, and connect for enqueueing. An override may be async."""
