"""The `workers` table, which holds one lease for each worker process."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from stoker.store.models import WorkerCapabilities
from stoker.store.sql.dialect import to_json
from stoker.store.sql.templates import NOW, TRUE
from stoker.store.store import Store


class WorkerInfo(Struct, frozen=True):
    """A worker's metadata, which is stored as JSON with its lease."""

    capabilities: WorkerCapabilities
    revision: str  # Identifies the schedules that the worker's code declares.
    concurrency: int
    host: str
    pid: int  # 0 in a placeholder lease.
    # The name of a file on the worker's machine, which the worker and its child processes keep locked.
    lock_name: str

    def __str__(self) -> str:
        return f"worker {self.pid} on {self.host}" if self.pid else "a worker whose lease file was deleted"


class Lease(NamedTuple):
    """One row of the `workers` table."""

    id: int
    info: WorkerInfo
    heartbeat_count: int  # Increases with each renewal. -1 in a placeholder lease.
    duration_seconds: float
    started_at: float
    heartbeat_age_seconds: float  # Time since the last renewal.
    observed_stale_seconds: float  # How long other workers have observed no heartbeat.
    is_stopping: bool
    is_revoked: bool
    health_error: str | None  # An error that keeps recurring in the worker.

    @property
    def is_live(self) -> bool:
        return not self.is_revoked and self.heartbeat_age_seconds < self.duration_seconds


_decode_worker_info = msgspec.json.Decoder(WorkerInfo).decode


def _build_lease_values(worker_id: int, info: WorkerInfo, duration_seconds: float) -> dict[str, object]:
    return {
        "id": worker_id,
        "metadata": to_json(info),
        "heartbeat_count": 0,
        "duration_seconds": duration_seconds,
        "started_at": NOW,
        "renewed_at": NOW,
    }


def create_lease(store: Store, worker_id: int, info: WorkerInfo, duration_seconds: float) -> None:
    store.lease_connection.insert("workers", _build_lease_values(worker_id, info, duration_seconds))


def renew_lease(store: Store, worker_id: int, heartbeat_count: int, duration_seconds: float, is_stopping: bool) -> bool:
    """Record a heartbeat. Return False if the lease is revoked, missing or a placeholder.

    A delayed renewal is rejected by its `heartbeat_count`, so that it cannot shorten a newer renewal.
    """
    renewed_count = store.lease_connection.update(
        "workers",
        {
            "heartbeat_count": heartbeat_count,
            "duration_seconds": duration_seconds,
            "renewed_at": NOW,
            "observed_stale_seconds": 0,
            "stopping": is_stopping,
        },
        ids=[worker_id],
        where=t"heartbeat_count >= 0 AND heartbeat_count < {heartbeat_count} AND NOT revoked",
    )
    return renewed_count > 0


def is_lease_valid(store: Store, worker_id: int) -> bool:
    """Return whether the lease exists and has not been revoked."""
    return bool(store.lease_connection.query(t"SELECT 1 FROM stoker.workers WHERE id = {worker_id} AND NOT revoked"))


def add_placeholder(store: Store, worker_id: int, duration_seconds: float) -> None:
    """Give a worker whose lease was deleted with the lease file `duration_seconds` to restore the lease.

    The placeholder is marked as stopping, so that the worker's runs do not count as lost.
    """
    placeholder_info = WorkerInfo(
        capabilities=WorkerCapabilities(app="", names=frozenset()),
        revision="",
        concurrency=0,
        host="unknown",
        pid=0,
        lock_name="unknown.lock",
    )
    values = _build_lease_values(worker_id, placeholder_info, duration_seconds)
    store.lease_connection.upsert("workers", values | {"heartbeat_count": -1, "stopping": True}, key=["id"])


def restore_lease(store: Store, worker_id: int, info: WorkerInfo, duration_seconds: float, is_stopping: bool) -> bool:
    """Store a lease again after the lease file was deleted. Return False if the lease has been revoked since."""
    store.lease_connection.upsert(
        "workers",
        _build_lease_values(worker_id, info, duration_seconds) | {"stopping": is_stopping},
        key=["id"],
        assignments={
            "metadata": t"excluded.metadata",
            "heartbeat_count": 0,
            "duration_seconds": t"excluded.duration_seconds",
            "renewed_at": t"excluded.renewed_at",
            "observed_stale_seconds": 0,
            "stopping": t"excluded.stopping",
        },
        where=t"NOT stoker.workers.revoked",
    )
    return is_lease_valid(store, worker_id)


def set_health_error(store: Store, worker_id: int, error: str | None) -> None:
    store.lease_connection.update("workers", {"health_error": error}, ids=[worker_id])


def record_stale_time(store: Store, lease: Lease, stale_seconds: float) -> None:
    """Record that `lease` was observed without a heartbeat for `stale_seconds`, unless it has been renewed since."""
    store.lease_connection.update(
        "workers",
        {"observed_stale_seconds": stale_seconds},
        ids=[lease.id],
        where=t"heartbeat_count = {lease.heartbeat_count} AND observed_stale_seconds < {stale_seconds}",
    )


def revoke_lease(store: Store, worker_id: int, heartbeat_count: int | None = None, graceful: bool = False) -> bool:
    """Revoke a lease, unless it has been renewed since `heartbeat_count`, and return whether it was revoked.

    With `graceful`, the worker is marked as stopping, so that its runs do not count as lost.
    """
    revoked_count = store.lease_connection.update(
        "workers",
        {"revoked": True, "stopping": t"stopping OR {graceful}"},
        ids=[worker_id],
        where=TRUE if heartbeat_count is None else t"heartbeat_count = {heartbeat_count}",
    )
    return revoked_count > 0


def delete_lease(store: Store, worker_id: int) -> None:
    store.lease_connection.delete("workers", ids=[worker_id])


def list_leases(store: Store) -> list[Lease]:
    """Return all leases, including expired and revoked ones, oldest first."""
    rows = store.lease_connection.query(
        t"""SELECT id, metadata, heartbeat_count, duration_seconds, started_at, stoker.now() - renewed_at,
            observed_stale_seconds, stopping, revoked, health_error
        FROM stoker.workers ORDER BY started_at"""
    )
    return [
        Lease(
            id=worker_id,
            info=_decode_worker_info(metadata),
            heartbeat_count=heartbeat_count,
            duration_seconds=duration_seconds,
            started_at=started_at,
            heartbeat_age_seconds=heartbeat_age_seconds,
            observed_stale_seconds=observed_stale_seconds,
            is_stopping=bool(is_stopping),
            is_revoked=bool(is_revoked),
            health_error=health_error,
        )
        for (
            worker_id,
            metadata,
            heartbeat_count,
            duration_seconds,
            started_at,
            heartbeat_age_seconds,
            observed_stale_seconds,
            is_stopping,
            is_revoked,
            health_error,
        ) in rows
    ]


def get_file_replacement_count(store: Store) -> int | None:
    """Return how often the lease file has been found deleted or replaced, or None if leases have no file."""
    return store.lease_connection.replacement_count


def is_connection_pooled(store: Store) -> bool:
    """Return whether the lease connection went through a connection pooler when it last opened."""
    return store.lease_connection.is_pooled()
