"""Fires due schedules, and keeps the stored ones in line with the running code. Every worker does: none is leader.

A job in the state `scheduled` is not this module's concern: the claim makes it `ready` once it is due.
"""

import logging
import math
from collections.abc import Callable

from stoker.core.events import EventBus
from stoker.durations import to_datetime
from stoker.runtime.service_thread import TimerThread
from stoker.store.cluster import leases
from stoker.store.cluster.leases import Lease
from stoker.store.schedules import firing, revisions
from stoker.store.schedules.firing import FiringResult
from stoker.store.schedules.revisions import AppRevision
from stoker.store.store import Store
from stoker.system import clock

_MIN_DELAY_SECONDS = 0.005
_LOCKED_RETRY_SECONDS = 0.05
_RECONCILE_RETRY_SECONDS = 1


class Scheduler(TimerThread):
    name = "scheduler"

    def __init__(self, events: EventBus, *, store: Store, revision: AppRevision, on_fired: Callable[[], None]) -> None:
        super().__init__(events)
        self._store = store
        self._revision = revision
        self._on_fired = on_fired
        self._live_revisions: set[str] = set()
        self._reconciled_revisions: set[str] | None = None
        self._reconcile_retry_at = math.inf

    def observe_leases(self, all_leases: list[Lease]) -> None:
        self._live_revisions = self._find_live_revisions(all_leases)
        if self._live_revisions != self._reconciled_revisions:
            self.wake()

    def reconcile_schedules(self) -> None:
        def read_live_revisions() -> set[str]:
            self._live_revisions = self._find_live_revisions(leases.list_leases(self._store))
            return self._live_revisions

        if self._reconciled_revisions is None:
            revisions.register_revision(self._store, self._revision)
        is_complete = revisions.reconcile_schedules(self._store, self._revision.app, read_live_revisions)
        self._reconciled_revisions = self._live_revisions
        self._reconcile_retry_at = math.inf if is_complete else clock() + _RECONCILE_RETRY_SECONDS

    def run_iteration(self) -> float:
        if self._live_revisions != self._reconciled_revisions or clock() >= self._reconcile_retry_at:
            self.reconcile_schedules()
        return min(super().run_iteration(), self._reconcile_retry_at - clock())

    def process_due_work(self) -> float:
        result = firing.fire_due_schedules(self._store, self._revision.app)
        self._on_fired()  # The dispatcher claims the jobs, and learns when the next tick is due.
        self._log_ticks(result)
        return _MIN_DELAY_SECONDS if result.schedule_count else _LOCKED_RETRY_SECONDS

    def _find_live_revisions(self, all_leases: list[Lease]) -> set[str]:
        workers = [lease.info for lease in all_leases if not lease.is_revoked and not lease.is_stopping]
        app_workers = [worker for worker in workers if worker.capabilities.app == self._revision.app]
        return {self._revision.revision, *(worker.revision for worker in app_workers)}

    def _log_ticks(self, result: FiringResult) -> None:
        if self._events.has_info_listeners:
            for name, tick, job_id in result.jobs:
                message = f'schedule "{name}" made job {job_id} for {_format_tick(tick)}'
                self._events.emit("tick", logging.INFO, message, schedule=name, job_id=job_id)
        for name, skip in result.skips:
            cause = "an earlier run has not ended" if skip.reason == "overlap" else "no worker was running in time"
            subject = "the tick of" if skip.tick_count == 1 else f"{skip.tick_count:,} ticks from"
            message = f'schedule "{name}" skipped {subject} {_format_tick(skip.first_tick)}: {cause}'
            self._events.emit("tick_skipped", logging.WARNING, message, schedule=name, reason=skip.reason)


def _format_tick(tick: float) -> str:
    return f"{to_datetime(tick):%Y-%m-%d %H:%M:%S} UTC"
