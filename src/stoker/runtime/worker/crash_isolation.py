"""Isolates the jobs whose runs were lost even in a child process, as they may be crashing the whole machine.

A machine runs them one at a time. If the losses continue, the worker runs nothing else beside one for a while, since a
job is failed only for crashes that no other job can have caused.
"""

import os
from collections.abc import Collection

from stoker.jobs.states import EXCLUSIVE_AFTER_LOST_RUNS, SERIALIZE_AFTER_LOST_RUNS
from stoker.runtime.execution.run import Run
from stoker.runtime.leases import lock_file
from stoker.system import clock

_DRAIN_TIMEOUT_SECONDS = 10
_MIN_EXCLUSIVE_SECONDS = 15  # Doubles with each further lost run.
_MAX_EXCLUSIVE_SECONDS = 600
_MAX_DOUBLING_COUNT = 10
_MAX_APP_NAME_HEX_LENGTH = 100


class CrashIsolation:
    def __init__(self, app: str) -> None:
        self._lock_name = f"isolation-{app.encode().hex()[:_MAX_APP_NAME_HEX_LENGTH]}"
        self._lock_descriptor: int | None = None
        self._isolated_run: Run | None = None  # Holds the machine's lock.
        self.pending_run: Run | None = None  # Starts once the worker's other jobs have ended.
        self._drain_deadline = 0.0
        self._exclusive_until = 0.0

    @property
    def blocks_claims(self) -> bool:
        return self.pending_run is not None or (self._isolated_run is not None and clock() < self._exclusive_until)

    def find_runs_to_defer(self, runs: list[Run]) -> list[Run]:
        """Admit one of the runs that need isolation if the machine has no other, and return the rest of them."""
        candidates = [run for run in runs if run.job.lost_count >= SERIALIZE_AFTER_LOST_RUNS]
        if candidates and self._isolated_run is None:
            try:
                self._lock_descriptor = lock_file.acquire_exclusive(self._lock_name)
            except BlockingIOError:
                return candidates
            self._isolated_run = candidates.pop(0)
            if self._isolated_run.job.lost_count >= EXCLUSIVE_AFTER_LOST_RUNS:
                self.pending_run = self._isolated_run
                self._drain_deadline = clock() + _DRAIN_TIMEOUT_SECONDS
        return candidates

    def take_pending_run(self, claimed_runs: Collection[Run], is_stopping: bool) -> Run | None:
        """Return the run that waited for the worker's other jobs, once it may start."""
        run = self.pending_run
        if run is None or (len(claimed_runs) > 1 and clock() < self._drain_deadline and not is_stopping):
            return None
        self.pending_run = None
        doubling_count = min(run.job.lost_count - EXCLUSIVE_AFTER_LOST_RUNS, _MAX_DOUBLING_COUNT)
        self._exclusive_until = clock() + min(_MIN_EXCLUSIVE_SECONDS * 2**doubling_count, _MAX_EXCLUSIVE_SECONDS)
        return run

    def unlock_if_run_recorded(self, claimed_runs: Collection[Run]) -> None:
        """Release the machine's lock once the outcome of the isolated run has been recorded."""
        if self._isolated_run is not None and self._isolated_run not in claimed_runs:
            if self._lock_descriptor is not None:
                os.close(self._lock_descriptor)
            self._isolated_run = None
            self._lock_descriptor = None
            self._exclusive_until = 0
