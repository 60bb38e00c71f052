"""Concurrency limits, rate limits and unique keys, expressed as named semaphores.

A job needs one permit from each of its semaphores to start. A semaphore's name is stored in the database, and has
three parts that are separated by tabs:

    limit   name of the limit, or qualified job name    JSON value of the `per` argument, if any
    rate    name of the rate, or qualified job name     JSON value of the `per` argument, if any
    key     qualified job name                          the unique key
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import msgspec

from stoker.durations import Duration, to_seconds
from stoker.errors import ConfigurationError

# The first part of a semaphore's name. These values are stored, and SQL matches them.
LIMIT_PREFIX = "limit"
RATE_PREFIX = "rate"
KEY_PREFIX = "key"

_MAX_PERMIT_COUNT = 2**31 - 1
_MAX_PER_VALUE_BYTES = 100  # A semaphore's name holds the hash of a longer value.


class Capacity(NamedTuple):
    """A semaphore's capacity. It is stored as a JSON array, so the order of the fields is fixed."""

    permit_count: int
    # For a rate, how long a permit stays in use after the run starts. 0 for a limit, whose permit is released when the
    # run ends.
    window_seconds: float


class Semaphore(NamedTuple):
    """A semaphore that a job needs a permit from. It is stored as a JSON array, so the order of the fields is fixed."""

    name: str
    capacity: Capacity


@dataclass(frozen=True)
class Limit:
    """A concurrency limit across all workers, for a job's `limit` option.

    Jobs over the limit wait as `blocked`, and start by priority and then in the order in which they were enqueued.

    Args:
        count: The maximum number of jobs that run at the same time. At least 1.
        per: The name of one of the job's parameters. The limit then applies separately to each value of that argument.
        name: A name under which all jobs that use it share the limit, in any app. Jobs of one app that share a limit
            must declare the same `count`. By default, each job function has its own limit.

    Raises:
        ConfigurationError: `count` is not a positive 32-bit integer.
    """

    count: int
    _: KW_ONLY
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check_count(self.count, "Limit")

    @property
    def capacity(self) -> Capacity:
        return Capacity(permit_count=self.count, window_seconds=0)


@dataclass(frozen=True)
class Rate:
    """A sliding-window rate limit across all workers, for a job's `rate` option.

    Jobs over the rate wait as `blocked`, and start by priority and then in the order in which they were enqueued.

    Args:
        count: The maximum number of runs that start in any window, including retries. At least 1.
        seconds: The length of the window, in seconds or as a `timedelta`.
        per: The name of one of the job's parameters. The rate then applies separately to each value of that argument.
        name: A name under which all jobs that use it share the rate, in any app. Jobs of one app that share a rate
            must declare the same `count` and `seconds`. By default, each job function has its own rate.

    Raises:
        ConfigurationError: `count` is not a positive 32-bit integer, or `seconds` is not a positive duration.
    """

    count: int
    seconds: Duration
    _: KW_ONLY
    per: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check_count(self.count, "Rate")
        self._get_window_seconds()  # Raises for an invalid duration.

    @property
    def capacity(self) -> Capacity:
        return Capacity(permit_count=self.count, window_seconds=self._get_window_seconds())

    def _get_window_seconds(self) -> float:
        return to_seconds(self.seconds, "Rate seconds", positive=True)


def _check_count(count: object, class_name: str) -> None:
    if type(count) is not int or not 1 <= count <= _MAX_PERMIT_COUNT:
        raise ConfigurationError(f"{class_name} count must be a 32-bit integer of 1 or more, got {count!r}.")


class SemaphoreRule(NamedTuple):
    """A `Limit` or `Rate` as it applies to one job definition. It selects a semaphore for each call's arguments."""

    kind: str  # `LIMIT_PREFIX` or `RATE_PREFIX`.
    name: str
    is_shared: bool  # The rule has an explicit name, so every app that uses that name shares its semaphores.
    capacity: Capacity
    per: str | None

    @classmethod
    def from_option(cls, option: Limit | Rate, job_name: str) -> SemaphoreRule:
        return cls(
            kind=LIMIT_PREFIX if isinstance(option, Limit) else RATE_PREFIX,
            name=option.name or job_name,
            is_shared=bool(option.name),
            capacity=option.capacity,
            per=option.per,
        )

    def get_id(self, app_name: str) -> str:
        """Return the common prefix of the names of this rule's semaphores. `get_rule_id` extracts it from a name."""
        name = self.name if self.is_shared else qualify_name(self.name, app_name)
        return f"{self.kind}\t{name}"

    def get_semaphore(self, app_name: str, arguments: Mapping[str, object]) -> Semaphore:
        """Return the semaphore for a call whose arguments, in JSON types, are `arguments`."""
        per_value = _encode_per_value(arguments.get(self.per)) if self.per else ""
        return Semaphore(f"{self.get_id(app_name)}\t{per_value}", self.capacity)


def _encode_per_value(value: object) -> str:
    encoded = msgspec.json.encode(value, order="sorted")
    if len(encoded) <= _MAX_PER_VALUE_BYTES:
        return encoded.decode()
    from hashlib import sha256

    return sha256(encoded).hexdigest()


def qualify_name(job_name: str, app_name: str) -> str:
    """Return a name for the job that is unique across apps. Names are printable, so none contains the separator."""
    return f"{job_name}\n{app_name}" if app_name else job_name


def get_rule_id(semaphore_name: str) -> str:
    """Return the `SemaphoreRule.get_id` of the rule that produced `semaphore_name`."""
    return semaphore_name.rpartition("\t")[0]


def get_key_semaphore_name(job_name: str, app_name: str, key: str) -> str:
    """Return the name of a unique key's semaphore. It has one permit, which a job keeps through its retries."""
    return f"{KEY_PREFIX}\t{qualify_name(job_name, app_name)}\t{key}"


def is_key_semaphore(semaphore_name: str) -> bool:
    return semaphore_name.startswith(f"{KEY_PREFIX}\t")


_decode_semaphore_list = msgspec.json.Decoder(list[Semaphore]).decode


def decode_semaphores(stored_json: str | None) -> list[Semaphore]:
    """Decode a job's stored semaphores. A corrupt value yields none, as it must not stop the resolver or a worker."""
    try:
        return _decode_semaphore_list(stored_json or "[]")
    except msgspec.MsgspecError:
        return []
