"""The host component for the log: a blocked log fails the probes, and does not delay a shutdown."""

import asyncio
import threading

from stoker.core.events import log, log_writer
from stoker.core.log_writer import LogProbe
from stoker.hosting.host import Component, Host
from stoker.system import clock

_FLUSH_TIMEOUT_SECONDS = 1
_FLUSH_POLL_INTERVAL_SECONDS = 0.002


class LogMonitor(Component):
    name = "the log"

    def __init__(self, blocked_timeout: float) -> None:
        self._probe = LogProbe(log, blocked_timeout)

    async def start(self, host: Host) -> None:
        self._probe.start()

    def get_health_error(self) -> str | None:
        return self._probe.get_health_error()

    def stop_accepting_work(self) -> None:
        # The event loop enforces the shutdown's timeouts, and logs each one that expires.
        log_writer.non_blocking_threads[self] = threading.get_ident()

    async def stop(self) -> None:
        self._probe.stop()
        deadline = clock() + _FLUSH_TIMEOUT_SECONDS
        try:
            while not log_writer.is_idle and clock() < deadline:
                await asyncio.sleep(_FLUSH_POLL_INTERVAL_SECONDS)
        finally:
            log_writer.non_blocking_threads.pop(self, None)
