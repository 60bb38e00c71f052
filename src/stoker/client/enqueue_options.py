"""Validates the options of `job.using`, and converts them to what the store takes."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict

from msgspec.structs import replace

from stoker.client.handle import Handle
from stoker.durations import Duration, to_seconds, to_timestamp
from stoker.errors import ConfigurationError
from stoker.jobs.definition import JobDefinition, check_name, check_priority
from stoker.store.models import FlowOptions

_MAX_PREREQUISITES = 250_000
_MAX_JOB_ID = 2**63 - 1

type Prerequisite = Handle[Any] | int


class FlowKeywords(TypedDict, total=False):
    """The keyword arguments of `using` that become `FlowOptions`."""

    expires: Duration | datetime | None
    key: str | None
    on_duplicate: Literal["keep", "replace"]
    key_window: Duration | None
    after: Prerequisite | Iterable[Prerequisite] | None
    run_anyway: bool
    batch: str | None


class EnqueueOptions(FlowKeywords, total=False):
    """All keyword arguments of `using`."""

    tx: object
    delay: Duration | None
    at: datetime | None
    priority: int
    queue: str


class JobRouting(NamedTuple):
    """Which queue a job enters, and when it is due."""

    name: str
    queue: str
    priority: int
    delay_seconds: float = 0
    run_at: float | None = None


def update_routing(routing: JobRouting, options: EnqueueOptions) -> JobRouting:
    """Return `routing` with `options` applied. `delay` and `at` each replace an earlier value of the other."""
    name, queue, priority, delay_seconds, run_at = routing
    delay_option = options.get("delay")
    at_option = options.get("at")
    if delay_option is not None and at_option is not None:
        raise ConfigurationError(f'job "{name}": delay and at are mutually exclusive. Give one.')
    if delay_option is not None:
        delay_seconds = to_seconds(delay_option, "delay")
        run_at = None
    if at_option is not None:
        delay_seconds = 0
        run_at = to_timestamp(at_option, "at")
    if "queue" in options:
        queue = check_name(options["queue"], "queue")
    if "priority" in options:
        priority = check_priority(options["priority"])
    return JobRouting(name, queue, priority, delay_seconds, run_at)


def update_flow_options(
    flow: FlowOptions | None, options: EnqueueOptions, definition: JobDefinition
) -> FlowOptions | None:
    """Return `flow` with `options` applied, or None if all are at their defaults, which allows a faster insert."""
    if options.keys().isdisjoint(FlowKeywords.__optional_keys__):
        return flow
    updated = flow or FlowOptions()
    if "key" in options:
        updated = replace(updated, key=_check_optional_name(options["key"], "key"))
    if "batch" in options:
        updated = replace(updated, batch=_check_optional_name(options["batch"], "batch"))
    if "expires" in options:
        updated = _apply_expiry(updated, options["expires"])
    if "on_duplicate" in options:
        on_duplicate = options["on_duplicate"]
        if on_duplicate not in ("keep", "replace"):
            raise ConfigurationError(f'on_duplicate={on_duplicate!r} is unknown. Pass "keep" or "replace".')
        updated = replace(updated, replace=on_duplicate == "replace")
    if "key_window" in options:
        window_seconds = to_seconds(options["key_window"] or 0, "key_window")
        if window_seconds and not definition.keep:
            raise ConfigurationError(
                f'job "{definition.name}" has keep=False, but key_window needs its history record. Remove one.'
            )
        updated = replace(updated, key_window=window_seconds or None)
    if "after" in options:
        updated = replace(updated, after=_get_prerequisite_ids(options["after"]))
    if "run_anyway" in options:
        run_anyway = options["run_anyway"]
        if not isinstance(run_anyway, bool):
            raise ConfigurationError(f"run_anyway must be True or False, got {run_anyway!r:.80}.")
        updated = replace(updated, ignore_failure=run_anyway)
    return None if updated == FlowOptions() else updated


def _check_optional_name(value: str | None, option: str) -> str | None:
    return None if value is None else check_name(value, option)


def _apply_expiry(flow: FlowOptions, expires: Duration | datetime | None) -> FlowOptions:
    if expires is None:
        return replace(flow, expires_at=None, expires_in=None)
    if isinstance(expires, datetime):
        return replace(flow, expires_at=to_timestamp(expires, "expires"), expires_in=None)
    return replace(flow, expires_at=None, expires_in=to_seconds(expires, "expires", positive=True))


def _get_prerequisite_ids(after: object) -> tuple[int, ...]:
    """Return the distinct job ids in the option `after`, in order."""
    if after is None:
        return ()
    prerequisites = after if isinstance(after, Iterable) and not isinstance(after, str | bytes) else [after]
    job_ids: dict[int, None] = {}
    for prerequisite in prerequisites:
        if isinstance(prerequisite, Handle):
            if not prerequisite._job.definition.keep:
                raise ConfigurationError(
                    f"after: {prerequisite!r} has keep=False, so it stores no outcome to wait for. Remove keep=False."
                )
            job_ids[prerequisite.id] = None
        elif type(prerequisite) is int and 0 < prerequisite <= _MAX_JOB_ID:
            job_ids[prerequisite] = None
        else:
            raise ConfigurationError(f"after takes handles or ids of jobs, got {prerequisite!r:.80}.")
    if len(job_ids) > _MAX_PREREQUISITES:
        raise ConfigurationError(
            f"after has {len(job_ids):,} jobs, over the limit of {_MAX_PREREQUISITES:,}. "
            "Split them among intermediate jobs, and wait for those."
        )
    return tuple(job_ids)
