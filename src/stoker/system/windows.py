"""The implementation of `stoker.system` for Windows. `posix.py` documents the interface."""

import asyncio
import contextlib
import errno
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

assert sys.platform == "win32"

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK)

clock: Callable[[], float] = time.monotonic
new_event_loop = asyncio.new_event_loop


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """Do nothing, because Windows has no `fork`."""


def make_tree_marker() -> str:
    return f"STOKER_TREE_{os.urandom(8).hex().upper()}"  # Windows stores variable names in upper case.


def kill_on_parent_exit(sentinel: int, lock_descriptor: int | None, marker: str) -> None:
    from multiprocessing.connection import wait

    os.environ[marker] = "1"

    def watch_parent() -> None:
        wait([sentinel])
        kill_process_tree(os.getpid())

    threading.Thread(target=watch_parent, daemon=True).start()


class ProcessTree:
    def __init__(self, lock_descriptor: int | None) -> None:
        if lock_descriptor is not None:
            os.close(lock_descriptor)
        self._root: subprocess.Popen[bytes] | None = None

    def start(self, command: str | list[str], **popen_options: Any) -> subprocess.Popen[bytes]:
        self._root = subprocess.Popen(command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP, **popen_options)
        return self._root

    def terminate(self, timeout: float = 0) -> None:
        """Kill the processes immediately. Windows has no graceful SIGTERM, so `timeout` is unused."""
        if self._root:
            kill_process_tree(self._root.pid)

    def detach(self) -> None:
        self._root = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()


def kill_process_tree(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.Error):
                process.kill()


def request_process_stop(pid: int) -> None:
    """Do nothing, because a signal would kill the process. A worker polls the stop flag in its shared state."""


def resolve_user(user: str | None) -> tuple[dict[str, Any], dict[str, str]]:
    if user:
        raise PermissionError(f'on Windows a command runs as the worker\'s user, so remove user="{user}"')
    return {}, dict(os.environ)


def are_descriptors_exhausted() -> bool:
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno == errno.EMFILE
    return False


def split_command_line(command_line: str) -> str | list[str]:
    """Only expand variables, because on Windows each program splits its own command line."""
    return os.path.expandvars(command_line)


def ensure_lock_directory() -> Path:
    directory = Path(os.environ.get("STOKER_LOCK_DIR") or Path(tempfile.gettempdir(), "stoker"))
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def acquire_file_lock(path: Path, exclusive: bool = False) -> int:
    if exclusive and not is_file_unlocked(path):
        raise BlockingIOError
    return os.open(path, os.O_RDONLY)


def is_file_unlocked(path: Path) -> bool:
    try:
        path.rename(path)  # This fails while any process has the file open.
    except OSError:
        return False
    return True
