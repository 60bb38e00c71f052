"""The structure of stored semaphore names.

A name consists of tab-separated fields, of which the first is its kind. `stoker.jobs` builds the names of the kinds
"key", "limit" and "rate". The kind "parked" belongs to the resolver: see `parking`.
"""

from stoker.store.models import QueuePartition

_SEPARATOR = "\t"
_AFTER_SEPARATOR = "\n"  # The character that follows `_SEPARATOR` in sort order.

RATE_KIND = "rate"
PARKED_KIND = "parked"
PARKED_PREFIX = PARKED_KIND + _SEPARATOR


def get_kind(semaphore: str) -> str:
    kind, _, _ = semaphore.partition(_SEPARATOR)
    return kind


def is_rate_semaphore(semaphore: str) -> bool:
    return semaphore.startswith(RATE_KIND + _SEPARATOR)


def is_parking_semaphore(semaphore: str) -> bool:
    return semaphore.startswith(PARKED_PREFIX)


def get_parking_semaphore(partition: QueuePartition) -> str:
    return f"{PARKED_PREFIX}{partition.queue}{_SEPARATOR}{partition.route}"


def get_rule_prefix(rule_id: str) -> str:
    """Return the prefix that the names of all of a limit's or rate's semaphores share."""
    return rule_id + _SEPARATOR


def get_upper_bound(leading_fields: str) -> str:
    """Return the exclusive upper bound of the names that start with `leading_fields`, which is a kind or a rule id."""
    return leading_fields + _AFTER_SEPARATOR
