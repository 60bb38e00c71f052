"""Decides which fault happens to which target, and when."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from chaos.faults import Target
from chaos.workload import LEASE_SECONDS

MEAN_INTERVAL_SECONDS = 0.35
# Workers take turns to get no new fault, or none would be available for long enough to show a stall.
EXEMPTION_SECONDS = 15
STARTUP_TIMEOUT_SECONDS = 3
STARTUP_FAULT_PROBABILITY = 0.15  # The next fault need not wait for a restarted worker.
WORKER_RECOVERY_SECONDS = 1  # So that some work gets done between one worker's faults.


class Injector:
    def __init__(self, faults, workers, seed):
        self.counts = Counter()
        self.log = []
        self._faults = faults
        self._workers = workers
        self._rng = random.Random(seed)
        self._futures = {}  # The latest fault of each target.

    def inject_faults(self, fault_count):
        """Inject one fault of each kind as soon as its target is free, and random ones otherwise."""
        rng = self._rng
        unused_faults = list(self._faults)
        remaining_count = fault_count
        started_at = time.monotonic()
        with ThreadPoolExecutor(len(self._faults) + 2 * len(self._workers)) as pool:
            while remaining_count:
                time.sleep(rng.expovariate(1 / MEAN_INTERVAL_SECONDS))
                for worker in self._workers:
                    if self._is_free(Target("processes", worker)):
                        worker.ensure_running()
                turn = int((time.monotonic() - started_at) / EXEMPTION_SECONDS)
                exempt_worker = self._workers[turn % len(self._workers)]
                candidates = list(unused_faults)
                if remaining_count > len(unused_faults):
                    candidates += rng.choices(self._faults, [fault.weight for fault in self._faults])
                for fault in candidates:
                    targets = [target for target in fault.targets if target.worker is not exempt_worker]
                    if targets := list(filter(self._is_free, targets)):
                        target = rng.choice(targets)
                        seconds = LEASE_SECONDS * rng.choice([0.1, 0.2, 0.5, 0.9, 1.8])
                        self._futures[target] = pool.submit(self._inject_fault, fault, target, seconds)
                        unused_faults = [other for other in unused_faults if other is not fault]
                        remaining_count -= 1
                        break
        for future in self._futures.values():
            future.result()

    def _is_free(self, target):
        if (future := self._futures.get(target)) is None:
            return True
        if is_done := future.done():
            future.result()  # An error in the harness ends the run.
        return is_done

    def _inject_fault(self, fault, target, seconds):
        started_at = time.monotonic()
        worker = target.worker
        fault.inject(worker, seconds)
        self.counts[fault.name] += 1
        subject = f" of worker {worker.index}" if worker else ""
        self.log.append(f"{started_at:.2f} to {time.monotonic():.2f}: {fault.name}{subject}")
        if target.name == "processes":
            worker.ensure_running()
            if self._rng.random() > STARTUP_FAULT_PROBABILITY:
                worker.wait_until_started(STARTUP_TIMEOUT_SECONDS)
            time.sleep(WORKER_RECOVERY_SECONDS)
