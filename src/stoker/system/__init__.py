"""Operating system facilities, with one interface for POSIX and Windows."""

import contextlib
import os
import signal
import sys
import threading
from typing import NoReturn, TextIO

if sys.platform == "win32":
    from stoker.system import windows as _platform
else:
    from stoker.system import posix as _platform

STOP_SIGNALS = _platform.STOP_SIGNALS
ProcessTree = _platform.ProcessTree
acquire_file_lock = _platform.acquire_file_lock
are_descriptors_exhausted = _platform.are_descriptors_exhausted
clock = _platform.clock
ensure_lock_directory = _platform.ensure_lock_directory
is_file_unlocked = _platform.is_file_unlocked
kill_on_parent_exit = _platform.kill_on_parent_exit
kill_process_tree = _platform.kill_process_tree
make_tree_marker = _platform.make_tree_marker
new_event_loop = _platform.new_event_loop
register_at_fork = _platform.register_at_fork
request_process_stop = _platform.request_process_stop
resolve_user = _platform.resolve_user
split_command_line = _platform.split_command_line

_EXIT_FLUSH_TIMEOUT_SECONDS = 0.25
_SHELL_SIGNAL_OFFSET = 128  # A shell exits with 128 + N if its child was killed by signal N.


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        _flush_stream(stream)


def flush_output_within(timeout: float) -> bool:
    """Flush standard output and error, and return False if either is still blocked after `timeout` seconds."""
    deadline = clock() + timeout
    threads = [
        threading.Thread(target=_flush_stream, args=(stream,), name="stoker-flush", daemon=True)
        for stream in (sys.stdout, sys.stderr)
    ]
    try:
        for thread in threads:
            thread.start()
    except RuntimeError:  # The process is at its thread limit.
        return False
    for thread in threads:
        thread.join(max(deadline - clock(), 0))
    return not any(thread.is_alive() for thread in threads)


def _flush_stream(stream: TextIO) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        stream.flush()


def exit_now(exit_code: int) -> NoReturn:
    """End the process without waiting for its threads, or for output that is blocked."""
    flush_output_within(_EXIT_FLUSH_TIMEOUT_SECONDS)
    os._exit(exit_code)


def kill_own_process_tree() -> NoReturn:
    """Kill this process and all its descendants. The process must have called `kill_on_parent_exit`."""
    if sys.platform == "win32":
        kill_process_tree(os.getpid())
    else:
        try:
            _platform.kill_own_descendants()
        finally:
            os.killpg(0, signal.SIGKILL)
    os._exit(1)


def replace_process(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process, including its threads, with the short-lived `command`. Stop signals stay blocked in it."""
    flush_output_within(_EXIT_FLUSH_TIMEOUT_SECONDS)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    os.execve(command[0], command, environment)


def describe_exit(exit_code: int) -> str:
    """Return a phrase such as "exited with code 1" or, for a negative `exit_code`, "was killed by SIGKILL"."""
    if exit_code < 0 and -exit_code in signal.Signals:
        return f"was killed by {signal.Signals(-exit_code).name}"
    return f"exited with code {exit_code}"


def is_stop_signal_exit(exit_code: int) -> bool:
    """Return whether `exit_code` means that a stop signal killed the process or, if it is a shell, its child."""
    return -exit_code in STOP_SIGNALS or exit_code - _SHELL_SIGNAL_OFFSET in STOP_SIGNALS


def get_memory_bytes(pid: int) -> int:
    """Return the resident set size of the process `pid`, or 0 if it cannot be read."""
    import psutil

    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0
