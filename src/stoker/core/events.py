"""The stream of events that a worker emits. Each is written to the log, and then passed to the listeners."""

import logging
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from stoker.core.log_writer import LogWriter

# These are written by the emitting thread: they stay in order with a job's own lines, survive a crash of the process,
# and slow the worker down to the speed of its log. All others are queued, as fencing and lease renewal emit them.
_SYNCHRONOUS_KINDS = frozenset(
    {
        "alert",
        "alert_undelivered",
        "job_cancelled",
        "job_failed",
        "job_released",
        "job_retrying",
        "job_snoozed",
        "job_started",
        "job_succeeded",
        "tick",
        "tick_skipped",
    }
)


def _keep_enabled(logger: logging.Logger) -> None:
    """By default, `dictConfig` and `fileConfig` disable every logger that they do not name, whenever they run."""
    always_false = property(lambda _: False, lambda _logger, _value: None)
    logger.__class__ = type(type(logger).__name__, (type(logger),), {"disabled": always_false})


log = logging.getLogger("stoker")
_keep_enabled(log)
log_writer = LogWriter(log)


class Event(NamedTuple):
    kind: str
    level: int
    message: str
    fields: dict[str, Any]
    traceback: str = ""


class EventBus:
    def __init__(self) -> None:
        self.listeners: list[Callable[[Event], object]] = []

    @property
    def has_info_listeners(self) -> bool:
        """Whether ordinary starts and successes are consumed at all. Emitting them costs more than an empty job."""
        return bool(self.listeners) or log.isEnabledFor(logging.INFO)

    def emit(self, kind: str, level: int, message: str, traceback: str = "", /, **fields: object) -> None:
        event = Event(kind, level, message, fields, traceback)
        for listener in (_write_log, *self.listeners):
            try:
                listener(event)
            except Exception:
                log_later(logging.ERROR, "an event listener failed", sys.exception())


def log_later(level: int, message: str, error: BaseException | None = None) -> None:
    """Log `message`, with the traceback of `error`, without waiting for the write."""
    log_writer.write_later(_make_record(level, message, error=error))


def _write_log(event: Event) -> None:
    is_synchronous = event.kind in _SYNCHRONOUS_KINDS
    if is_synchronous and not log.isEnabledFor(event.level):
        return
    record = _make_record(event.level, event.message, extra={"event": event.kind, **event.fields})
    record.exc_text = event.traceback.rstrip() or None
    if is_synchronous:
        log_writer.write_now(record)
    else:
        log_writer.write_later(record)


def _make_record(
    level: int, message: str, *, error: BaseException | None = None, extra: Mapping[str, object] | None = None
) -> logging.LogRecord:
    exc_info = None if error is None else (type(error), error, error.__traceback__)
    return log.makeRecord(log.name, level, "", 0, message, (), exc_info, extra=extra)
