"""Handlers for the signals that stop a process."""

import signal
import threading
from collections.abc import Callable
from typing import Any

from stoker.system import STOP_SIGNALS, clock
from stoker.system.forks import ParentOnlyHandler

DEFAULT_DEBOUNCE_SECONDS = 0.1


class StopSignals:
    """Calls `on_stop` for the first stop signal and `on_force_stop` for each later one, inside the signal handler.

    Signals within `debounce_seconds` of the first are ignored: a signal that is sent to a process group arrives again
    when a parent forwards it, and that is not a second request.
    """

    def __init__(
        self,
        on_stop: Callable[[], object],
        on_force_stop: Callable[[], object],
        debounce_seconds: float = DEFAULT_DEBOUNCE_SECONDS,
    ) -> None:
        self.first_signal: signal.Signals | None = None
        self._first_signal_at = 0.0
        self._on_stop = on_stop
        self._on_force_stop = on_force_stop
        self._debounce_seconds = debounce_seconds
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def install(self, *signal_numbers: signal.Signals) -> None:
        """Handle `signal_numbers`, by default all stop signals. Outside the main thread this has no effect."""
        if threading.current_thread() is threading.main_thread():
            for number in signal_numbers or STOP_SIGNALS:
                self._previous_handlers[number] = signal.signal(number, ParentOnlyHandler(self._handle_signal))

    def restore(self) -> None:
        """Restore the handlers that `install` replaced."""
        while self._previous_handlers:
            number, handler = self._previous_handlers.popitem()
            signal.signal(number, handler)

    def _handle_signal(self, number: int, _frame: object) -> None:
        if self.first_signal is None:
            # The time is set first, because a second signal can interrupt this handler between the two assignments.
            self._first_signal_at = clock()
            self.first_signal = signal.Signals(number)
            self._on_stop()
        elif clock() - self._first_signal_at > self._debounce_seconds:
            self._on_force_stop()
