"""Observes the leases of running workers."""

from stoker.store.cluster import leases
from support.waiting import wait_until

_RENEWALS_TO_OUTLAST_SHORT_LEASE = 15  # One lease of `SHORT_LEASES` spans 10 renewals.


def list_leases(app):
    return leases.list_leases(app.context.store_provider.get_store())


def wait_past_lease_duration(app):
    """Wait until the newest worker has renewed its lease for longer than a lease of `SHORT_LEASES` lasts."""
    initial_count = list_leases(app)[-1].heartbeat_count
    wait_until(lambda: list_leases(app)[-1].heartbeat_count > initial_count + _RENEWALS_TO_OUTLAST_SHORT_LEASE)
