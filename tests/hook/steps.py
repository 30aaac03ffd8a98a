"""`signoff-hook` as a process, with events in the form in which each agent sends them."""

import json
import subprocess
from typing import NamedTuple
from uuid import uuid4

from tests.harness import clean_env, until
from tests.harness.basics import BIN

HOOK = BIN / "signoff-hook"
AGENTS = ["claude-code", "codex", "gemini"]


class Answer(NamedTuple):
    code: int
    reply: dict
    reason: str

    @property
    def allows(self):
        return self.code == 0 and "deny" not in json.dumps(self.reply)

    @property
    def denies(self):
        decision = self.reply.get("decision") or self.reply["hookSpecificOutput"]["permissionDecision"]
        return (self.code, decision) == (2, "deny")

    @property
    def new_input(self):
        output = self.reply.get("hookSpecificOutput", {})
        return output.get("updatedInput") or output.get("tool_input")


class Call:
    def __init__(self, process, event):
        self.process, self.event = process, event

    def answer(self):
        out, err = self.process.communicate(timeout=120)
        return Answer(self.process.returncode, json.loads(out or "{}"), err.decode())


class Session:
    def __init__(self, agent, team, folder):
        self.agent, self.team, self.id = agent, team, str(uuid4())
        self.work, self.state, self.transcript = (
            folder / "work",
            folder / "state",
            folder / "transcript.jsonl",
        )
        self.work.mkdir(exist_ok=True)
        self.shell = "run_shell_command" if agent == "gemini" else "Bash"
        self.processes = []

    def send(self, event, wait=600, **env):
        """Bytes are sent as they are."""
        common = {"session_id": self.id, "cwd": str(self.work), "transcript_path": str(self.transcript)}
        (file := self.work.parent / uuid4().hex).write_bytes(
            event if isinstance(event, bytes) else json.dumps(common | event).encode()
        )
        settings = {**self.team.env, "XDG_STATE_HOME": self.state, "CLAUDE_PROJECT_DIR": "", **env}
        with file.open() as stdin:
            process = subprocess.Popen(
                [HOOK, self.agent, "--wait", str(wait)],
                env=clean_env(**settings),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        self.processes.append(process)
        return Call(process, event)

    def before(self, tool_input, tool=None, more=(), **options):
        """Text is a shell command."""
        event = {
            "hook_event_name": "BeforeTool" if self.agent == "gemini" else "PreToolUse",
            "tool_name": tool or self.shell,
            "tool_input": {"command": tool_input} if isinstance(tool_input, str) else tool_input,
            **({} if self.agent == "gemini" else {"tool_use_id": f"call_{uuid4().hex}"}),
            **dict(more),
        }
        return self.send(event, **options)

    def after(self, call, output="fine", more=(), **options):
        response = {
            "claude-code": {"stdout": output, "stderr": "", "interrupted": False},
            "codex": output,
            "gemini": {"llmContent": f"Output: {output}\nProcess Group PGID: 7", "returnDisplay": output},
        }[self.agent]
        name = "AfterTool" if self.agent == "gemini" else "PostToolUse"
        event = {**call.event, "hook_event_name": name, "tool_response": response, **dict(more)}
        return self.send(event, **options).answer()

    def end(self, event):
        event = "AfterAgent" if (self.agent, event) == ("gemini", "Stop") else event
        assert self.send({"hook_event_name": event}).answer() == (0, {}, "")

    @property
    def tickets(self):
        return list(self.state.glob("signoff-hook/*"))


def waiting(team, count=1):
    """The account's pending requests, once there are so many."""
    return until(lambda: len(found := team.bot.requests(status="pending")) == count and found)


def all_of(team):
    """The account's requests, the oldest first. The inbox does not list those that nobody was asked about."""
    rows = team.server.query(
        "SELECT id FROM signoff_requests WHERE requester = :name ORDER BY rowid", name=team.name
    )
    return [team.bot.request(id) for (id,) in rows]


def statuses(team):
    return [request["status"] for request in all_of(team)]
