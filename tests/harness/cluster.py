"""Two Aegra processes on one PostgreSQL database and one Redis, all on loopback."""

import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier

from tests.harness import BIN, Server, free_port, until

# With Aegra's defaults a dead process's run is taken over after 30 to 45 s, and a lost one after 120 s.
QUICK_RECOVERY = {
    "LEASE_DURATION_SECONDS": 10,
    "HEARTBEAT_INTERVAL_SECONDS": 2,
    "REAPER_INTERVAL_SECONDS": 1,
    "STUCK_PENDING_THRESHOLD_SECONDS": 10,
    "SIGNOFF_LEASE": 6,
}


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        assert shutil.which("redis-server"), "Redis is not installed"
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        until(self._answers, what="Redis to start")
        return self

    def _answers(self):
        assert self.process.poll() is None, "Redis did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()


class Node(Server):
    """`aegra serve` with the project's `langgraph.json`. Nodes that share a folder share its outbox."""

    def __init__(self, folder, database_url, redis_url, policy=None, **settings):
        required = {
            "DATABASE_URL": database_url,
            "REDIS_URL": redis_url,
            "REDIS_BROKER_ENABLED": "true",
            "FF_V2_EVENT_STREAMING": "false",
            "SIGNOFF_DATABASE_URL": database_url,
            "SIGNOFF_AUTH": "tokens",
        }
        quiet = {"OTEL_TARGETS": "", "LOG_LEVEL": "WARNING", "ENV_MODE": "PRODUCTION"}
        data = {"SIGNOFF_DATA_DIR": Path(folder) / ".signoff"}
        super().__init__(folder, policy, **{**data, **required, **quiet, **QUICK_RECOVERY, **settings})

    def command(self):
        assert (BIN / "aegra").exists(), "Aegra is not installed: run make test-cluster"
        return [BIN / "aegra", "serve", "--host", "127.0.0.1", "--port", str(self.port)]

    def launch(self):
        # A folder of its own, so that one node never reads the configuration while the other writes it.
        self.folder = self.log.with_suffix("")
        self.folder.mkdir(exist_ok=True)
        super().launch()


class Cluster:
    def __init__(self, folder, postgres, policy=None, **settings):
        self.redis = Redis()
        self.database_url = postgres.new_database()
        self.nodes = self.a, self.b = [
            Node(Path(folder), self.database_url, self.redis.url, policy, **settings) for _ in range(2)
        ]
        self.mails = self.a.mails

    def __enter__(self):
        with ExitStack() as stack:
            # One after the other: Aegra's first migration takes no lock.
            for part in (self.redis, *self.nodes):
                stack.enter_context(part)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def add_user(self, name, *roles):
        """One account, as a client of each node."""
        first = self.a.add_user(name, *roles)
        return first, self.b.client(first.token)

    def revive(self):
        at_once(*(node.start for node in self.nodes if node.process.poll() is not None))


def at_once(*calls):
    """Start the calls together, and return their results in order."""
    together = Barrier(len(calls) or 1)

    def run(call):
        together.wait()
        return call()

    with ThreadPoolExecutor(len(calls) or 1) as pool:
        return list(pool.map(run, calls))


def mail(subject):
    return f"send_email to=ann@example.com subject={subject} body=Hello"


def request_id(interrupt):
    return interrupt["value"]["request_id"]
