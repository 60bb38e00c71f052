"""Applies random operations to each backend, and compares the store with an in-memory model after each operation."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from stoker import Limit, Rate
from stoker.jobs.outcome import RELEASED, SUCCEEDED
from support.store_driver import FAILED, RETRIED

LIMIT_COUNT = 2
RATE_COUNT = 3
RATE_WINDOW_SECONDS = 10
PAUSABLE_QUEUE = "a"
LIST_LIMIT = 1000
OPERATION_COUNT = 300
MAX_DRAIN_ROUNDS = 200


class ConstraintGroup(NamedTuple):
    """Jobs that compete for the same permits. `kind` is "key", "limited", "rated" or "plain"."""

    kind: str
    value: str | int | None = None


@dataclass
class ModelJob:
    """A job's expected state. The state "waiting" stands for scheduled, blocked and ready."""

    name: str
    value: int
    queue: str
    due_at: float
    expires_at: float | None
    key: str | None
    key_window: float
    pending_parent_ids: set[int]
    run_anyway: bool
    state: str = "waiting"
    has_started: bool = False
    finished_at: float = 0
    is_cancelled_by_parent: bool = False

    @property
    def is_live(self):
        return self.state in ("waiting", "running")

    @property
    def group(self):
        if self.key:
            return ConstraintGroup("key", self.key)
        if self.name == "limited":
            return ConstraintGroup("limited", self.value)
        return ConstraintGroup(self.name)


class Model:
    """The rules of keys, limits, rates, prerequisites, expiry and pausing."""

    def __init__(self):
        self.jobs = {}
        self.now = 0
        self.paused_queues = set()
        self.rated_start_times = []

    def find_duplicate_id(self, key):
        """Return the id of the job that deduplicates an enqueue with `key`, or None."""
        if key is None:
            return None
        for job_id, job in self.jobs.items():
            if job.key != key:
                continue
            if job.is_live:
                if job.key_window or not job.has_started:
                    return job_id
            elif job.state != "cancelled" and self.now < job.finished_at + job.key_window:
                return job_id
        return None

    def finish_job(self, job, state, *, is_cancelled_by_parent=False):
        job.state = state
        job.finished_at = self.now
        job.is_cancelled_by_parent = is_cancelled_by_parent

    def retry_job(self, job_id):
        """Restore a finished job, and the descendants that were cancelled because of it."""
        job = self.jobs[job_id]
        for other_id, other in self.jobs.items():
            is_unstarted = other.is_live and not other.has_started
            has_competing_window = other.key_window and (other.is_live or other_id > job_id)
            if other.key == job.key and (is_unstarted or has_competing_window):
                job.key_window = 0
        job.state = "waiting"
        job.due_at = self.now
        job.expires_at = None
        job.has_started = True
        for child_id, child in self.jobs.items():
            if job_id in child.pending_parent_ids and child.state == "cancelled" and child.is_cancelled_by_parent:
                self.retry_job(child_id)

    def resolve_jobs(self):
        """Apply expiry and the outcomes of parents. Parents precede their children, so one pass is enough."""
        for job in self.jobs.values():
            if job.state != "waiting":
                continue
            if job.expires_at is not None and job.expires_at <= self.now:
                self.finish_job(job, "cancelled")
                continue
            for parent_id in list(job.pending_parent_ids):
                parent = self.jobs[parent_id]
                if parent.is_live:
                    continue
                if parent.state == "succeeded" or job.run_anyway:
                    job.pending_parent_ids.remove(parent_id)
                else:
                    self.finish_job(job, "cancelled", is_cancelled_by_parent=True)

    def assert_matches(self, records):
        """Compare the model with `records`, the store's job records by id."""
        assert records.keys() == self.jobs.keys()
        for job_id, job in self.jobs.items():
            assert records[job_id].args == {"value": job.value}
            assert records[job_id].state in self._list_allowed_states(job), (job_id, job)
        self._assert_permit_counts(records)

    def _list_allowed_states(self, job):
        if job.state != "waiting":
            return [job.state]
        if job.due_at > self.now:
            return ["scheduled"]
        if job.pending_parent_ids or self._is_parked(job):
            return ["blocked"]
        return ["blocked", "ready"]

    def _is_parked(self, job):
        """A job in a paused queue must hold no permit that a job in another queue could use."""
        return job.state == "waiting" and job.name != "plain" and job.queue in self.paused_queues

    def _assert_permit_counts(self, records):
        eligible_counts = Counter()
        holder_counts = Counter()
        scheduled_counts = Counter()
        for job_id, job in self.jobs.items():
            state = records[job_id].state
            if state == "scheduled":
                scheduled_counts[job.group] += 1
            is_unblockable = state in ("blocked", "ready") and not job.pending_parent_ids and not self._is_parked(job)
            if state == "running" or is_unblockable:
                eligible_counts[job.group] += 1
                # `rated_start_times` counts the rated jobs that are running.
                if state == "ready" or (state == "running" and job.name != "rated"):
                    holder_counts[job.group] += 1

        for group, eligible_count in eligible_counts.items():
            holder_count = holder_counts[group]
            match group.kind:
                case "key":
                    # A job that waits for a retry may be holding the key.
                    allowed_counts = (0, 1) if scheduled_counts[group] else (1,)
                    assert holder_count in allowed_counts, group
                case "rated":
                    window_start = self.now - RATE_WINDOW_SECONDS
                    recent_start_count = sum(start_time > window_start for start_time in self.rated_start_times)
                    assert holder_count + recent_start_count <= RATE_COUNT
                case "limited":
                    assert holder_count == min(eligible_count, LIMIT_COUNT), group
                case "plain":
                    assert holder_count == eligible_count, group


class Simulation:
    """Applies each operation to both the store and the model."""

    def __init__(self, app, driver, seed):
        self._app = app
        self._driver = driver
        self._random = random.Random(seed)
        self._model = Model()
        self._claimed_jobs = []
        self._jobs_by_name = {
            "plain": app.job(lambda value: None, name="plain"),
            "limited": app.job(lambda value: None, name="limited", limit=Limit(LIMIT_COUNT, per="value")),
            "rated": app.job(lambda value: None, name="rated", rate=Rate(RATE_COUNT, RATE_WINDOW_SECONDS)),
        }

    def apply_random_operation(self):
        weights = {
            self._enqueue_job: 5,
            self._claim_jobs: 3,
            self._finish_run: 6,
            self._cancel_job: 1,
            self._retry_job: 1,
            self._advance_clock: 2,
            self._toggle_pause: 1,
        }
        operation = self._random.choice(list(Counter(weights).elements()))
        operation()
        self._driver.run_resolver()
        self._model.resolve_jobs()

    def assert_store_matches_model(self):
        self._model.assert_matches({record.id: record for record in self._app.jobs.list(limit=LIST_LIMIT)})

    def drain_jobs(self):
        """Run jobs until none is left or `MAX_DRAIN_ROUNDS` have passed, and return the unfinished jobs."""
        self._app.queues.resume(PAUSABLE_QUEUE)
        for _ in range(MAX_DRAIN_ROUNDS):
            for claimed_job in self._claimed_jobs + self._driver.resolve_and_claim():
                self._driver.finish_job(claimed_job)
            self._claimed_jobs.clear()
            self._driver.run_resolver(advance_seconds=RATE_WINDOW_SECONDS)
            unfinished_records = [record for record in self._app.jobs.list(limit=LIST_LIMIT) if not record.finished_at]
            if not unfinished_records:
                break
        return unfinished_records

    def _enqueue_job(self):
        model = self._model
        name = self._random.choice(["plain", *self._jobs_by_name])
        value = self._random.randrange(2)
        queue = self._random.choice([PAUSABLE_QUEUE, "b"])
        delay = self._choose_optional(7, default=0)
        key = self._choose_optional(self._random.choice("kl"), probability=0.6) if name == "plain" else None
        recent_ids = list(model.jobs)[-8:]
        parent_ids = self._choose_optional(self._random.sample(recent_ids, min(len(recent_ids), 2)), default=[])
        expires = None if key or parent_ids else self._choose_optional(20)
        key_window = self._choose_optional(15, default=0) if key else 0
        on_duplicate = self._choose_optional("replace", default="keep") if key else "keep"
        run_anyway = self._choose_optional(True, default=False)

        job = self._jobs_by_name[name].using(queue=queue, delay=delay, key=key, key_window=key_window, expires=expires)
        handle = job.using(on_duplicate=on_duplicate, after=parent_ids, run_anyway=run_anyway).enqueue(value)

        duplicate_id = model.find_duplicate_id(key)
        if duplicate_id is None:
            assert not handle.duplicate
            model.jobs[handle.id] = ModelJob(
                name=name,
                value=value,
                queue=queue,
                due_at=model.now + delay,
                expires_at=None if expires is None else model.now + expires,
                key=key,
                key_window=key_window,
                pending_parent_ids=set(parent_ids),
                run_anyway=run_anyway,
            )
            return
        assert handle.duplicate
        assert handle.id == duplicate_id
        existing = model.jobs[duplicate_id]
        if on_duplicate == "replace" and existing.state == "waiting" and not existing.has_started:
            existing.value = value
            existing.due_at = model.now + delay

    def _claim_jobs(self):
        ready_records = self._app.jobs.list(state="ready", limit=LIST_LIMIT)
        claimable_ids = {record.id for record in ready_records if record.queue not in self._model.paused_queues}
        claim_limit = self._random.randint(1, 4)

        claimed_jobs = self._driver.resolve_and_claim(claim_limit)

        assert len(claimed_jobs) == min(claim_limit, len(claimable_ids))
        for claimed_job in claimed_jobs:
            assert claimed_job.id in claimable_ids
            job = self._model.jobs[claimed_job.id]
            job.state = "running"
            job.has_started = True
            if job.name == "rated":
                self._model.rated_start_times.append(self._model.now)
        self._claimed_jobs += claimed_jobs

    def _finish_run(self):
        if not self._claimed_jobs:
            return
        claimed_job = self._claimed_jobs.pop(self._random.randrange(len(self._claimed_jobs)))
        outcome = self._random.choice([SUCCEEDED, SUCCEEDED, SUCCEEDED, FAILED, RETRIED, RELEASED])

        self._driver.finish_job(claimed_job, outcome)

        job = self._model.jobs[claimed_job.id]
        job.state = "waiting"
        job.due_at = self._model.now + outcome.delay
        if outcome in (SUCCEEDED, FAILED):
            self._model.finish_job(job, outcome.next_state)

    def _cancel_job(self):
        if job_id := self._choose_job_id("waiting"):
            self._app.jobs.cancel(job_id)
            self._model.finish_job(self._model.jobs[job_id], "cancelled")

    def _retry_job(self):
        if job_id := self._choose_job_id("failed", "cancelled"):
            self._app.jobs.retry(job_id)
            self._model.retry_job(job_id)

    def _advance_clock(self):
        seconds = self._random.choice([1, 3, 8])
        self._model.now += seconds
        self._driver.run_resolver(advance_seconds=seconds)

    def _toggle_pause(self):
        if PAUSABLE_QUEUE in self._model.paused_queues:
            self._app.queues.resume(PAUSABLE_QUEUE)
            self._model.paused_queues.remove(PAUSABLE_QUEUE)
        else:
            self._app.queues.pause(PAUSABLE_QUEUE)
            self._model.paused_queues.add(PAUSABLE_QUEUE)

    def _choose_optional(self, value, *, default=None, probability=0.25):
        """Return `value` with `probability`, and `default` otherwise."""
        return value if self._random.random() < probability else default

    def _choose_job_id(self, *states):
        """Return the id of a random job that is in one of `states` and has no rate, or None."""
        job_ids = [job_id for job_id, job in self._model.jobs.items() if job.state in states and job.name != "rated"]
        return self._random.choice(job_ids) if job_ids else None


@pytest.mark.parametrize("seed", range(4))
def test_store_matches_model_under_random_operations(app, driver, seed):
    simulation = Simulation(app, driver, seed)

    for _ in range(OPERATION_COUNT):
        simulation.apply_random_operation()
        simulation.assert_store_matches_model()

    assert simulation.drain_jobs() == []
