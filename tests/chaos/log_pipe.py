"""A worker's standard output and error: a pipe that is copied to a file, and that can be blocked."""

import contextlib
import os
import select
import threading


class LogPipe:
    def __init__(self, log_path):
        self.log_path = log_path
        fifo_path = log_path.with_suffix(".fifo")
        os.mkfifo(fifo_path)
        # A FIFO can be opened twice, so that this end does not block while the worker's end does.
        self._descriptor = os.open(fifo_path, os.O_RDWR | os.O_NONBLOCK)
        self.worker_descriptor = os.open(fifo_path, os.O_WRONLY)
        self._read_lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._copy_to_file, daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def block_writes(self):
        with self._read_lock:
            for size in (4096, 1):
                with contextlib.suppress(BlockingIOError):
                    while True:
                        os.write(self._descriptor, bytes(size))
            yield

    def close(self):
        self._closed.set()
        self._thread.join()
        os.close(self._descriptor)
        os.close(self.worker_descriptor)

    def _copy_to_file(self):
        with self.log_path.open("wb", buffering=0) as log:
            while select.select([self._descriptor], [], [], 0.1)[0] or not self._closed.is_set():
                with self._read_lock, contextlib.suppress(BlockingIOError):
                    log.write(os.read(self._descriptor, 2**16).replace(b"\0", b""))
