"""One random sequence of operations has the same observable results on every backend.

MySQL runs the default hot path, and the other two run their own fast versions. Each is compared with SQLite.
"""

import random
from contextlib import closing

import pytest

from stoker import Stoker
from stoker.jobs.outcome import RELEASED
from support.backend_marks import postgres_and_mysql
from support.store_driver import FAILED, RETRIED, StoreDriver, build_success

OPERATION_COUNT = 200
QUEUES = ["default", "mail"]
KEYS = ["k", "K", "k ", "other"]  # The first three are equal under a case-insensitive, padding collation.
BATCHES = ["import", "Import"]
RECORD_FIELDS = ["name", "state", "queue", "priority", "args", "attempt", "result", "key", "batch", "run_at"]


class Simulation:
    """Applies operations to one database. Ids differ between backends, so a job is known by its order of creation."""

    def __init__(self, app, url, seed):
        self._app = app
        self._jobs = [app.job(lambda value: None, name=name) for name in ("first", "second")]
        self._driver = StoreDriver(app, url)
        self._rng = random.Random(seed)
        # Priorities are distinct, because the backends order delayed and unblocked jobs differently within a priority.
        self._unused_priorities = self._rng.sample(range(-500, 500), 1000)
        self._job_ids = []
        self._running_jobs = []

    def apply_random_operation(self):
        """Return the operation's name and result, and the state of the database after it."""
        operations = [self._enqueue_jobs, self._complete_and_claim, self._record_outcome, self._advance_clock]
        (operation,) = self._rng.choices(operations, weights=[4, 4, 1, 2])
        result = operation()
        self._driver.run_resolver()
        return operation.__name__, result, self._read_state()

    def _enqueue_jobs(self):
        calls = [self._bind_random_call() for _ in range(self._rng.choice([1, 1, 2, 5]))]
        handles = self._app.enqueue_many(calls)
        for handle in handles:
            if handle.id not in self._job_ids:
                self._job_ids.append(handle.id)
        return [(self._job_ids.index(handle.id), handle.duplicate) for handle in handles]

    def _bind_random_call(self):
        rng = self._rng
        options = {"queue": rng.choice(QUEUES), "priority": self._unused_priorities.pop()}
        if rng.random() < 0.25:
            options["delay"] = rng.choice([1, 5, 20])
        if rng.random() < 0.3:
            options["batch"] = rng.choice(BATCHES)
        if rng.random() < 0.4:
            options["key"] = rng.choice(KEYS)
            options |= rng.choice([{}, {"key_window": 10}, {"on_duplicate": "replace"}])
        elif self._job_ids and rng.random() < 0.3:
            recent_ids = self._job_ids[-10:]
            options["after"] = rng.sample(recent_ids, min(len(recent_ids), rng.randint(1, 2)))
        return rng.choice(self._jobs).using(**options).bind(rng.randrange(1000))

    def _complete_and_claim(self):
        rng = self._rng
        finished_jobs = [self._pop_running_job() for _ in range(rng.randint(0, len(self._running_jobs)))]
        successes = [build_success(job, result_json=str(rng.randrange(1000))) for job in finished_jobs]
        queues = rng.choice([None, QUEUES[:1], QUEUES[1:]])
        response = self._driver.complete_and_claim(rng.choice([1, 3, 10]), successes=successes, queues=queues)
        claimed_jobs = sorted(response.jobs, key=lambda job: self._job_ids.index(job.id))
        self._running_jobs += claimed_jobs
        claims = [
            (self._job_ids.index(job.id), job.name, job.args, job.attempt, job.claim_number, job.scheduled_for)
            for job in claimed_jobs
        ]
        return response.completed_count, claims

    def _record_outcome(self):
        if self._running_jobs:
            self._driver.record_outcome(self._pop_running_job(), self._rng.choice([FAILED, RETRIED, RELEASED]))

    def _advance_clock(self):
        self._driver.clock.now += self._rng.choice([1, 4, 11])

    def _pop_running_job(self):
        return self._running_jobs.pop(self._rng.randrange(len(self._running_jobs)))

    def _read_state(self):
        records = {
            self._job_ids.index(record.id): {field: getattr(record, field) for field in RECORD_FIELDS}
            for record in self._app.jobs.list(limit=1000)
        }
        return records, {batch.name: batch.counts for batch in self._app.batches.list()}


@postgres_and_mysql
@pytest.mark.parametrize("seed", [1, 2])
def test_random_operations_have_same_results_as_on_sqlite(app, url, sqlite_url, seed):
    with closing(Stoker(sqlite_url)) as sqlite_app:
        reference = Simulation(sqlite_app, sqlite_url, seed)
        simulation = Simulation(app, url, seed)

        for index in range(OPERATION_COUNT):
            assert simulation.apply_random_operation() == reference.apply_random_operation(), f"operation {index}"
