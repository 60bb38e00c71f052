"""Interception of a web server's stop signals."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable

from stoker.hosting.signals import DEFAULT_DEBOUNCE_SECONDS, StopSignals
from stoker.system import STOP_SIGNALS

# A server's master process can take half a second to forward a signal to its workers.
_SERVER_WORKER_DEBOUNCE_SECONDS = 1


def has_sigterm_handler() -> bool:
    return callable(signal.getsignal(signal.SIGTERM))


class ServerSignals(StopSignals):
    """Intercepts the stop signals, on which the server would close its listener immediately, and forwards one later.

    The handlers are installed on construction. `on_signal` runs inside the handler of the first signal, while `on_stop`
    and `on_force_stop` run on the event loop.

    Attributes:
        is_intercepting: False outside the main thread, where signal handlers cannot be installed.
    """

    def __init__(
        self, *, on_signal: Callable[[], object], on_stop: Callable[[], object], on_force_stop: Callable[[], object]
    ) -> None:
        import multiprocessing

        loop = asyncio.get_running_loop()

        def handle_first_signal() -> None:
            on_signal()
            loop.call_soon_threadsafe(on_stop)

        is_server_worker = multiprocessing.parent_process() is not None
        super().__init__(
            on_stop=handle_first_signal,
            on_force_stop=lambda: loop.call_soon_threadsafe(on_force_stop),
            debounce_seconds=_SERVER_WORKER_DEBOUNCE_SECONDS if is_server_worker else DEFAULT_DEBOUNCE_SECONDS,
        )
        self._reserved_signal: signal.Signals | None = None
        self.is_intercepting = threading.current_thread() is threading.main_thread()
        if not self.is_intercepting:
            return
        with contextlib.suppress(NotImplementedError):  # Event loops on Windows have no signal handlers.
            # A handler that is registered on the loop, as granian's is, cannot be read or called. The server therefore
            # keeps its SIGINT handler, through which `forward_to_server` reaches it.
            if loop.remove_signal_handler(signal.SIGTERM):
                self._reserved_signal = signal.SIGINT
        self.install(*(number for number in STOP_SIGNALS if number != self._reserved_signal))

    def forward_to_server(self) -> None:
        """Restore the server's handlers and raise a stop signal, which starts the server's own shutdown."""
        if self.is_intercepting:
            self.restore()
            signal.raise_signal(self._reserved_signal or self.first_signal or signal.SIGTERM)
