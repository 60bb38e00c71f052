"""Temporary PostgreSQL and PgBouncer servers on loopback, run from the installed binaries."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from support.ports import find_free_port
from support.programs import find_program
from support.waiting import wait_until


class ServerProcess:
    """A server that speaks the PostgreSQL protocol, with its own temporary directory and port."""

    quit_signal = signal.SIGQUIT

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="stoker-postgres-"))
        self.port = find_free_port()
        self.process = None
        self.subprocess_options = {"cwd": self.directory}
        if os.geteuid() == 0:  # Both servers refuse to run as root.
            shutil.chown(self.directory, "nobody")
            self.subprocess_options["user"] = "nobody"

    def get_url(self, database, port=None):
        return f"postgresql://postgres@127.0.0.1:{port or self.port}/{database}"

    def stop(self, signal_number=signal.SIGINT):
        self.process.send_signal(signal_number)
        self.process.wait()

    def close(self):
        self.stop(self.quit_signal)
        shutil.rmtree(self.directory)

    def _start_process(self, *command):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self.subprocess_options)
        wait_until(self._accepts_connections)

    def _accepts_connections(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            psycopg.connect(self.get_url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True


class PostgresServer(ServerProcess):
    """A new cluster. Each of `settings` is `name=value`. `fsync` is off unless `durable` is true."""

    def __init__(self, *settings, durable=False):
        super().__init__()
        self.settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=200", *settings]
        if not durable:
            self.settings.append("fsync=off")
        self._database_numbers = itertools.count()
        self._run_program("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    @property
    def data_directory(self):
        return self.directory / "data"

    def start(self):
        options = [f"-c{setting}" for setting in self.settings]
        self._start_process(find_program("postgres"), "-D", self.data_directory, "-p", str(self.port), *options)

    def kill(self):
        """Crash the server, so that the next `start` performs crash recovery."""
        self.stop(signal.SIGQUIT)

    def execute(self, statement):
        """Run `statement` in the maintenance database `postgres`."""
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self):
        """Create an empty database and return its URL."""
        name = f"test_{next(self._database_numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def _run_program(self, name, *arguments):
        command = [find_program(name), "-D", self.data_directory, *arguments]
        subprocess.run(command, check=True, capture_output=True, **self.subprocess_options)


class PostgresReplica(PostgresServer):
    """A standby of `primary`.

    It streams WAL from `replication_port`, which may be a proxy's. With None, it has only its base backup.
    """

    def __init__(self, primary, replication_port):
        ServerProcess.__init__(self)  # The base backup replaces `initdb`.
        self.settings = [setting for setting in primary.settings if not setting.startswith("primary_conninfo=")]
        if replication_port is not None:
            self.settings.append(f"primary_conninfo=host=127.0.0.1 port={replication_port} user=postgres")
        self._database_numbers = primary._database_numbers
        self._run_program("pg_basebackup", "-d", primary.get_url("postgres"), "-c", "fast", "--no-sync")
        (self.data_directory / "standby.signal").touch()
        self.start()

    def promote(self):
        self.execute("SELECT pg_promote()")


class PgBouncer(ServerProcess):
    """A transaction-mode pooler in front of `postgres`, with four server connections for each database."""

    # PgBouncer has no handler for SIGQUIT, and a shell's background job ignores that signal.
    quit_signal = signal.SIGKILL

    def __init__(self, postgres):
        super().__init__()
        (self.directory / "users").write_text('"postgres" ""\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port={self.port}\nunix_socket_dir=\n"
            "auth_type=trust\nauth_file=users\npool_mode=transaction\ndefault_pool_size=4\n"
        )
        self._start_process(find_program("pgbouncer"), "pgbouncer.ini")
