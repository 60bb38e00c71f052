"""Wakes the dispatcher when the database reports that there may be new work."""

from collections.abc import Callable

from stoker.core.events import EventBus
from stoker.runtime.service_thread import ServiceThread
from stoker.store.backend import NotificationListener


class NotificationThread(ServiceThread):
    name = "notification listener"

    def __init__(self, events: EventBus, listener: NotificationListener, on_notification: Callable[[], None]) -> None:
        super().__init__(events)
        self._listener = listener
        self._on_notification = on_notification

    def run_iteration(self) -> float:
        if self._listener.wait():
            self._on_notification()
        return 0

    def on_exit(self) -> None:
        self._listener.close()
