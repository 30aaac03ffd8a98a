"""A real server, in a process group of its own."""

import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from email import message_from_bytes, policy
from functools import cached_property
from pathlib import Path

import httpx

from tests.harness import forks
from tests.harness.basics import BIN, ROOT, clean_env, free_port, until
from tests.harness.client import TLS, Client


class Server:
    """`langgraph dev`, keeping all of its files in `folder`.

    `config` is its `langgraph.json`, by default this project's. With `packaged` it has none, and is started
    by `signoff serve`, which `gateway_only` runs with no LangGraph server. `scripts` is the environment
    that it comes from. With `clocked`, `advance` works. With `cold`, it is not started by the fork server.
    """

    jobs = 10

    def __init__(
        self,
        folder,
        policy=None,
        *,
        config=None,
        packaged=False,
        gateway_only=False,
        scripts=BIN,
        clocked=False,
        cold=False,
        **settings,
    ):
        self.folder, self.scripts, self.packaged = Path(folder), scripts, packaged or gateway_only
        self.gateway_only, self.cold = gateway_only, cold or packaged or scripts != BIN
        self.folder.mkdir(parents=True, exist_ok=True)
        if policy is not None:
            (self.folder / "policy.toml").write_text(policy, encoding="utf-8")
            settings["SIGNOFF_POLICY"] = self.folder / "policy.toml"
        self.data = self.folder / ".signoff"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_env(**{"SIGNOFF_URL": self.url, "SIGNOFF_PUBLIC_URL": self.url, **settings})
        self.log = self.folder / f"server-{self.port}.log"
        self.process, self._clients, self._ahead = None, [], 0
        self.config = config or json.loads((ROOT / "langgraph.json").read_text())
        if config is None:
            self.config["graphs"] = {name: str(ROOT / path) for name, path in self.config["graphs"].items()}
        if scripts != BIN:
            self.env.pop("PYTHONPATH", None)
        if clocked:
            self.config["http"]["app"] = "tests.harness.clocked:app"
            self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [self.env.get("PYTHONPATH"), str(ROOT)]))
            self.advance(0)

    def advance(self, seconds):
        self._ahead += seconds
        (self.folder / "clock.new").write_text(str(self._ahead))
        (self.folder / "clock.new").replace(self.folder / "clock")

    def command(self):
        options = ["--no-browser", "--port", str(self.port)]
        if self.packaged:
            return [self.scripts / "signoff", "serve", *options, *["--gateway-only"] * self.gateway_only]
        return [
            self.scripts / "langgraph",
            "dev",
            "--no-reload",
            "--n-jobs-per-worker",
            str(self.jobs),
            *options,
        ]

    def launch(self):
        if not self.packaged:
            (self.folder / "langgraph.json").write_text(json.dumps(self.config))
        with self.log.open("ab") as log:
            self.process = forks.start(self.command(), cwd=self.folder, env=self.env, log=log, cold=self.cold)

    def start(self):
        self.launch()
        try:
            until(self._answers, timeout=300, what="the server to start")  # a new install has no bytecode yet
        except BaseException:
            self.kill()
            raise
        return self

    def refusal(self):
        """Start a server that must not come up, and return its log."""
        self.launch()
        try:
            until(lambda: self.process.poll() is not None, timeout=120, what="the server to give up")
        finally:
            self.kill()
        return self.log.read_text()

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()[-4000:]
        with suppress(httpx.TransportError):
            return self.listens() and httpx.get(f"{self.url}/api/health", verify=TLS).status_code != 503
        return False

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        """SIGTERM, and wait for the end."""
        self.process.terminate()
        self.process.wait(120)

    def kill(self):
        """SIGKILL, to the server and its children."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def restart(self):
        self.kill()
        return self.start()

    __enter__ = start

    def __exit__(self, *error):
        self.kill()
        for client in self._clients:
            client.http.close()

    def client(self, token=None, graph="agent"):
        self._clients.append(client := Client(self.url, token, graph))
        return client

    @cached_property
    def database(self):
        from signoff.ledger.database import Database

        return Database(self.env.get("SIGNOFF_DATABASE_URL") or self.data / "signoff.db")

    def query(self, sql, **values):
        from sqlalchemy import text

        with self.database.write() as connection:
            result = connection.execute(text(sql), values)
            return result.all() if result.returns_rows else None

    def add_user(self, name, *roles):
        """Make an account in this server's database, and return a client that is signed in to it."""
        from signoff.identity.accounts import Accounts

        return self.client(Accounts(self.database).add(name, roles))

    def cli(self, *arguments, stdin="", **env):
        return subprocess.run(
            [self.scripts / "signoff" if self.cold else forks.warm("signoff"), *map(str, arguments)],
            cwd=self.folder,
            env={**self.env, **env},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def shell(self, script):
        """Run commands from the docs in this server's folder, and return what they printed."""
        env = {**self.env, "PATH": f"{Path(forks.warm('signoff')).parent}:{self.env['PATH']}"}
        done = subprocess.run(["sh", "-ec", script], cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def mails(self, subject=None):
        files = sorted((self.data / "outbox").glob("*.eml"))
        mails = [message_from_bytes(file.read_bytes(), policy=policy.default) for file in files]
        return [mail for mail in mails if subject in (None, mail["Subject"])]
