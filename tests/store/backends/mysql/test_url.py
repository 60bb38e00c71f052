"""MySQL URLs, option files and Django's `DATABASES`, as far as the arguments that PyMySQL receives."""

import ssl

import pytest

from stoker.django.database import _build_mysql_url
from stoker.errors import ConfigurationError
from stoker.store.backends.mysql.driver.connect_arguments import build_connect_arguments
from stoker.store.backends.mysql.url import TlsMode, extract_options, resolve_tls_mode
from stoker.store.url import parse_url


def parse_django_settings(**settings):
    defaults = {"NAME": "shop", "USER": "me", "PASSWORD": "", "HOST": "db", "PORT": "", "OPTIONS": {}}
    return parse_url(_build_mysql_url(defaults | settings))


@pytest.mark.parametrize(
    "scheme", ["mysql", "mariadb", "mysql+pymysql", "mysql+mysqldb", "mysql+aiomysql", "mariadb+asyncmy", "MySQL"]
)
def test_every_scheme_gives_the_same_url(scheme):
    url = parse_url(f"{scheme}://me:p%40ss@db:3307/shop?charset=latin1")

    assert url.dialect == "mysql"
    assert str(url) == "mysql://me@db:3307/shop"
    assert url.secrets == {"password": "p@ss"}


def test_escaped_parts_reach_the_driver():
    arguments = build_connect_arguments(parse_url("mysql://me%40corp:pä+€@[::1]:3307/my%20shop?connect_timeout=9"))

    assert arguments["user"] == "me@corp"
    assert arguments["password"] == "pä+€".encode()
    assert (arguments["host"], arguments["port"]) == ("::1", 3307)
    assert arguments["database"] == "my shop"
    assert arguments["connect_timeout"] == 9


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me@/shop?unix_socket=/srv/db.sock",
        "mysql://me@localhost/shop?socket=%2Fsrv%2Fdb.sock",
        "mysql://me@%2Fsrv%2Fdb.sock/shop",
    ],
)
def test_socket_path_reaches_the_driver(url):
    assert build_connect_arguments(parse_url(url))["unix_socket"] == "/srv/db.sock"


def test_secret_options_are_not_shown():
    url = parse_url("mysql://me@db/shop?passwd=hunter2&ssl_cert=a&ssl_key_password=hunter2")

    assert "hunter2" not in f"{url} {url!r}"


@pytest.mark.parametrize(
    ("query", "expected_mode"),
    [
        ("", TlsMode.PREFERRED),
        ("ssl_disabled=true", TlsMode.DISABLED),
        ("ssl-mode=DISABLED", TlsMode.DISABLED),
        ("ssl", TlsMode.REQUIRED),
        ("ssl=true", TlsMode.REQUIRED),
        ("ssl-mode=REQUIRED", TlsMode.REQUIRED),
        ("sslmode=require", TlsMode.REQUIRED),
        ("ssl_cert=client.pem", TlsMode.REQUIRED),
        ("ssl_ca=ca.pem&ssl_verify_cert=false", TlsMode.REQUIRED),
        ("ssl_verify_cert=true", TlsMode.VERIFY_CA),
        ("ssl_mode=VERIFY_CA", TlsMode.VERIFY_CA),
        ("ssl_mode=REQUIRED&ssl_ca=ca.pem", TlsMode.VERIFY_CA),
        ("ssl_ca=ca.pem&ssl_check_hostname=false", TlsMode.VERIFY_CA),
        ("ssl_ca=ca.pem", TlsMode.VERIFY_IDENTITY),
        ("ssl-mode=verify_identity", TlsMode.VERIFY_IDENTITY),
        ("ssl_mode=REQUIRED&ssl_verify_identity=1", TlsMode.VERIFY_IDENTITY),
    ],
)
def test_tls_options_select_the_strongest_requested_mode(query, expected_mode):
    assert resolve_tls_mode(extract_options(parse_url(f"mysql://db/shop?{query}"))) is expected_mode


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://db:port/shop", "port"),
        ("mysql://db:70000/shop", "port"),
        ("mysql://db/shop?useSSL=true", 'option "useSSL" is not supported'),
        ("mysql://db/shop?ssl_mode=strict", 'ssl_mode is "strict"'),
        ("mysql://db/shop?ssl_verify_cert=maybe", 'ssl_verify_cert is "maybe"'),
        ("mysql://db/shop?ssl_disabled=1&ssl_ca=ca.pem", "both disable TLS and request it"),
        ("mysql://db/shop?ssl_mode=REQUIRED&ssl-mode=DISABLED", "two different values"),
        ("mysql://db/shop?ssl_key=key.pem", "without ssl_cert"),
        ("mysql://db/shop?connect_timeout=0", "connect_timeout"),
    ],
)
def test_invalid_url_is_rejected_with_reason(url, message):
    with pytest.raises(ConfigurationError, match=message):
        parse_url(url)


def test_url_without_database_is_rejected_on_connect():
    with pytest.raises(ConfigurationError, match="names no database"):
        build_connect_arguments(parse_url("mysql://db"))


def test_option_file_supplies_credentials_and_tls_mode(tmp_path):
    path = tmp_path / "my.cnf"
    path.write_text('[client]\ndatabase = shop\nuser = other\npassword = "a#b"\nssl-mode = VERIFY_IDENTITY\nquick\n')

    arguments = build_connect_arguments(parse_django_settings(NAME="", OPTIONS={"read_default_file": path}))

    assert (arguments["user"], arguments["password"], arguments["database"]) == ("me", b"a#b", "shop")
    assert arguments["ssl"].check_hostname
    assert arguments["ssl"].verify_mode == ssl.CERT_REQUIRED


def test_option_file_may_have_byte_order_mark_and_trailing_comments(tmp_path):
    path = tmp_path / "my.cnf"
    path.write_bytes(b"\xef\xbb\xbf[client]\r\ndatabase = shop  # production\r\npassword = 'a#b'  # rotated\r\n")

    arguments = build_connect_arguments(parse_django_settings(NAME="", OPTIONS={"read_default_file": path}))

    assert (arguments["database"], arguments["password"]) == ("shop", b"a#b")


def test_django_settings_are_converted():
    options = {"init_command": "SET sql_mode=''", "isolation_level": None, "ssl": {"ca": "/a b.pem"}}

    url = parse_django_settings(PASSWORD="a@b/c+?", PORT=3307, OPTIONS=options)

    assert str(url) == "mysql://me@db:3307/shop?ssl_ca=/a%20b.pem&ssl=True"
    assert url.secrets == {"password": "a@b/c+?"}


def test_django_host_may_be_a_socket_path():
    assert str(parse_django_settings(HOST="/srv/db.sock")) == "mysql://me@/shop?unix_socket=/srv/db.sock"


@pytest.mark.parametrize("host", ["", "localhost"])
def test_django_local_host_means_the_default_socket(host, monkeypatch):
    monkeypatch.setenv("MYSQL_UNIX_PORT", "/srv/db.sock")

    assert build_connect_arguments(parse_django_settings(HOST=host))["unix_socket"] == "/srv/db.sock"
