"""Parses database URLs. Passwords are split off here, so that no message or log line can contain one."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stoker.errors import ConfigurationError
from stoker.store.backends import BACKENDS, load_backend_module

_FORMAT_REMEDY = f"Use {' or '.join(entry.example_url for entry in BACKENDS.values())}."

_URL_PATTERN = r"(?P<scheme>[A-Za-z0-9]+)(?:\+\w+)?://(?P<remainder>.*)"
_NON_NUMERIC_PORT_PATTERN = r"[^:]*:\d*\D.*"


@dataclass(frozen=True)
class DatabaseUrl:
    """A parsed database URL. Its `str` and `repr` contain no secret."""

    dialect: str  # A key of `BACKENDS`.
    location: str  # An absolute path, or a URL without its secrets.
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    is_file: bool = False  # Whether `location` is a path.

    def is_missing_file(self) -> bool:
        """Return whether the database is a file that the first connection would create."""
        return self.is_file and not Path(self.location).exists()

    def __str__(self) -> str:
        return f"{self.dialect}:///{self.location}" if self.is_file else self.location


class StoreSettings(NamedTuple):
    url: DatabaseUrl
    migrate: bool = True  # Whether the first connection creates or upgrades the schema.
    direct_url: DatabaseUrl | None = None  # Bypasses a connection pooler, for leases and notifications.


def parse_url(url: object) -> DatabaseUrl:
    """Parse a string or an SQLAlchemy `URL`. Errors do not quote `url`, since it may contain a password."""
    if hasattr(url, "render_as_string"):  # SQLAlchemy's URL, whose `str` hides the password.
        url = url.render_as_string(hide_password=False)
    match = re.fullmatch(_URL_PATTERN, url.strip(), re.DOTALL) if isinstance(url, str) else None
    if match is None:
        raise ConfigurationError(f"the database URL does not start with a scheme. {_FORMAT_REMEDY}")
    scheme = match["scheme"].lower()
    for dialect, entry in BACKENDS.items():
        if scheme in entry.schemes:
            parsed_url: DatabaseUrl = load_backend_module(dialect, "url").parse_url(match["remainder"])
            return parsed_url
    raise ConfigurationError(f'there is no store for "{scheme}" URLs. {_FORMAT_REMEDY}')


def create_invalid_port_error() -> ConfigurationError:
    return ConfigurationError(f"the port in the database URL is not a number, or the @ is missing. {_FORMAT_REMEDY}")


def split_credentials(after_scheme: str) -> tuple[str, str]:
    """Return `user:password` and the text after its `@`.

    Passwords are often left unescaped. An ambiguous URL is rejected, since a wrong guess would show the password as a
    host name.
    """
    authority = re.split("[/?]", after_scheme, maxsplit=1)[0]
    path_and_query = after_scheme[len(authority) :]
    if "@" in path_and_query:
        has_credentials = "@" in authority
        is_only_in_query = path_and_query.startswith("/") and "@" not in path_and_query.partition("?")[0]
        if not has_credentials and re.fullmatch(_NON_NUMERIC_PORT_PATTERN, authority):
            # The text after the colon is not a port, so it starts a password that contains "/" or "?".
            authority = after_scheme
            path_and_query = ""
        elif not is_only_in_query or (not has_credentials and ":" in authority):
            raise ConfigurationError(
                "the database URL is ambiguous: an @ in it may or may not end the password. "
                "Write @ as %40, / as %2F and ? as %3F."
            )
    credentials, _, hosts = authority.rpartition("@")
    return credentials, hosts + path_and_query
