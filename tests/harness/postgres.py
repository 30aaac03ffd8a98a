"""A PostgreSQL instance of the tests' own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import psycopg

from tests.harness.basics import free_port, until


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")) or [shutil.which("pg_ctl")]
    assert found[-1], "PostgreSQL is not installed"
    return Path(found[-1]).parent


class Postgres:
    """Without `fsync`, its commits outlast any process's death, but not the machine's."""

    def __init__(self, fsync=True):
        self.port, self.fsync = free_port(), fsync
        parent = None if fsync else os.environ.get("PYTEST_DEBUG_TEMPROOT")  # in memory, if there is room
        self.folder = Path(tempfile.mkdtemp(prefix="signoff-postgres-", dir=parent))
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run(
            "initdb", "--auth=trust", "--username=signoff", "--encoding=UTF8", "--no-locale", "--no-sync"
        )

    def _run(self, program, *arguments, check=True):
        command = [_programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -N 300 -c fsync={self.fsync}"
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)
        return self

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate", check=False)

    def new_database(self):
        """The URL of an empty database."""
        name, base = f"test_{uuid4().hex}", f"postgresql://signoff@127.0.0.1:{self.port}"
        with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{base}/{name}"

    __enter__ = start

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)


@contextmanager
def pgbouncer(postgres, mode="transaction"):
    """A pooler in front of `postgres`. Yields a function that leads a database's URL through it."""
    port, folder = free_port(), postgres.folder
    # Round robin, so that one client's transactions do land on different sessions.
    (folder / f"{port}.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=signoff\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = {mode}\nserver_round_robin = 1\n"
    )
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "PgBouncer is not installed"
    process = subprocess.Popen([program, "--quiet", folder / f"{port}.ini"], user=postgres.user)

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(listens)
        yield lambda url: url.replace(f":{postgres.port}/", f":{port}/")
    finally:
        process.kill()
        process.wait()
