"""Parses `sqlite://` URLs."""

from pathlib import Path
from urllib.parse import unquote

from stoker.errors import ConfigurationError
from stoker.store.url import DatabaseUrl


def parse_url(after_scheme: str) -> DatabaseUrl:
    path, _, query = after_scheme.partition("?")
    if path in ("", "/", "/:memory:") or "mode=memory" in query:
        raise ConfigurationError("an in-memory SQLite database would lose its jobs. Use a file: sqlite:///stoker.db.")
    if not path.startswith("/"):
        raise ConfigurationError(
            "an SQLite URL needs three slashes before its path: sqlite:///relative.db or sqlite:////absolute/path.db."
        )
    file_name = unquote(path.removeprefix("/")).removeprefix("file:")
    return DatabaseUrl("sqlite", str(Path(file_name).expanduser().resolve()), is_file=True)
