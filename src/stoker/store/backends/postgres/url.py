"""Parses `postgresql://` URLs into the form that libpq accepts."""

import re
from urllib.parse import parse_qsl, unquote, urlencode

from stoker.store.url import DatabaseUrl, create_invalid_port_error, split_credentials

_SECRET_OPTIONS = ("password", "sslpassword")
_SQLALCHEMY_OPTIONS = ("prepared_statement_cache_size", "async_fallback")

_HOST_PATTERN = r"(?:\[[^\]]*\]|[^:,/]*)(?::\d*)?"  # A name or a bracketed IPv6 address, and an optional port.
_HOSTS_AND_PATH_PATTERN = rf"{_HOST_PATTERN}(?:,{_HOST_PATTERN})*(?:/.*)?"


def parse_url(after_scheme: str) -> DatabaseUrl:
    credentials, after_credentials = split_credentials(after_scheme)
    user, _, password = credentials.partition(":")
    secrets = {"password": unquote(password)} if password else {}
    hosts_and_path, _, query = after_credentials.partition("?")
    if not re.fullmatch(_HOSTS_AND_PATH_PATTERN, hosts_and_path):
        raise create_invalid_port_error()

    options = []
    for name, value in parse_qsl(query.replace("+", "%2B")):  # To libpq, a plus sign is not a space.
        if name in _SECRET_OPTIONS:
            secrets[name] = value
        elif name not in _SQLALCHEMY_OPTIONS:
            options.append(("sslmode" if name == "ssl" else name, value))

    location = "postgresql://"
    if user:
        location += user.replace("@", "%40") + "@"
    location += hosts_and_path
    if options:
        location += "?" + urlencode(options, safe="/:,").replace("+", "%20")
    return DatabaseUrl("postgresql", location, secrets)
