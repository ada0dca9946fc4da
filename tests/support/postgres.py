"""A real PostgreSQL server in a temporary directory, and PgBouncer in front of it."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.servers import (
    find_free_port,
    skip_or_fail_unavailable,
    start_process,
    wait_until,
)


class PostgresServer:
    """A cluster in `directory` that listens on a free loopback port."""

    def __init__(self, directory):
        # Debian does not install the server's programs on the PATH.
        debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = shutil.which("initdb") or (
            debian_paths[-1] if debian_paths else skip_or_fail_unavailable("PostgreSQL")
        )
        self._bin_directory = Path(initdb).resolve().parent
        self._directory, self.port = directory, find_free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL cannot run as root.
        if self._user:
            shutil.chown(directory, self._user)
        self._run_program("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync")

    def _run_program(self, program, *arguments):
        command = [self._bin_directory / program, "-D", self._directory / "data", *arguments]
        subprocess.run(
            command, check=True, stdout=subprocess.DEVNULL, user=self._user, cwd=self._directory
        )

    def start_server(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._directory} -c fsync=off"
        self._run_program("pg_ctl", "-w", "-o", options, "-l", self._directory / "log", "start")

    def stop_server(self):
        """Simulate a crash: stop without a checkpoint or a clean disconnect."""
        # The server may already have stopped because the disk is full.
        if (self._directory / "data" / "postmaster.pid").exists():
            self._run_program("pg_ctl", "-w", "-m", "immediate", "stop")

    def create_database(self):
        """Return the URL of a new, empty schema, which is much faster to create than a database."""
        url, name = f"postgresql://postgres@127.0.0.1:{self.port}/postgres", secrets.token_hex(6)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA t{name}")
        return f"{url}?options=-csearch_path%3Dt{name}"

    @contextmanager
    def start_pgbouncer(self, pool_size):
        """Yield the URL of a new database behind PgBouncer in transaction mode."""
        # Debian installs it in /usr/sbin, which may not be on the PATH.
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if not program:
            skip_or_fail_unavailable("PgBouncer")
        name, port = f"d{secrets.token_hex(6)}", find_free_port()
        server_url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        config_path = self._directory / f"{name}.ini"
        config_path.write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={self.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
            f"default_pool_size = {pool_size}\nquery_wait_timeout = 20\n"
        )
        with start_process(program, "--quiet", config_path, user=self._user):
            wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
            yield f"postgresql://postgres@127.0.0.1:{port}/{name}"


@contextmanager
def start_postgres(parent_directory=None):
    """Yield a running PostgresServer, and delete its data on exit."""
    with tempfile.TemporaryDirectory(prefix="postgres-", dir=parent_directory) as directory:
        server = PostgresServer(Path(directory))
        server.start_server()
        try:
            yield server
        finally:
            server.stop_server()
