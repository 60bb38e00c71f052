"""Repairs the working directory, which all jobs of a process share."""

import contextlib
import os
import threading
from pathlib import Path


def get_working_directory() -> str | None:
    """Return None if the working directory has been deleted."""
    try:
        return os.getcwd()  # noqa: PTH109 - This runs after each job, and `Path.cwd` costs several times as much.
    except OSError:
        return None


def restore_working_directory(directory: str | None) -> None:
    """Change to `directory`. If it was deleted, create it again, so that relative paths keep their meaning."""
    if directory is not None:
        with contextlib.suppress(OSError):
            Path(directory).mkdir(parents=True, exist_ok=True)
            os.chdir(directory)


def repair_working_directory(directory: str | None) -> bool:
    """Change to `directory` if the working directory was deleted, and return whether that repaired it."""
    if get_working_directory() is not None:
        return False
    restore_working_directory(directory)
    return get_working_directory() is not None


class DirectoryChanges:
    """Undoes the `os.chdir` calls of concurrent runs once the last of them has ended."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._runs: set[object] = set()
        self._original_directory: str | None = None

    def add(self, run: object) -> None:
        """Call this before `run` changes the directory."""
        with self._lock:
            if not self._runs:
                self._original_directory = get_working_directory()
            self._runs.add(run)

    def undo(self, run: object) -> None:
        with self._lock:
            if self._runs == {run}:
                restore_working_directory(self._original_directory)
            self._runs.discard(run)


directory_changes = DirectoryChanges()
