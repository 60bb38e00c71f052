"""Writes log records on a thread of its own, for callers that a full pipe or a stuck handler must not block."""

import contextlib
import contextvars
import logging
import sys
import threading
import time
import traceback
from queue import SimpleQueue

from stoker.formatting import format_duration
from stoker.system import clock, register_at_fork

MAX_QUEUED_RECORDS = 10_000
_POLL_INTERVAL_SECONDS = 0.002
_PROBE_INTERVAL_SECONDS = 0.5


class LogWriter:
    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._reset()
        register_at_fork(after_in_child=self._reset)
        logger.filters.insert(0, self._divert_record)

    def _reset(self) -> None:
        self._queue: SimpleQueue[tuple[logging.LogRecord, contextvars.Context]] = SimpleQueue()
        self._unwritten: set[logging.LogRecord] = set()
        self._dropped_count = 0
        self._thread: threading.Thread | None = None
        self._start_lock = threading.RLock()
        # The idents of threads whose direct calls to the logger are queued too, by the object that requested it.
        self.non_blocking_threads: dict[object, int] = {}

    @property
    def is_idle(self) -> bool:
        return not self._unwritten

    def start(self) -> None:
        """Start the thread, if it is not running. Call this before a signal handler can call `write_later`."""
        with self._start_lock:
            if self._thread is None:
                thread = threading.Thread(target=self._write_queued_records, name="stoker-log", daemon=True)
                thread.start()
                self._thread = thread

    def write_later(self, record: logging.LogRecord) -> None:
        """Queue `record`. This takes none of the logging module's locks, not even to check the level."""
        self.start()
        if len(self._unwritten) >= MAX_QUEUED_RECORDS:
            self._dropped_count += 1
            return
        self._unwritten.add(record)
        self._queue.put((record, contextvars.copy_context()))

    def write_now(self, record: logging.LogRecord) -> None:
        """Write `record` on the calling thread, after the records that are already queued."""
        if self._unwritten and not self._is_thread_non_blocking():
            earlier_records = self._unwritten.copy()
            while not earlier_records.isdisjoint(self._unwritten):
                time.sleep(_POLL_INTERVAL_SECONDS)
        self._logger.handle(record)

    def flush(self, timeout: float) -> bool:
        """Wait up to `timeout` seconds for the queued records, and return whether all were written."""
        deadline = clock() + timeout
        while self._unwritten and clock() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
        return self.is_idle

    def _is_thread_non_blocking(self) -> bool:
        return threading.get_ident() in self.non_blocking_threads.values()

    def _divert_record(self, record: logging.LogRecord) -> bool:
        if not self._is_thread_non_blocking():
            return True
        self.write_later(record)
        return False

    def _write_queued_records(self) -> None:
        while True:
            self._write_record(*self._queue.get())

    def _write_record(self, record: logging.LogRecord, context: contextvars.Context) -> None:
        try:
            if self._logger.isEnabledFor(record.levelno):
                context.run(self._logger.handle, record)
            if self._dropped_count and self._queue.empty():
                dropped_count = self._dropped_count
                self._dropped_count = 0
                self._logger.warning("%d log records were dropped while the log was blocked", dropped_count)
        except BaseException:  # An application's filter or handler raised, and there is no caller to propagate to.
            with contextlib.suppress(Exception):
                traceback.print_exc()
        finally:
            self._unwritten.discard(record)


class LogProbe:
    """Detects a write that does not return, by any thread: it holds the lock of its handler or of its stream."""

    def __init__(self, logger: logging.Logger, timeout: float) -> None:
        self._logger = logger
        self._timeout = timeout
        self._waiting_since: float | None = None
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._probe_until_stopped, name="stoker-log-probe", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def get_health_error(self) -> str | None:
        waiting_since = self._waiting_since
        if waiting_since is None or clock() - waiting_since <= self._timeout:
            return None
        return f"a write has been blocked for {format_duration(clock() - waiting_since)}"

    def _probe_until_stopped(self) -> None:
        while not self._stopped.wait(_PROBE_INTERVAL_SECONDS):
            self._waiting_since = clock()
            self._acquire_each_lock()
            self._waiting_since = None

    def _acquire_each_lock(self) -> None:
        logging.getLogger(self._logger.name)  # Takes the logging module's own lock.
        for handler in (*self._logger.handlers, *logging.root.handlers):
            handler.acquire()
            handler.release()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # The stream is closed, or is not a file.
                stream.buffer.write(b"")
