"""The division of a shutdown's grace period among its phases."""

from dataclasses import dataclass

_EXIT_FRACTION = 0.15
_MAX_EXIT_SECONDS = 1
_KILL_MARGIN_FRACTION = 0.8

_CLEANUP_FRACTION = 0.3
_MAX_CLEANUP_SECONDS = 5.0
_HOOK_FRACTION = 0.5

# Fractions of `cleanup_seconds`. The first two add up to 1, and the third is part of the second.
_CANCEL_FRACTION = 0.45
_STOP_FRACTION = 0.55
_STOP_MARGIN_FRACTION = 0.1

_COMPONENT_STOP_FRACTION = 0.8
_MIN_COMPONENT_STOP_SECONDS = 0.02


@dataclass(frozen=True)
class ShutdownBudget:
    """The timeouts of a shutdown, all derived from the grace period.

    A budget is applied at two levels. The owner of a process divides the user's grace period, and passes `host_seconds`
    to the `Host`. The host divides its share with a second budget, whose `grace` is that value:

        process   |--------------------- host_seconds ---------------------|-- exit --|
        host      |---------- drain_seconds ----------|-- cleanup_seconds -|
                  | delay |                           |  cancel  |  stop   |

    Attributes:
        grace: Seconds from the stop request to the deadline.
        delay: Seconds at the start of `grace` in which a web server still accepts requests.
    """

    grace: float
    delay: float = 0

    # The process level

    @property
    def host_seconds(self) -> float:
        """The host's share of `grace`. The rest is for ending the process and releasing the jobs on its threads."""
        return self.grace - min((self.grace - self.delay) * _EXIT_FRACTION, _MAX_EXIT_SECONDS)

    @property
    def kill_margin_seconds(self) -> float:
        """How long before its deadline the supervisor kills a worker. A supervised worker has no `delay`."""
        return (self.grace - ShutdownBudget(self.grace).host_seconds) * _KILL_MARGIN_FRACTION

    @property
    def kill_after_seconds(self) -> float:
        """How long after the stop request the supervisor kills a worker that has not exited."""
        return self.grace - self.kill_margin_seconds

    # The host level

    @property
    def cleanup_seconds(self) -> float:
        """The end of `grace`, reserved for cancelling unfinished work, recording it, and stopping services."""
        return min((self.grace - self.delay) * _CLEANUP_FRACTION, _MAX_CLEANUP_SECONDS)

    @property
    def drain_seconds(self) -> float:
        """The start of `grace`, in which the shutdown is announced and work in progress may finish."""
        return self.grace - self.cleanup_seconds

    @property
    def hook_seconds(self) -> float:
        """The timeout of each `on_stopping` hook."""
        return (self.grace - self.delay - self.cleanup_seconds) * _HOOK_FRACTION

    @property
    def cancel_seconds(self) -> float:
        """The part of `cleanup_seconds` for waiting for cancelled work to end."""
        return self.cleanup_seconds * _CANCEL_FRACTION

    @property
    def stop_seconds(self) -> float:
        """The part of `cleanup_seconds` for stopping the components."""
        return self.cleanup_seconds * _STOP_FRACTION

    def compute_stop_timeout(self, remaining_seconds: float) -> float:
        """Return the timeout for stopping one component, with `remaining_seconds` left until the deadline.

        The timeout is a fraction of the available time, so a component that hangs leaves some to those after it.
        """
        available_seconds = remaining_seconds - self.cleanup_seconds * _STOP_MARGIN_FRACTION
        return max(available_seconds * _COMPONENT_STOP_FRACTION, _MIN_COMPONENT_STOP_SECONDS)
