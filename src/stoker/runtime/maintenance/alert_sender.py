"""Delivers stored alerts, once for the cluster, to the log and to every alert target."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from stoker.core.alerts import Alert
from stoker.core.config import AppConfig
from stoker.core.events import EventBus
from stoker.core.registry import AlertTarget, Registry
from stoker.hosting.injection.introspection import get_callable_name
from stoker.hosting.tasks import call_and_report_errors
from stoker.hosting.thread_pool import ThreadPool
from stoker.jobs.failure import describe_error
from stoker.runtime.service_thread import TimerThread
from stoker.store.cluster import alerts
from stoker.store.cluster.alerts import PendingAlert
from stoker.store.store import Store

_TARGET_TIMEOUT_SECONDS = 30
_INITIAL_RETRY_SECONDS = 2
_MAX_BACKOFF_EXPONENT = 20
_CLOCK_TOLERANCE_SECONDS = 0.001
_MIN_DELAY_SECONDS = 0.005
_MAX_MESSAGE_LINES = 10


class AlertSender(TimerThread):
    name = "alert sender"

    def __init__(
        self,
        events: EventBus,
        *,
        store: Store,
        config: AppConfig,
        registry: Registry,
        loop: asyncio.AbstractEventLoop,
        on_sent: Callable[[], None],
    ) -> None:
        super().__init__(events)
        self._store = store
        self._config = config
        self._registry = registry
        self._loop = loop
        self._on_sent = on_sent
        self._thread_pool = ThreadPool("stoker-alert")

    def process_due_work(self) -> float:
        # The keys are stored, to track what each target has received.
        senders: dict[str, Callable[[Alert], bool]] = {"log": self._log_alert}
        for index, target in enumerate(self._registry.get_alert_targets()):
            senders[f"{index} {get_callable_name(target)}"] = partial(self._call_target, target)
        claim_timeout = _TARGET_TIMEOUT_SECONDS * len(senders)
        if pending_alerts := alerts.claim_due_alerts(self._store, self._config.name, claim_timeout):
            for target_key, send in senders.items():
                self._send_new_events(target_key, send, pending_alerts)
            alerts.save_delivery_state(self._store, self._config.name, pending_alerts, list(senders))
        self._on_sent()
        return _MIN_DELAY_SECONDS

    def _send_new_events(
        self, target_key: str, send: Callable[[Alert], bool], pending_alerts: list[PendingAlert]
    ) -> None:
        """Each target has its own delivery state, so one that keeps failing delays no other."""
        due_alerts: list[tuple[PendingAlert, int]] = []
        for pending in pending_alerts:
            sent_count, suppressed_until = pending.delivery_state.get(target_key, (0, 0))
            if pending.event_count > sent_count and suppressed_until <= pending.now + _CLOCK_TOLERANCE_SECONDS:
                due_alerts.append((pending, sent_count))
        if not due_alerts:
            return
        unsent = [pending._replace(event_count=pending.event_count - sent_count) for pending, sent_count in due_alerts]
        was_delivered = send(_merge_alerts(self._config.name, unsent))

        window = self._config.alert_window_seconds
        for pending, sent_count in due_alerts:
            if was_delivered:
                pending.delivery_state[target_key] = (pending.event_count, pending.now + window)
            else:
                backoff = _INITIAL_RETRY_SECONDS * 2 ** min(pending.tries - 1, _MAX_BACKOFF_EXPONENT)
                retry_delay = min(backoff, max(window, _INITIAL_RETRY_SECONDS))
                pending.delivery_state[target_key] = (sent_count, pending.now + retry_delay)

    def _log_alert(self, alert: Alert) -> bool:
        self._events.emit("alert", logging.ERROR, f"alert: {alert.message}", alert=alert.kind, count=alert.count)
        return True

    def _call_target(self, target: AlertTarget, alert: Alert) -> bool:
        """Return whether `target` accepted the alert in time."""

        async def call_with_timeout() -> None:
            call = self._registry.providers.call(self._thread_pool, target, alert)
            await asyncio.wait_for(call, _TARGET_TIMEOUT_SECONDS)

        def log_error(exc_info: BaseException) -> None:
            failure = describe_error(exc_info)
            message = f"an alert did not reach {get_callable_name(target)}, and will be sent again: {failure}"
            self._events.emit("alert_undelivered", logging.ERROR, message, failure.traceback)

        future = asyncio.run_coroutine_threadsafe(call_and_report_errors(call_with_timeout, log_error), self._loop)
        return future.result() is None


def _merge_alerts(app: str, pending_alerts: list[PendingAlert]) -> Alert:
    lines = []
    for pending in pending_alerts[:_MAX_MESSAGE_LINES]:
        suffix = f" (and {pending.event_count - 1:,} more like it)" if pending.event_count > 1 else ""
        lines.append(pending.event.message + suffix)
    if omitted_alerts := pending_alerts[_MAX_MESSAGE_LINES:]:
        lines.append(f"and {sum(pending.event_count for pending in omitted_alerts):,} more")
    return Alert(
        kind=pending_alerts[0].event.kind,
        message="\n".join(lines),
        count=sum(pending.event_count for pending in pending_alerts),
        subjects=[pending.event.subject for pending in pending_alerts],
        app=app,
    )
