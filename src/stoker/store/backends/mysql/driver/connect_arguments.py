"""Builds PyMySQL's connection arguments from a URL and from the option file that it may name."""

import configparser
import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pymysql.constants import CLIENT

from stoker.errors import ConfigurationError
from stoker.store.backends.mysql.url import (
    TlsMode,
    extract_options,
    normalize_option_name,
    normalize_options,
    resolve_tls_mode,
)
from stoker.store.url import DatabaseUrl

_CONNECT_TIMEOUT_SECONDS = 5
_DEFAULT_SOCKET_PATHS = ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock", "/tmp/mysql.sock")
# An option file also configures other programs, so only these and the TLS options are read.
_OPTION_FILE_NAMES = ("user", "password", "host", "port", "database", "unix_socket")
_TLS_OPTION_PREFIXES = ("ssl", "tls")


def build_connect_arguments(url: DatabaseUrl) -> dict[str, Any]:
    options = extract_options(url)
    if "read_default_file" in options:
        options = _read_option_file(options["read_default_file"], options.get("read_default_group")) | options
        if options.get("host", "localhost") != "localhost" and "unix_socket" not in extract_options(url):
            options.pop("unix_socket", None)  # The file's socket applies only to the local server.
    if "database" not in options:
        raise ConfigurationError("the MySQL URL names no database. Use mysql://user:password@host/database.")
    socket_path = options.get("unix_socket")
    if socket_path is None and "host" not in options and "port" not in options:
        socket_path = _find_default_socket()
    connect_timeout = int(options.get("connect_timeout", _CONNECT_TIMEOUT_SECONDS))
    arguments: dict[str, Any] = {
        "host": options.get("host"),
        "port": int(options.get("port", 0)),
        "unix_socket": socket_path,
        "user": options.get("user"),
        "password": options.get("password", "").encode(),  # PyMySQL would encode a string as Latin-1.
        "database": options["database"],
        "charset": "utf8mb4",
        "autocommit": True,
        "client_flag": CLIENT.FOUND_ROWS | CLIENT.MULTI_STATEMENTS,
        "program_name": "stoker",
        "connect_timeout": connect_timeout,
        "read_timeout": connect_timeout,
        "write_timeout": connect_timeout,
    }
    tls_mode = resolve_tls_mode(options)
    if tls_mode >= TlsMode.REQUIRED:
        arguments["ssl"] = _create_tls_context(url, tls_mode, options)
    elif tls_mode is TlsMode.DISABLED or socket_path:
        arguments["ssl_disabled"] = True
    return arguments


def create_unverified_tls_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _create_tls_context(url: DatabaseUrl, tls_mode: TlsMode, options: Mapping[str, str]) -> ssl.SSLContext:
    try:
        if tls_mode >= TlsMode.VERIFY_CA:
            context = ssl.create_default_context(cafile=options.get("ssl_ca"), capath=options.get("ssl_capath"))
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL generates would fail it.
            context.check_hostname = tls_mode is TlsMode.VERIFY_IDENTITY
        else:
            context = create_unverified_tls_context()
        if "ssl_cert" in options:
            # With no password at all, OpenSSL would prompt for one on the terminal.
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), options.get("ssl_key_password", ""))
        if "ssl_cipher" in options:
            context.set_ciphers(options["ssl_cipher"])
    except OSError as error:
        raise ConfigurationError(
            f"cannot set up TLS for {url}: {error}. Check ssl_ca, ssl_cert, ssl_key and ssl_cipher."
        ) from None
    return context


def _find_default_socket() -> str | None:
    existing_paths = (path for path in _DEFAULT_SOCKET_PATHS if Path(path).is_socket())
    return os.environ.get("MYSQL_UNIX_PORT") or next(existing_paths, None)


def _read_option_file(path: str, group: str | None) -> dict[str, str]:
    """Read the connection options of `[client]` and `group`. PyMySQL's own reader would drop `ssl-mode`."""
    parser = configparser.RawConfigParser(allow_no_value=True, strict=False, delimiters=("=",))
    try:
        lines = [line.strip() for line in Path(path).expanduser().read_text("utf-8-sig").splitlines()]
        if any(line.startswith("!include") for line in lines):
            raise ConfigurationError(f"read_default_file {path} includes other files. Name the file with the options.")
        parser.read_file(lines)
    except (OSError, UnicodeError, configparser.Error) as error:
        # A parser's message would quote the line, which may contain the password.
        reason = error.strerror if isinstance(error, OSError) else "invalid syntax"
        raise ConfigurationError(f"cannot read read_default_file {path}: {reason}. Correct the file.") from None
    options = {}
    for section in parser.sections():
        if section in ("client", group):
            for original_name, value in parser.items(section):
                name = normalize_option_name(original_name.removeprefix("loose-"))
                if name in _OPTION_FILE_NAMES or name.startswith(_TLS_OPTION_PREFIXES):
                    options[name] = _parse_value(value or "")
    return normalize_options(options.items())


def _parse_value(value: str) -> str:
    """Remove the quotes, and a comment that follows the value, as MySQL's own clients do."""
    if quoted := re.fullmatch(r"""(['"])(.*?)\1\s*(#.*)?""", value):
        return quoted[2]
    return value.partition("#")[0].rstrip()
