"""Enqueues the load for both apps, always with version 2 of the workload."""

import contextlib
import itertools
import random
import threading
import time

from chaos.timeline import Acknowledgement
from chaos.workload import APP_NAMES, build_workload
from stoker import DatabaseUnavailable

KEY_COUNT = 3


class Batch:
    """Gives each call a uid, and records the enqueue once it is durable."""

    def __init__(self, app, serial_numbers, timeline):
        self._app = app
        self._serial_numbers = serial_numbers
        self._timeline = timeline
        self._calls = []
        self._keys = []
        self.uids = []

    def add(self, job, *args, key=None):
        uid = f"{self._app.name}-{job.name}-{next(self._serial_numbers)}"
        self._calls.append((job if key is None else job.using(key=key)).bind(uid, *args))
        self._keys.append(key)
        self.uids.append(uid)

    def insert_jobs(self, tx=None):
        return [handle.id for handle in self._app.enqueue_many(self._calls, tx=tx)]

    def record_acknowledgements(self, job_ids):
        now = time.monotonic()
        entries = zip(self.uids, job_ids, self._keys, strict=True)
        self._timeline.acknowledgements.extend([Acknowledgement(uid, job_id, now, key) for uid, job_id, key in entries])

    def enqueue(self):
        job_ids = self.insert_jobs()
        self.record_acknowledgements(job_ids)
        return job_ids


class Producer:
    def __init__(self, url, timeline, seed):
        self.workloads = {name: build_workload(url, name, version=2) for name in APP_NAMES}
        self.stopping = threading.Event()
        self._timeline = timeline
        self._rng = random.Random(seed)
        self._serial_numbers = itertools.count(1)
        self._recent_keyed_ids = {name: [] for name in APP_NAMES}

    def create_batch(self, workload):
        return Batch(workload.app, self._serial_numbers, self._timeline)

    def produce_mixed_jobs(self, job_count, get_progress):
        """Enqueue at least `job_count` jobs, in step with `get_progress`, which goes from 0 to 1."""
        acknowledgements = self._timeline.acknowledgements
        recent_ids = {name: [] for name in APP_NAMES}
        while not self.stopping.is_set() or len(acknowledgements) < job_count:
            time.sleep(0.2)
            (app_name,) = self._rng.choices(APP_NAMES, weights=[3, 2])
            workload = self.workloads[app_name]
            batch = self._create_mixed_batch(workload, recent_ids[app_name] + self._recent_keyed_ids[app_name])
            parent_count = len(batch.uids)
            batch.add(workload.notify)
            batch.add(workload.notify, "sms")  # Version 1 has no such parameter.
            progress = 1 if self.stopping.is_set() else get_progress()
            for _ in range(min(int(job_count * progress) - len(acknowledgements), 2000)):
                batch.add(workload.quick)
            with contextlib.suppress(DatabaseUnavailable):
                recent_ids[app_name] = batch.enqueue()[:parent_count]

    def produce_keyed_jobs(self, app_name):
        """Keyed jobs have their own thread, because an open transaction that holds a key blocks their enqueue."""
        workload = self.workloads[app_name]
        while not self.stopping.wait(0.3):
            batch = self.create_batch(workload)
            for key in self._rng.sample(range(KEY_COUNT), 2):
                batch.add(workload.keyed, key=str(key))
            with contextlib.suppress(DatabaseUnavailable):
                self._recent_keyed_ids[app_name] = batch.enqueue()

    def produce_probes(self, app_name):
        workload = self.workloads[app_name]
        while not self.stopping.wait(0.1):
            batch = self.create_batch(workload)
            batch.add(workload.probe)
            with contextlib.suppress(DatabaseUnavailable):
                batch.enqueue()

    def close(self):
        for workload in self.workloads.values():
            workload.app.close()

    def _create_mixed_batch(self, workload, parent_ids):
        rng = self._rng
        batch = self.create_batch(workload)
        for job in (workload.slow_task, workload.slow_thread, workload.pay, workload.pay):
            batch.add(job, rng.choice([2, 5, 10, 30]))
        if rng.random() < 0.2:
            batch.add(workload.slow_process, 10)
        if rng.random() < 0.1:
            batch.add(workload.slow_task, 120)
        for _ in range(2):
            batch.add(workload.flaky)
        for _ in range(3):
            batch.add(workload.limited, rng.randrange(2))
            if len(parent_ids) >= 3:
                batch.add(workload.quick.using(after=rng.sample(parent_ids, 3)))
        return batch
