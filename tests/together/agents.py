"""Four kinds of agent, each in processes of its own.

Each makes one call for each label, and the call's effect writes that label in a file. After `kill` it can
`come_back` to the same calls, as its users would restart it. `told` waits for the end of its calls, and
returns what its model was told of each.
"""

import fcntl
import json
import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.clients.harness import NODE
from tests.harness import ROOT, Server, clean_env, until, warm
from tests.harness.coding_agents import CodingAgent
from tests.library import project

HERE = Path(__file__).parent


def _kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _lines(file):
    return file.read_text().splitlines() if file.exists() else []


class Project(Server):
    """A LangGraph project on a server of its own, with a thread for each call."""

    def __init__(self, folder, url, token):
        config = project.copy(folder, checkpointer={"path": "signoff.checkpoints.checkpointer"})
        super().__init__(folder, config=config, SIGNOFF_SERVER=url, SIGNOFF_TOKEN=token)
        self.user, self.threads = self.client("bob-key", "support"), {}

    def call(self, labels):
        self.threads = {label: self.user.sdk.threads.create()["thread_id"] for label in labels}
        for label, thread in self.threads.items():
            self.user.sdk.runs.create(
                thread, "support", input={"messages": [("user", project.refund(label))]}
            )

    def come_back(self):
        self.start()

    def told(self):
        return {label: self.user.answer(thread) for label, thread in self.threads.items()}

    def effects(self, label):
        return len(project.effects(self, label))


class Program(ExitStack):
    """One process, which prints what it was told."""

    def __init__(self, command, folder, effects, url, token):
        super().__init__()
        self._command, self._folder, self._effects = command, folder, effects
        self._env = clean_env(SIGNOFF_URL=url, SIGNOFF_TOKEN=token, PYTHONPATH=ROOT)

    def call(self, labels):
        self._labels = labels
        self.come_back()

    def come_back(self):
        self._process = self.enter_context(
            subprocess.Popen(
                [*self._command, *self._labels],
                cwd=self._folder,
                env=self._env,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        )
        self.callback(self.kill)

    def kill(self):
        if self._process.poll() is None:
            _kill(self._process)

    def told(self):
        return json.loads(self._process.communicate(timeout=300)[0])

    def effects(self, label):
        return _lines(self._effects).count(label)


def typescript(folder, url, token):
    return Program([*NODE, HERE / "billing.mjs"], folder, folder / "effects", url, token)


def mcp_client(folder, gateway, token):
    command = [warm("python"), HERE / "assistant.py"]
    return Program(command, folder, gateway.folder / "effects", gateway.url, token)


class _Session(CodingAgent):
    """Its second run resumes the first."""

    def _codex(self):
        command, env = super()._codex()
        return [*command, *(["resume", "--last"] if self.process else [])], env

    def kill(self):
        """Once it has saved its call, so that there is one to resume. Returns when its hook has ended too."""
        until(lambda: any("call_0_0" in file.read_text() for file in self.home.glob(".codex/**/*.jsonl")))
        _kill(self.process)
        for ticket in self.home.glob(".local/state/signoff-hook/*"):
            with ticket.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX)


class Codex(ExitStack):
    """With a session for each call."""

    def __init__(self, folder, programs, url, token):
        super().__init__()
        self._folder, self._programs = folder, programs
        self._env = {"SIGNOFF_URL": url, "SIGNOFF_TOKEN": token}

    def call(self, labels):
        self.sessions = {}
        for label in labels:
            session = _Session("codex", self._programs, self._folder / label, **self._env)
            self.sessions[label] = self.enter_context(session)
            session.start([self._command(label)])

    def _command(self, label):
        return self.sessions[label].shell(f"echo {label} >> effects")

    def kill(self):
        for session in self.sessions.values():
            session.kill()

    def come_back(self, labels=None):
        """Its model makes the call again unless it finds the effect."""
        for label in labels or self.sessions:
            first = [self._command(label)]
            self.sessions[label].start(first, *([] if self.effects(label) else [first]))

    def told(self):
        return {label: session.finish()[-1] for label, session in self.sessions.items()}

    def effects(self, label):
        return _lines(self.sessions[label].work / "effects").count(label)
