"""Reads the text files that are named on the command line."""

import io
from json import detect_encoding  # Distinguishes UTF-8, UTF-16 and UTF-32, with or without a BOM.
from pathlib import Path

from stoker.errors import ConfigurationError

_MAX_FILE_BYTES = 5_000_000


def read_text(path: Path) -> str:
    """Return the file's text. Errors omit the path, which callers add with `prefix_errors`."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigurationError("the file is over the limit of 5 MB. Check the path.")
        return io.TextIOWrapper(io.BytesIO(data), detect_encoding(data)).read()
    except OSError as error:
        raise ConfigurationError(f"the file cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"line {line_number} is neither UTF-8 nor UTF-16. Save the file as UTF-8.") from None
