"""Converts an exception to a record of redacted, bounded text that any database can store."""

import re
import traceback
import zlib
from pathlib import Path
from types import TracebackType

from msgspec import Struct

from stoker.jobs.redaction import NO_SECRETS, Secrets, scrub_text

_MAX_TYPE_NAME_LENGTH = 200
_MAX_MESSAGE_LENGTH = 4_000
_MAX_TRACEBACK_LENGTH = 32_000
_ENTRY_SEPARATOR = "\x1f\x1e\x1f"  # `scrub_text` treats it as whitespace, and ordinary text does not contain it.

# The packages that call a job's function. Their frames are omitted from the start of a traceback.
_CALLER_PACKAGES = ("stoker.runtime", "stoker.hosting")
# Captures a frame's path, and its function name with its first source line.
_FRAME_PATTERN = r'^[ |]*  File "(.*)", line \d+, (in .*(?:\n[ |]*    .*)?)'
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class Failure(Struct, frozen=True):
    """The error of one run.

    Attributes:
        type: The name of the exception's class.
        message: The exception's message, truncated to about 4,000 characters.
        traceback: The formatted traceback, truncated to about 32,000 characters. Empty if there is none.
    """

    type: str
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type

    def compute_cause(self, job_name: str) -> str:
        """Return the hash that groups failures by job, exception type and innermost frame, ignoring the message.

        The hash is stored, so changing its input would split existing groups. Stoker's own frames are therefore
        skipped, as any release may rename or rewrite them.
        """
        frames = [
            frame
            for path, frame in re.findall(_FRAME_PATTERN, self.traceback, re.MULTILINE)
            if not _is_internal_frame(path, frame)
        ]
        identity = (job_name, self.type, frames[-1:])
        return f"{zlib.crc32(repr(identity).encode()):08x}"


def _is_internal_frame(path: str, frame: str) -> bool:
    """The `__init__` that a dataclass generates has no file, and says nothing about where an error came from."""
    is_generated_init = path == "<string>" and frame.startswith("in __init__")
    return is_generated_init or Path(path).is_relative_to(_PACKAGE_DIRECTORY)


def describe_error(error: BaseException, secrets: Secrets = NO_SECRETS) -> Failure:
    """Convert `error` to a `Failure`. `secrets` are scrubbed before truncation, which could leave a part of one."""
    try:
        message = str(error)
    except BaseException:
        message = "<its __str__ raised>"
    entries = _format_traceback_entries(error)
    if secrets:
        # A multi-line secret in an exception's note spans several entries, so they are searched as one string.
        entries = scrub_text(_ENTRY_SEPARATOR.join(entries), secrets).split(_ENTRY_SEPARATOR)
    traceback_text = "".join(to_storable_text(entry, _MAX_MESSAGE_LENGTH) for entry in entries)
    return Failure(
        type=to_storable_text(type(error).__name__, _MAX_TYPE_NAME_LENGTH),
        message=to_storable_text(scrub_text(message, secrets), _MAX_MESSAGE_LENGTH),
        traceback=to_storable_text(traceback_text, _MAX_TRACEBACK_LENGTH),
    )


def _format_traceback_entries(error: BaseException) -> list[str]:
    try:
        return traceback.format_exception(error.__class__, error, _skip_caller_frames(error.__traceback__))
    except BaseException:
        # Formatting runs the exception's own code, and imports modules, which fails if no file descriptor is free.
        return [
            f'  File "{frame.f_code.co_filename}", line {line_number}, in {frame.f_code.co_name}\n'
            for frame, line_number in traceback.walk_tb(error.__traceback__)
        ]


def _skip_caller_frames(frames: TracebackType | None) -> TracebackType | None:
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_CALLER_PACKAGES):
        frames = frames.tb_next
    return frames


def to_storable_text(text: str, max_length: int) -> str:
    """Keep `max_length` characters of `text` by removing its middle, and escape NUL and lone surrogates."""
    if len(text) > max_length:
        half_length = max_length // 2
        removed_count = len(text) - max_length
        text = f"{text[:half_length]} [… {removed_count:,} characters cut …] {text[-half_length:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
