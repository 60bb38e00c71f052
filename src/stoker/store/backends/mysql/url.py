"""Parses `mysql://` and `mariadb://` URLs, with the options of PyMySQL, mysqlclient and MySQL's own clients."""

import re
from collections.abc import Iterable, Mapping
from enum import IntEnum
from urllib.parse import parse_qsl, quote, unquote, urlencode

from stoker.errors import ConfigurationError
from stoker.store.url import DatabaseUrl, create_invalid_port_error, split_credentials


class TlsMode(IntEnum):
    """The values of `ssl_mode`, from the weakest to the strongest."""

    DISABLED = 0
    PREFERRED = 1
    REQUIRED = 2
    VERIFY_CA = 3
    VERIFY_IDENTITY = 4


_ADDRESS_PATTERN = r"(?P<host>\[[^\]]*\]|[^:/]*)(?::(?P<port>[0-9]*))?(?:/(?P<database>.*))?"
_MAX_PORT = 65535

_SECRET_OPTIONS = ("password", "ssl_key_password")
_TLS_FILE_OPTIONS = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_cipher")
# The weakest mode that each boolean option allows when it is true.
_MODES_BY_TLS_FLAG = {
    "ssl": TlsMode.REQUIRED,
    "ssl_verify_cert": TlsMode.VERIFY_CA,
    "ssl_verify_identity": TlsMode.VERIFY_IDENTITY,
}
_SUPPORTED_OPTIONS = frozenset(
    [
        *("user", "host", "port", "database", "unix_socket", "connect_timeout"),
        *("read_default_file", "read_default_group", "ssl_mode", "ssl_disabled"),
        *_SECRET_OPTIONS,
        *_TLS_FILE_OPTIONS,
        *_MODES_BY_TLS_FLAG,
    ]
)
# These configure an application's own sessions or its driver. Stoker's sessions have their own settings.
_IGNORED_OPTIONS = frozenset(
    [
        *("autocommit", "charset", "collation", "init_command", "isolation_level", "sql_mode", "time_zone"),
        *("async_fallback", "binary_prefix", "client_flag", "compress", "conv", "cursorclass", "local_infile"),
        *("max_allowed_packet", "multi_statements", "program_name", "read_timeout", "use_unicode", "write_timeout"),
        *("auth_plugin", "local_infile_dir", "reconnect"),
    ]
)
_OPTION_ALIASES = {
    "db": "database",
    "passwd": "password",
    "socket": "unix_socket",
    "ssl_check_hostname": "ssl_verify_identity",
    "ssl_password": "ssl_key_password",
    "ssl_verify_mode": "ssl_verify_cert",
    "ssl_verify_server_cert": "ssl_verify_identity",
    "sslca": "ssl_ca",
    "sslcert": "ssl_cert",
    "sslkey": "ssl_key",
    "sslmode": "ssl_mode",
}
_MODE_ALIASES = {"DISABLE": "DISABLED", "PREFER": "PREFERRED", "REQUIRE": "REQUIRED", "VERIFY_FULL": "VERIFY_IDENTITY"}
_TRUE_VALUES = ("", "1", "on", "required", "true", "yes")  # An option with no value, as in `?ssl`, is true.
_FALSE_VALUES = ("0", "false", "no", "none", "off")


def parse_url(after_scheme: str) -> DatabaseUrl:
    options = _parse_options(after_scheme)
    resolve_tls_mode(options)  # Rejects an invalid value now rather than on the first connection.
    secrets = {name: options.pop(name) for name in _SECRET_OPTIONS if name in options}

    location = "mysql://"
    if user := options.pop("user", ""):
        location += quote(user, safe="") + "@"
    host = options.pop("host", "")
    location += f"[{host}]" if ":" in host else quote(host, safe="")
    if port := options.pop("port", ""):
        location += f":{port}"
    location += "/" + quote(options.pop("database", ""), safe="")
    if options:
        location += "?" + urlencode(options, safe="/", quote_via=quote)
    return DatabaseUrl("mysql", location, secrets)


def extract_options(url: DatabaseUrl) -> dict[str, str]:
    """Return every part of `url`, including its secrets, by its canonical option name."""
    return _parse_options(url.location.removeprefix("mysql://")) | url.secrets


def normalize_option_name(name: str) -> str:
    name = name.lower().replace("-", "_")
    return _OPTION_ALIASES.get(name, name)


def normalize_options(options: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the options that Stoker uses by their canonical names, and raise for an unknown or invalid one."""
    normalized: dict[str, str] = {}
    for original_name, value in options:
        name = normalize_option_name(original_name)
        if name in _IGNORED_OPTIONS:
            continue
        if name not in _SUPPORTED_OPTIONS:
            raise ConfigurationError(
                f'the MySQL option "{original_name}" is not supported. '
                f"Remove it, or use one of {', '.join(sorted(_SUPPORTED_OPTIONS))}."
            )
        if not value and name not in (*_MODES_BY_TLS_FLAG, *_TLS_FILE_OPTIONS, "ssl_mode"):
            continue
        if normalized.setdefault(name, value) != value:
            raise ConfigurationError(f'the MySQL option "{name}" has two different values. Remove one of them.')
    if not re.fullmatch("[0-9]{1,5}", port := normalized.get("port", "0")) or int(port) > _MAX_PORT:
        raise create_invalid_port_error()
    if not re.fullmatch("[1-9][0-9]{0,5}", timeout := normalized.get("connect_timeout", "1")):
        raise ConfigurationError(f'connect_timeout is "{timeout}". Use a positive whole number of seconds.')
    return normalized


def resolve_tls_mode(options: Mapping[str, str]) -> TlsMode:
    """Return the strongest mode that any option requests.

    Drivers disagree on what a CA certificate alone implies, so it gets the strictest of their meanings: the host name
    is verified too, unless `ssl_mode` or a flag says otherwise.
    """
    flags = {name: _parse_boolean(name, options[name]) for name in _MODES_BY_TLS_FLAG if name in options}
    stated_mode = _parse_tls_mode(options["ssl_mode"]) if "ssl_mode" in options else None
    requested_modes = [_MODES_BY_TLS_FLAG[name] for name, is_set in flags.items() if is_set]
    if stated_mode is not None and stated_mode >= TlsMode.REQUIRED:
        requested_modes.append(stated_mode)
    if any(name in options for name in _TLS_FILE_OPTIONS):
        requested_modes.append(TlsMode.REQUIRED)
    if ("ssl_ca" in options or "ssl_capath" in options) and flags.get("ssl_verify_cert", True):
        verifies_identity = flags.get("ssl_verify_identity", stated_mode is None)
        requested_modes.append(TlsMode.VERIFY_IDENTITY if verifies_identity else TlsMode.VERIFY_CA)
    if "ssl_key" in options and "ssl_cert" not in options:
        raise ConfigurationError("ssl_key is set without ssl_cert. Set ssl_cert to the client's certificate file.")

    is_disabled = _parse_boolean("ssl_disabled", options.get("ssl_disabled", "false"))
    if is_disabled or stated_mode is TlsMode.DISABLED or flags.get("ssl") is False:
        if requested_modes:
            raise ConfigurationError("the MySQL options both disable TLS and request it. Remove one of the two.")
        return TlsMode.DISABLED
    return max(requested_modes, default=TlsMode.PREFERRED)


def _parse_options(after_scheme: str) -> dict[str, str]:
    credentials, after_credentials = split_credentials(after_scheme)
    user, _, password = credentials.partition(":")
    address, _, query = after_credentials.partition("?")
    match = re.fullmatch(_ADDRESS_PATTERN, address)
    if match is None:
        raise create_invalid_port_error()
    host = unquote(match["host"].strip("[]"))
    parts = [
        ("user", unquote(user)),
        ("password", unquote(password)),
        ("unix_socket" if host.startswith("/") else "host", host),
        ("port", match["port"] or ""),
        ("database", unquote(match["database"] or "")),
    ]
    # A plus sign in a path or a password is not a space.
    return normalize_options([*parts, *parse_qsl(query.replace("+", "%2B"), keep_blank_values=True)])


def _parse_tls_mode(value: str) -> TlsMode:
    name = value.upper().replace("-", "_")
    try:
        return TlsMode[_MODE_ALIASES.get(name, name)]
    except KeyError:
        raise ConfigurationError(f'ssl_mode is "{value}". Use one of {", ".join(TlsMode.__members__)}.') from None


def _parse_boolean(name: str, value: str) -> bool:
    if value.lower() not in (*_TRUE_VALUES, *_FALSE_VALUES):
        raise ConfigurationError(f'{name} is "{value}". Use true or false.')
    return value.lower() in _TRUE_VALUES
