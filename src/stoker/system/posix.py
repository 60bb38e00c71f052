"""The implementation of `stoker.system` for Linux, macOS and the BSDs."""

import contextlib
import errno
import fcntl
import functools
import os
import pwd
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

assert sys.platform != "win32"

if TYPE_CHECKING:
    import asyncio

    import psutil

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

# Unlike `time.monotonic`, this clock advances while the machine is suspended, as the age of a lease does.
clock: Callable[[], float] = functools.partial(
    time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
)

register_at_fork = os.register_at_fork

# A guard process waits for EOF on its standard input, and then kills its process group. A line of input makes it exit
# without killing. It is a shell rather than a thread, so that it acts even while a job holds the GIL, and after its
# owner has been killed. On Linux it also kills the processes that have left the group, which it finds by the tree
# marker in "$1": an environment variable that all descendants inherit.
_GUARD_SCRIPT = """
trap '' TERM INT HUP
read _ && exit
for attempt in 1 2; do
    for file in $(grep -lszx "$1=1" /proc/[0-9]*/environ); do file=${file#/proc/}; kill -s KILL "${file%/*}"; done
done
kill -s KILL 0
"""
_GUARD_NAME = "stoker-guard"
_TREE_MARKER_PREFIX = "STOKER_TREE_"

_EXIT_POLL_INTERVAL_SECONDS = 0.01
_RESERVED_DESCRIPTORS_PERCENT = 10
_MAX_RESERVED_DESCRIPTORS = 100

_guards_by_marker: dict[str, subprocess.Popen[bytes]] = {}


def make_tree_marker() -> str:
    """Return the name of an environment variable that identifies the processes of one tree."""
    return f"{_TREE_MARKER_PREFIX}{os.urandom(8).hex()}"


def _start_guard(
    lock_descriptor: int | None, marker: str, *, stdin: int, process_group: int | None = None
) -> subprocess.Popen[bytes]:
    """Start a guard process. It inherits `lock_descriptor`, so the lock is held until the whole tree is dead."""
    return subprocess.Popen(
        ["/bin/sh", "-c", _GUARD_SCRIPT, _GUARD_NAME, marker],
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        pass_fds=[] if lock_descriptor is None else [lock_descriptor],
        process_group=process_group,
    )


def kill_on_parent_exit(sentinel: int, lock_descriptor: int | None, marker: str) -> None:
    """Have this process and its descendants killed when the parent's end of the pipe `sentinel` closes."""
    os.setsid()
    _guards_by_marker[marker] = _start_guard(lock_descriptor, marker, stdin=sentinel)
    os.environ[marker] = "1"


class ProcessTree:
    """A subprocess and its descendants, which are killed when the `with` block ends or this process dies.

    The tree takes ownership of `lock_descriptor`. Call `detach` to leave the processes running.
    """

    def __init__(self, lock_descriptor: int | None) -> None:
        self._marker = make_tree_marker()
        try:
            self._guard = _start_guard(lock_descriptor, self._marker, stdin=subprocess.PIPE, process_group=0)
        finally:
            if lock_descriptor is not None:
                os.close(lock_descriptor)
        self._is_detached = False
        self._terminated_processes: list[psutil.Process] = []

    def start(self, command: str | list[str], env: dict[str, str], **popen_options: Any) -> subprocess.Popen[bytes]:
        """Start the root process of the tree."""
        # Inherited markers are removed. Otherwise the worker's guard would later kill the processes of a detached tree.
        environment = {name: value for name, value in env.items() if not name.startswith(_TREE_MARKER_PREFIX)}
        environment[self._marker] = "1"
        self._root = subprocess.Popen(command, env=environment, process_group=self._guard.pid, **popen_options)
        return self._root

    def terminate(self, timeout: float) -> None:
        """Send SIGTERM to the process group, and wait up to `timeout` seconds for the whole tree to exit.

        Waiting for the root is not enough: a shell exits immediately, while its child may still be cleaning up.
        """
        self._terminated_processes = _list_process_tree(self._root.pid) if self._root.poll() is None else []
        with contextlib.suppress(OSError):
            os.killpg(self._guard.pid, signal.SIGTERM)
        deadline = clock() + timeout
        while any(map(_is_alive, self._terminated_processes)) and clock() < deadline:
            time.sleep(_EXIT_POLL_INTERVAL_SECONDS)

    def detach(self) -> None:
        """Leave the processes running when the `with` block ends."""
        self._is_detached = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _kill_processes(self._terminated_processes)
        self._guard.communicate(b"\n" if self._is_detached else b"")


def kill_process_tree(pid: int) -> None:
    """Kill the child process `pid`, its process group and its descendants."""
    processes = _list_process_tree(pid)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)
    # Guards are left alive: they detect their owner's exit, and then kill processes that are not in this list.
    _kill_processes([process for process in processes if not _is_guard(process)])


def kill_own_descendants() -> None:
    """Kill what the guard would kill. The caller is about to kill its own process group, which includes the guard."""
    from stoker.system.descendants import find_marked_processes

    own_pid = os.getpid()
    processes = [process for process in _list_process_tree(own_pid) if process.pid != own_pid]
    for marker in _guards_by_marker:
        processes += find_marked_processes(marker)
    _kill_processes([process for process in processes if not _is_guard(process)])


def _list_process_tree(pid: int) -> list[psutil.Process]:
    """Return the process `pid` and its descendants, or an empty list if it does not exist."""
    import psutil

    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(Exception):
        return process.status() != "zombie"
    return False


def _is_guard(process: psutil.Process) -> bool:
    with contextlib.suppress(Exception):
        return _GUARD_NAME in process.cmdline()
    return False


def _kill_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(Exception):  # The process has already exited, or permission is denied.
            process.kill()


def request_process_stop(pid: int) -> None:
    """Ask the process `pid` to shut down gracefully."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)


def resolve_user(user: str | None) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the `Popen` options and the environment for a process that runs as `user`, by default the current user."""
    try:
        account = pwd.getpwnam(user) if user else None
    except KeyError:
        raise ValueError(f'user "{user}" does not exist') from None
    if account is None or account.pw_uid == os.geteuid():
        return {}, dict(os.environ)
    if os.geteuid() != 0:
        raise PermissionError(f'only a worker that runs as root can switch to the user "{user}"')
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    # Another user must not receive the database URL or password.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("STOKER_", "PGPASS"))}
    environment |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}, environment


def are_descriptors_exhausted() -> bool:
    """Return whether this process is within 10% of its limit of open files, and within 100 descriptors of it."""
    soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit == resource.RLIM_INFINITY:
        return False
    try:
        lowest_free_descriptor = os.open("/", os.O_RDONLY)
    except OSError as error:
        return error.errno == errno.EMFILE
    os.close(lowest_free_descriptor)
    reserved_count = min(soft_limit * _RESERVED_DESCRIPTORS_PERCENT // 100, _MAX_RESERVED_DESCRIPTORS)
    return lowest_free_descriptor >= soft_limit - reserved_count


def split_command_line(command_line: str) -> str | list[str]:
    """Convert `command_line` to the form in which `Popen` runs it without a shell."""
    import shlex

    return shlex.split(command_line)


def new_event_loop() -> asyncio.AbstractEventLoop:
    import uvloop

    return uvloop.new_event_loop()


def ensure_lock_directory() -> Path:
    """Return the directory for lock files, creating it if necessary.

    Only the current user can write to the directory. Where possible, it survives a reboot.
    """
    import tempfile

    parent = "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    directory = Path(os.environ.get("STOKER_LOCK_DIR") or Path(parent, f"stoker-{os.getuid()}"))
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user")
    return directory


def acquire_file_lock(path: Path, exclusive: bool = False) -> int:
    """Lock the file until the returned descriptor is closed or the process ends.

    A shared lock is waited for. An `exclusive` lock is not: `BlockingIOError` is raised if the file is locked.
    """
    operation = (fcntl.LOCK_EX | fcntl.LOCK_NB) if exclusive else fcntl.LOCK_SH
    with path.open("rb") as file:
        fcntl.flock(file, operation)
        return os.dup(file.fileno())


def is_file_unlocked(path: Path) -> bool:
    """Return whether the file exists and no process holds a lock on it."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
