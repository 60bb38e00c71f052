"""The highest id that was issued inside a caller's transaction.

A rollback undoes SQLite's own counter, so this counter is a file next to the database. The file is read and written
only while the database's write lock is held.
"""

import os
import shutil
from contextlib import suppress
from io import FileIO
from pathlib import Path

from stoker.errors import DatabaseError
from stoker.system import clock

_ID_BYTES = 8
_REOPEN_INTERVAL_SECONDS = 0.1


class IssuedIds:
    def __init__(self, database_path: str) -> None:
        self._database_path = database_path
        self._path = Path(f"{database_path}-ids")
        self._file: FileIO | None = None
        self._reopen_at = 0.0

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def read_highest(self) -> int:
        """Return the id, or 0 if there is no file.

        Every enqueue calls this, so the file stays open. It is reopened regularly, in case it has been deleted.
        """
        if self._file is not None and clock() > self._reopen_at:
            self._file.close()
            self._file = None
        if self._file is None:
            if not os.access(self._path, os.R_OK):
                return 0
            self._file = FileIO(self._path)
            self._reopen_at = clock() + _REOPEN_INTERVAL_SECONDS
        self._file.seek(0)
        return int.from_bytes(self._file.read(_ID_BYTES))

    def write_highest(self, job_id: int) -> None:
        try:
            try:
                file = FileIO(self._path, "r+")
            except FileNotFoundError:
                file = FileIO(self._path, "w")
                self._copy_permissions()
            with file:
                file.write(job_id.to_bytes(_ID_BYTES))
        except OSError as error:
            raise DatabaseError(f"cannot write {self._path}: {error.strerror}. Check its permissions.") from None

    def _copy_permissions(self) -> None:
        """Copy the database's mode and owner, as SQLite does for its own files, to give the same accounts access."""
        shutil.copymode(self._database_path, self._path)
        database_stat = Path(self._database_path).stat()
        with suppress(OSError, AttributeError):  # Only root may change the owner, and Windows has none.
            shutil.chown(self._path, database_stat.st_uid, database_stat.st_gid)
