"""The timeouts that decide when a worker counts as dead, unresponsive or unhealthy."""

from dataclasses import dataclass, fields

from stoker.durations import Duration, to_seconds
from stoker.errors import ConfigurationError

_MIN_RENEWALS_PER_LEASE = 3
_SAFETY_MARGIN_DIVISOR = 5


@dataclass(frozen=True, kw_only=True)
class Liveness:
    """Lease and health timeouts, for `Stoker(liveness=...)`. Each is a duration, and is stored in seconds.

    Attributes:
        renew_every: The interval between two heartbeats.
        lease: The minimum lease under `stoker run`. A lease grows with the age of the worker's oldest job.
        unsupervised_lease: The minimum lease under `app.run`, `app.running` and `app.wrap`, where no supervisor
            renews it while a job holds the GIL.
        longest_lease: The maximum to which a lease grows.
        alert_after: How long a worker may be unresponsive, a stopped job keep running, or a job wait with no worker
            to serve it, before an alert is raised.
        replace_after: How long a worker may be unresponsive before the supervisor kills it.
        wedged_after: How long the event loop may be blocked before `/livez` fails.
        signature_timeout: How long a job whose arguments fit no live worker's signature waits, before it fails.

    Raises:
        ConfigurationError: A value is not a positive duration, or a lease is shorter than three times `renew_every`.
    """

    renew_every: float = 2
    lease: float = 10
    unsupervised_lease: float = 60
    longest_lease: float = 300
    alert_after: float = 60
    replace_after: float = 1800
    wedged_after: float = 30
    signature_timeout: float = 3600

    def __post_init__(self) -> None:
        for field in fields(self):
            value: Duration = getattr(self, field.name)
            object.__setattr__(self, field.name, to_seconds(value, field.name, positive=True))
        if min(self.lease, self.unsupervised_lease) < _MIN_RENEWALS_PER_LEASE * self.renew_every:
            raise ConfigurationError(
                f"lease={self.lease:g} and unsupervised_lease={self.unsupervised_lease:g} must each be at least three "
                f"times renew_every={self.renew_every:g}. Lower renew_every."
            )

    @property
    def safety_margin(self) -> float:
        """The seconds before the end of its lease at which a worker stops its jobs."""
        return self.lease / _SAFETY_MARGIN_DIVISOR
