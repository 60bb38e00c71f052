"""Periodic maintenance.

Prunes old rows, merges batch counters, repairs the id sequence, applies the signature timeout, and raises alerts for
the jobs that no worker serves.
"""

from collections.abc import Callable

from stoker.core.config import AppConfig
from stoker.core.events import EventBus
from stoker.formatting import format_duration
from stoker.runtime.leases import lock_file
from stoker.runtime.service_thread import ServiceThread
from stoker.store.cluster import leases
from stoker.store.cluster.alerts import AlertEvent, record_alerts
from stoker.store.flow.resolver import delete_expired_permits
from stoker.store.jobs import batch_counts, job_queue, partitions, rejections, retention
from stoker.store.models import QueuePartition
from stoker.store.store import Store
from stoker.system import clock

_MIN_CHECK_INTERVAL_SECONDS = 0.2
_ALERT_REPEAT_SECONDS = 3600
_BACKLOG_PAUSE_FACTOR = 5  # Leaves most of the database's time to other work.


class Cleaner(ServiceThread):
    name = "cleaner"

    def __init__(self, events: EventBus, *, store: Store, config: AppConfig) -> None:
        super().__init__(events)
        self._store = store
        self._config = config
        shortest_period = min(
            config.liveness.alert_after,
            config.liveness.signature_timeout,
            config.keep_succeeded_seconds,
            config.keep_failed_seconds,
        )
        self._check_interval_seconds = max(shortest_period / 2, _MIN_CHECK_INTERVAL_SECONDS)
        self._next_check_at = 0.0

    def run_iteration(self) -> float:
        started_at = clock()
        # Each task handles one batch in every iteration, so that no backlog starves the others.
        has_more = [
            retention.prune_expired_rows(self._store),
            batch_counts.merge_deltas(self._store),
            delete_expired_permits(self._store),
        ]
        if started_at >= self._next_check_at and self._run_periodic_checks():
            self._next_check_at = started_at + self._check_interval_seconds
        if any(has_more) or started_at >= self._next_check_at:
            return (clock() - started_at) * _BACKLOG_PAUSE_FACTOR
        return self._next_check_at - clock()

    def _run_periodic_checks(self) -> bool:
        """Return whether the checks are complete, as opposed to having more batches to handle."""
        workers = [lease.info.capabilities for lease in leases.list_leases(self._store) if not lease.is_revoked]

        def is_served(partition: QueuePartition) -> bool:
            return any(capabilities.can_run(partition) for capabilities in workers)

        lock_file.remove_expired()
        job_queue.repair_ids(self._store, [])
        self._alert_unserved_jobs(is_served)
        return not rejections.expire_rejections(self._store, is_served, self._config.liveness.signature_timeout)

    def _alert_unserved_jobs(self, is_served: Callable[[QueuePartition], bool]) -> None:
        paused_queues = partitions.read_paused_queues(self._store)
        events_by_subject = {}
        for partition, waited_seconds in partitions.list_waiting_partitions(self._store):
            is_overdue = waited_seconds > self._config.liveness.alert_after
            if not is_overdue or partition.queue in paused_queues or is_served(partition):
                continue
            problem = "its arguments fit no live worker" if partition.rejected_by else "no live worker serves it"
            message = (
                f'job "{partition.name}" has waited {format_duration(waited_seconds)} in queue "{partition.queue}", '
                f"and {problem}"
            )
            subject = f"{partition.queue}/{partition.name}"
            events_by_subject[subject] = AlertEvent("queue_unserved", subject, message)
        if events_by_subject:
            record_alerts(
                self._store, self._config.name, events_by_subject.values(), deduplication_seconds=_ALERT_REPEAT_SECONDS
            )
