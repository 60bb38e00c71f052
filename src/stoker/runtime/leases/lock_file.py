"""Lock files, which prove a worker's death without waiting for its lease to expire.

A worker and its children hold a shared lock on one file. If the file exists and is unlocked, all of them have exited.
"""

import contextlib
import os
import secrets
import time
from pathlib import Path

from stoker import system

_RETENTION_SECONDS = 30 * 86400
_POLL_INTERVAL_SECONDS = 0.005


def generate_name() -> str:
    return f"{secrets.token_hex(12)}.lock"


def _get_path(name: str) -> Path:
    return system.ensure_lock_directory() / Path(name).name


def create(name: str) -> None:
    """Only the worker may create its file. One that a child recreated would look abandoned once that child exits."""
    with contextlib.suppress(OSError):
        _get_path(name).touch(0o600)


def acquire_shared(name: str) -> int | None:
    """Return the locked descriptor, or None on a machine with no writable directory, where only leases detect death."""
    try:
        return system.acquire_file_lock(_get_path(name))
    except OSError:
        return None


def acquire_exclusive(name: str) -> int | None:
    """Like `acquire_shared`, but raises `BlockingIOError` if another process holds the lock."""
    create(name)
    try:
        return system.acquire_file_lock(_get_path(name), exclusive=True)
    except BlockingIOError:
        raise
    except OSError:
        return None


def is_abandoned(name: str) -> bool:
    try:
        return system.is_file_unlocked(_get_path(name))
    except OSError:
        return False


def _is_held(name: str) -> bool:
    try:
        path = _get_path(name)
        return path.exists() and not system.is_file_unlocked(path)
    except OSError:
        return False


def wait_until_released(name: str, timeout: float) -> None:
    """Wait up to `timeout` seconds for every process that shares the lock to exit."""
    deadline = system.clock() + timeout
    while _is_held(name) and system.clock() < deadline:
        time.sleep(_POLL_INTERVAL_SECONDS)


def remove(name: str, descriptor: int | None = None) -> None:
    with contextlib.suppress(OSError):
        if descriptor is not None:
            os.close(descriptor)
        _get_path(name).unlink()


def remove_expired() -> None:
    """Delete the abandoned files that no rescuer has removed within the retention period."""
    with contextlib.suppress(OSError):
        for path in system.ensure_lock_directory().glob("*.lock"):
            if path.stat().st_mtime < time.time() - _RETENTION_SECONDS and system.is_file_unlocked(path):
                path.unlink()
