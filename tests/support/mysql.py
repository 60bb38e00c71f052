"""MySQL servers for the tests: a temporary MariaDB on loopback, or an existing server."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pymysql

from support.databases import execute_sql, open_connection
from support.ports import find_free_port
from support.programs import find_program
from support.waiting import wait_until

# Read on import, because a fixture removes every `STOKER_*` variable before each test.
EXISTING_SERVER_URL = os.environ.get("STOKER_TEST_MYSQL_URL")

_DEFAULT_OPTIONS = [
    "innodb_buffer_pool_size=64M",
    "innodb_log_file_size=32M",
    "innodb_buffer_pool_dump_at_shutdown=0",
    "innodb_buffer_pool_load_at_startup=0",
    "aria_pagecache_buffer_size=2M",
    "key_buffer_size=1M",
    "max_connections=200",
    "character_set_server=utf8mb4",
    "skip_name_resolve",
]
# These lose nothing if only the server is killed. `innodb_flush_log_at_trx_commit` stays 1, or `doctor` would warn.
_NON_DURABLE_OPTIONS = [
    "debug_no_sync",
    "innodb_flush_method=nosync",
    "innodb_doublewrite=0",
]


class ExistingMysqlServer:
    """The server at `url`, whose user may create databases. Only the databases that the tests create are changed."""

    def __init__(self, url):
        self._url_parts = urlsplit(url)
        self.host = self._url_parts.hostname
        self.port = self._url_parts.port or 3306

    def get_url(self, database="", port=None):
        """Return the URL of `database`. With `port`, the URL is that of a proxy on loopback."""
        credentials, separator, address = self._url_parts.netloc.rpartition("@")
        if port is not None:
            address = f"127.0.0.1:{port}"
        return self._url_parts._replace(netloc=credentials + separator + address, path=f"/{database}").geturl()

    def execute(self, statement):
        """Run `statement` with no default database, and return its rows."""
        return execute_sql(self.get_url(), statement)

    def create_database(self):
        """Create an empty database and return its URL."""
        name = f"stoker_test_{secrets.token_hex(6)}"  # Several pytest processes may share an existing server.
        self.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def drop_database(self, url):
        self.kill_connections(url)
        self.execute(f"DROP DATABASE IF EXISTS {get_database_name(url)}")

    def kill_connections(self, url):
        """End every session that uses the database of `url`, and with it the session's locks."""
        statement = f"SELECT id FROM information_schema.processlist WHERE db = '{get_database_name(url)}'"
        with open_connection(self.get_url(), autocommit=True) as connection:
            for (connection_id,) in connection.execute(statement).fetchall():
                with contextlib.suppress(pymysql.OperationalError):  # The session may have ended since.
                    connection.execute(f"KILL {connection_id}")

    def close(self):
        pass


class MysqlServer(ExistingMysqlServer):
    """A new MariaDB server. Each of `options` is `name=value` or `name`. `fsync` is off unless `durable` is true.

    Attributes:
        options: The server's options. A change takes effect at the next `start`.
        socket_path: The server's Unix socket.
    """

    def __init__(self, *options, durable=False):
        super().__init__(f"mysql://root@127.0.0.1:{find_free_port()}/")
        self.directory = Path(tempfile.mkdtemp(prefix="stoker-mysql-"))
        self.data_directory = self.directory / "data"
        self.socket_path = self.directory / "socket"
        self.options = [*_DEFAULT_OPTIONS, *([] if durable else _NON_DURABLE_OPTIONS), *options]
        self.process = None
        self._subprocess_options = {"cwd": self.directory}
        if os.geteuid() == 0:  # The server refuses to run as root.
            shutil.chown(self.directory, "nobody")
            self._subprocess_options["user"] = "nobody"
        self._create_system_tables()
        self.start()

    def start(self):
        options = [*self.options, "bind_address=127.0.0.1", f"port={self.port}", f"socket={self.socket_path}"]
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self._build_command("mariadbd", options), stdout=log, stderr=log, **self._subprocess_options
            )
        wait_until(self._accepts_connections)

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        self.process.wait()

    def kill(self):
        """Crash the server, so that the next `start` performs crash recovery."""
        self.stop(signal.SIGKILL)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self.directory)

    def _create_system_tables(self):
        options = [*_DEFAULT_OPTIONS, *_NON_DURABLE_OPTIONS]
        script_options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
        completed = subprocess.run(
            [*self._build_command("mariadb-install-db", options), *script_options],
            capture_output=True,
            text=True,
            **self._subprocess_options,
        )
        assert completed.returncode == 0, completed.stdout + completed.stderr

    def _build_command(self, program, options):
        # A server that starts deletes the temporary tables in `tmpdir`, including those of other servers.
        options = [f"datadir={self.data_directory}", f"tmpdir={self.directory}", *options]
        return [find_program(program), "--no-defaults", *(f"--{option}" for option in options)]

    def _accepts_connections(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            self.execute("SELECT 1")
        except pymysql.OperationalError:
            return False
        return True


def get_database_name(url):
    return urlsplit(url).path.removeprefix("/")
