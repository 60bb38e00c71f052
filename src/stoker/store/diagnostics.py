"""Probes of the database itself, for `stoker doctor`."""

from contextlib import closing, suppress

from stoker.errors import DatabaseError
from stoker.store.backend import OldReader, UnsafeSetting
from stoker.store.store import Store

_NOTIFICATION_ATTEMPT_COUNT = 2


def find_old_readers(store: Store, min_age_seconds: float) -> list[OldReader]:
    """Return a message and a remedy for each reader that keeps the database from reclaiming space."""
    return store.backend.find_old_readers(store.connection, min_age_seconds)


def find_unsafe_settings(store: Store) -> list[UnsafeSetting]:
    """Return a message and a remedy for each server setting with which a crash can lose committed jobs."""
    return store.backend.find_unsafe_settings()


def is_id_sequence_behind(store: Store) -> bool:
    """Return whether the next job would get an id that is in use."""
    return store.connection.is_id_sequence_behind()


def are_notifications_lost(store: Store) -> bool:
    """Return whether the server should deliver notifications, but a test notification does not arrive."""
    if not store.backend.has_server_notifications:
        return False
    with closing(store.create_listener()) as listener, suppress(DatabaseError):
        listener.wait()  # The first call starts listening.
        for _ in range(_NOTIFICATION_ATTEMPT_COUNT):
            with store.connection.transaction() as transaction:
                transaction.notify_workers()
            if listener.wait():
                return False
    return True
