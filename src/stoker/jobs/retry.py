"""Retry policies, and the exceptions with which a job overrides its policy."""

import math
import random
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from stoker.durations import MAX_DURATION_SECONDS, Duration, to_seconds
from stoker.errors import ConfigurationError

_DEFAULT_INITIAL_DELAY_SECONDS = 10.0
_DEFAULT_MAX_DELAY_SECONDS = 3600.0
_DEFAULT_BACKOFF = 6.0
_DEFAULT_JITTER = 0.2
_MAX_LOG_MULTIPLIER = 100  # Caps `backoff ** exponent` at e ** 100, so that it cannot overflow.


class Abort(Exception):
    """Raise this in a job to fail it without a retry, even if it has attempts left.

    It takes the arguments of any exception. The message of `Abort("unknown customer")` is stored as the job's error.
    """


class Snooze(Exception):
    """Raise this in a job to run it again after `delay`. The run does not count as an attempt.

    Args:
        delay: How long the job stays `scheduled`, in seconds or as a `timedelta`.

    Attributes:
        delay: The delay in seconds.

    Raises:
        ConfigurationError: `delay` is not a duration from 0 to 100 years.
    """

    delay = 0.0  # Applies to a subclass that does not call `__init__`.

    def __init__(self, delay: Duration = 0) -> None:
        self.delay = to_seconds(delay, "Snooze delay")
        super().__init__(self.delay)


@dataclass(frozen=True)
class Retry:
    """A retry policy, for a job's `retries` option.

    By default, retries come after about 10 s, 1 min, 6 min and so on, up to an hour apart. With a `delay`, the
    interval is exact and constant unless `backoff` or `jitter` is passed too. Durations are seconds or a `timedelta`.

    Args:
        count: The maximum number of attempts after the first. 0 disables retries.
        delay: The delay before the first retry, or a function that returns each delay. The function receives the
            number of the failed attempt, from 1, and its exception. `backoff` and `jitter` do not apply to its result.
            If it raises an exception, the default policy's delay applies.
        backoff: The factor, at least 1, by which each delay exceeds the previous one. The default is 6 without
            `delay`, and 1 with it.
        max_delay: The upper bound of every delay. The default is one hour, or `delay` if that is longer. The result of
            a `delay` function has no default bound.
        jitter: The fraction, from 0 to 1, by which each delay varies randomly in either direction. The default is 0.2
            without `delay`, and 0 with it.

    Raises:
        ConfigurationError: An argument has the wrong type or is out of range.
    """

    count: int = 3
    _: KW_ONLY
    delay: Duration | Callable[[int, BaseException], Duration] | None = None
    backoff: float | None = None
    max_delay: Duration | None = None
    jitter: float | None = None

    def __post_init__(self) -> None:
        if type(self.count) is not int or self.count < 0:
            raise ConfigurationError(
                f"retries={self.count!r} is not a count. Pass an integer of at least 0, or a Retry."
            )
        if self.backoff is not None and not (isinstance(self.backoff, int | float) and self.backoff >= 1):
            raise ConfigurationError(f"backoff must be a number of at least 1, got {self.backoff!r}.")
        if self.jitter is not None and not (isinstance(self.jitter, int | float) and 0 <= self.jitter <= 1):
            raise ConfigurationError(f"jitter must be a number from 0 to 1, got {self.jitter!r}.")
        for option, duration in (("delay", self.delay), ("max_delay", self.max_delay)):
            if duration is not None and not callable(duration):
                to_seconds(duration, option)

    def compute_delay(self, attempt: int, error: BaseException) -> float:
        """Return the seconds to wait after attempt number `attempt` failed with `error`.

        An exception from a `delay` function propagates.
        """
        max_delay = None if self.max_delay is None else to_seconds(self.max_delay, "max_delay")
        if callable(self.delay):
            delay = to_seconds(self.delay(attempt, error), "retry delay")
            return min(delay, MAX_DURATION_SECONDS if max_delay is None else max_delay)

        if self.delay is None:
            initial_delay = _DEFAULT_INITIAL_DELAY_SECONDS
            backoff = self.backoff or _DEFAULT_BACKOFF
            jitter = _DEFAULT_JITTER if self.jitter is None else self.jitter
        else:
            initial_delay = to_seconds(self.delay, "delay")
            backoff = self.backoff or 1
            jitter = self.jitter or 0
        if max_delay is None:
            max_delay = max(initial_delay, _DEFAULT_MAX_DELAY_SECONDS)

        delay = initial_delay
        if backoff > 1:
            delay *= backoff ** min(attempt - 1, _MAX_LOG_MULTIPLIER / math.log(backoff))
        jittered_delay = min(delay, max_delay) * (1 + jitter * random.uniform(-1, 1))
        return float(min(jittered_delay, max_delay))
