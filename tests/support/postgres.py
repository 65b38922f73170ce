"""A private PostgreSQL server on loopback, in a temporary directory."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def find_postgres_binaries():
    """Return the directory of the server's binaries, or None."""
    debian_paths = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb_path = debian_paths[-1] if debian_paths else shutil.which("initdb")
    return Path(initdb_path).resolve().parent if initdb_path else None


class PostgresServer:
    def __init__(self, *settings, prefix=(), initdb=(), primary=None):
        """`settings` are like "max_wal_size=4GB"; `prefix` goes before the server's command, as taskset does.

        With `primary`, start as a streaming standby of that server.
        """
        self.binary_directory = find_postgres_binaries()
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="lendscore-pg-"))
        self._prefix = list(prefix)
        self._settings = [
            f"port={self.port}",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            *settings,
        ]
        self._user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self._user:
            shutil.chown(self.directory, self._user)
        if primary:
            self.start_as_standby(primary)
            return
        default_options = "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"
        self._run_program("initdb", *default_options, *initdb)
        self.start()

    def _run_program(self, program, *arguments, check=True):
        command = [*self._prefix, self.binary_directory / program, "-D", self.directory / "data", *arguments]
        subprocess.run(command, check=check, user=self._user, cwd=self.directory, capture_output=True)

    def start(self):
        options = " ".join(f"-c {setting}" for setting in self._settings)
        self._run_program("pg_ctl", "start", "--wait", "--log", self.directory / "log", "--options", options)

    def start_as_standby(self, primary):
        """Replace this stopped server's data with a copy of `primary`, and stream from it."""
        shutil.rmtree(self.directory / "data", ignore_errors=True)
        options = "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"
        self._run_program("pg_basebackup", "--dbname", primary.build_url(), *options)
        self.start()

    def promote(self):
        self._run_program("pg_ctl", "promote", "--wait")

    def query_value(self, statement):
        with psycopg.connect(self.build_url(), autocommit=True) as connection:
            return connection.execute(statement).fetchone()[0]

    def reload_setting(self, name, value):
        """Change a setting of the running server. Open connections stay open."""
        with psycopg.connect(self.build_url(), autocommit=True) as connection:
            connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            connection.execute("SELECT pg_reload_conf()")

    def stop(self, mode="fast"):
        self._run_program("pg_ctl", "stop", "--wait", "--mode", mode, check=False)

    def build_url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self, template_url=None):
        """Create a database, empty or copied from `template_url`, and return its URL."""
        name = f"db_{uuid.uuid4().hex}"
        template = template_url.rpartition("/")[2] if template_url else "template0"
        with psycopg.connect(self.build_url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.build_url(name)

    def drop_database(self, url):
        with psycopg.connect(self.build_url(), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.directory)
