"""A child process that cannot outlive its parent. It is spawned, as a fork would copy held locks and open sockets."""

import contextlib
import ctypes
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

from stoker import system
from stoker.runtime.leases import lock_file
from stoker.system.descendants import find_marked_processes, kill_processes
from stoker.system.forks import ParentOnlyHandler
from stoker.system.private_apis import skip_stream_flush

_EXIT_CHECK_INTERVAL_SECONDS = 0.2
_KILL_POLL_INTERVAL_SECONDS = 0.002

_spawn_context = multiprocessing.get_context("spawn")
_reap_lock = threading.Lock()  # Starting one process polls all the others, which is not safe from two threads.


def allocate_shared[T: ctypes.Structure](structure_type: type[T]) -> T:
    """Return a zeroed structure in shared memory, which can be passed to a `ChildProcess` as an argument."""
    return _spawn_context.RawValue(structure_type)


class ChildProcess:
    """Runs `main(pipe, *args)` in a child that shares the lock file `lock_name`."""

    def __init__(self, name: str, lock_name: str, main: Callable[..., object], *args: object) -> None:
        self.pipe, child_pipe = _spawn_context.Pipe()
        self._marker = system.make_tree_marker()
        self._process = _spawn_context.Process(
            target=_run_child, args=(lock_name, self._marker, main, child_pipe, *args), name=name
        )
        # `Process.start` flushes standard output and error, which can block. Only a fork needs that.
        with _reap_lock, child_pipe, skip_stream_flush():
            self._process.start()
        self.pid: int = self._process.pid or 0
        self.sentinel = self._process.sentinel
        self.was_killed = False
        self._exit_code: int | None = None

    def get_exit_code(self) -> int | None:
        with _reap_lock:
            return self._process.exitcode if self._exit_code is None else self._exit_code

    def receive_message(self) -> Any:
        """Return the child's next message, or None once it has exited."""
        try:
            # A process that the child has forked keeps the pipe open, so an exit does not always give an end of file.
            while not wait([self.pipe], _EXIT_CHECK_INTERVAL_SECONDS):
                if self.get_exit_code() is not None and not self.pipe.poll():
                    return None
            return self.pipe.recv()
        except EOFError, OSError:
            return None

    def kill(self) -> None:
        if not self.was_killed:
            self.was_killed = True
            system.kill_process_tree(self.pid)

    def kill_and_wait(self) -> int:
        """Kill whatever is left of the process tree, free the handles, and return the child's exit code."""
        if self._exit_code is None:
            self.kill()
            while (exit_code := self.get_exit_code()) is None:
                time.sleep(_KILL_POLL_INTERVAL_SECONDS)
            self._exit_code = exit_code
            self.pipe.close()
            with _reap_lock:
                self._process.close()
        return self._exit_code

    def kill_descendants(self, timeout: float) -> None:
        """Kill the child's orphans, and wait. Its guard process does so too, but only after `kill_and_wait` returns."""
        with contextlib.suppress(OSError):
            kill_processes(lambda: find_marked_processes(self._marker, process_group=self.pid), timeout)


def _run_child(lock_name: str, marker: str, main: Callable[..., object], *args: object) -> None:
    # Only the parent decides when to stop, although Ctrl-C and systemd signal every process. SIG_IGN would be
    # inherited by a job's own subprocesses.
    for signal_number in system.STOP_SIGNALS:
        signal.signal(signal_number, ParentOnlyHandler(lambda *_: None))
    parent = multiprocessing.parent_process()
    assert parent is not None
    system.kill_on_parent_exit(parent.sentinel, lock_file.acquire_shared(lock_name), marker)
    main(*args)
