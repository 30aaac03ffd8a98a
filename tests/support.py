"""Real parts for tests and benchmarks: a server in its own process group, and polling."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from email import message_from_bytes, policy
from pathlib import Path

import httpx
from langgraph_sdk.client import SyncLangGraphClient

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}
SETTINGS = ("SIGNOFF_", "OPENAI_", "OPENROUTER_")
KEEP_ALIVE = httpx.Limits(keepalive_expiry=2)  # httpx's own 5 s would race the server, which closes at 5 s
APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}


def edit(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


def until(probe, timeout=60, what=None):
    """Poll until the probe returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (found := probe()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or probe}"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def clean_env(**settings):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(SETTINGS)}
    return {**inherited, **OFFLINE, **{key: str(value) for key, value in settings.items()}}


class Client:
    """One person's view of a server: langgraph-sdk as `sdk`, and the routes as `http`."""

    def __init__(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.token = token
        self.http = httpx.Client(base_url=url, headers=headers, timeout=90, limits=KEEP_ALIVE)
        self.sdk = SyncLangGraphClient(self.http)

    def ask(self, prompt, thread=None, **run):
        """Send a message. Returns the thread's id and the interrupts that it paused on."""
        thread = thread or self.sdk.threads.create()["thread_id"]
        self.sdk.runs.wait(thread, "agent", input={"messages": [{"role": "user", "content": prompt}]}, **run)
        return thread, self.interrupts(thread)

    def interrupts(self, thread):
        tasks = self.sdk.threads.get_state(thread)["tasks"]
        return [i for task in tasks if task.get("result") is None for i in task["interrupts"]]

    def resume(self, thread, value, **run):
        """Resume and wait. Returns the HTTP status."""
        body = {"assistant_id": "agent", "command": {"resume": value}, **run}
        return self.http.post(f"/threads/{thread}/runs/wait", json=body).status_code

    def decide(self, request_id, decision):
        return self.http.post(f"/api/approvals/{request_id}/decision", json=decision)

    def request(self, request_id):
        return self.http.get(f"/api/approvals/{request_id}").raise_for_status().json()

    def requests(self, **filters):
        return self.http.get("/api/approvals", params=filters).raise_for_status().json()["items"]

    def events(self, request_id):
        return (
            self.http.get("/api/audit", params={"request_id": request_id}).raise_for_status().json()["items"]
        )

    def messages(self, thread):
        return (self.sdk.threads.get_state(thread)["values"] or {}).get("messages", [])

    def reaches(self, request_id, status):
        until(lambda: self.request(request_id)["status"] == status, what=f"{request_id} to be {status}")
        return self.request(request_id)

    def answer(self, thread):
        """Wait for the conversation to finish, and return the agent's last words."""

        def finished():
            row = self.http.get(f"/threads/{thread}")
            if row.status_code != 200 or row.json()["status"] != "idle":
                return None
            last = self.messages(thread)[-1]
            return last["type"] == "ai" and not last["tool_calls"] and last

        return until(finished, what=f"thread {thread} to finish")["content"]


class Server:
    """`langgraph dev` with the project's `langgraph.json`, keeping all of its files in `folder`."""

    def __init__(self, folder, policy=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        if policy is not None:
            (self.folder / "policy.toml").write_text(policy, encoding="utf-8")
            settings["SIGNOFF_POLICY"] = self.folder / "policy.toml"
        self.data = self.folder / ".signoff"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = clean_env(**{"SIGNOFF_DATA_DIR": self.data, "SIGNOFF_URL": self.url, **settings})
        self.log = self.folder / f"server-{self.port}.log"
        self.process = None
        self.config = json.loads((ROOT / "langgraph.json").read_text())
        self.config["graphs"] = {name: str(ROOT / path) for name, path in self.config["graphs"].items()}

    def command(self):
        options = ["--no-browser", "--no-reload", "--n-jobs-per-worker", "10", "--port", str(self.port)]
        return [BIN / "langgraph", "dev", *options]

    def launch(self):
        (self.folder / "langgraph.json").write_text(json.dumps(self.config))
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, env=self.env, stdout=log, stderr=log, start_new_session=True
            )

    def start(self):
        self.launch()
        try:
            until(self._answers, timeout=120, what="the server to start")
        except BaseException:
            self.kill()
            raise
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()[-4000:]
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1):
                return httpx.get(f"{self.url}/api/health").status_code < 500
        except (OSError, httpx.TransportError):
            return False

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

    def client(self, token=None):
        return Client(self.url, token)

    def add_user(self, name, *roles):
        """Make an account in this server's database, and return a client that is signed in to it."""
        from agent.approvals.accounts import Accounts
        from agent.db import Database

        database = Database(self.env.get("SIGNOFF_DATABASE_URL") or self.data / "signoff.db")
        return self.client(Accounts(database).add(name, roles))

    def cli(self, *arguments, stdin="", **env):
        return subprocess.run(
            [BIN / "signoff", *map(str, arguments)],
            cwd=self.folder,
            env={**self.env, **env},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def mails(self, subject=None):
        files = sorted((self.data / "outbox").glob("*.eml"))
        mails = [message_from_bytes(file.read_bytes(), policy=policy.default) for file in files]
        return [mail for mail in mails if subject in (None, mail["Subject"])]
