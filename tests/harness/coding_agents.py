"""Claude Code, Codex and Gemini CLI, from their makers' npm packages, driven by a stand-in for the model.

Each gets an empty environment, a fresh home folder and a made-up key, with telemetry and updates off.

    programs = install(folder, "codex")
    with CodingAgent("codex", programs, folder, SIGNOFF_URL=url, SIGNOFF_TOKEN=token) as agent:
        agent.start([agent.shell("touch ran")])
        ...  # decide
        [told] = agent.finish()
"""

import json
import os
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.harness.basics import BIN, ROOT
from tests.harness.packages import run

PACKAGES = {
    "claude-code": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.3",
    "gemini": "@google/gemini-cli@0.72.0",
}
PROMPT, SUB_PROMPT = "Follow the main script.", "Follow the helper's script."
KEY = "made-up-key"


def install(folder, *names):
    """Returns the folder that holds their programs."""
    wanted = [PACKAGES[name] for name in names or PACKAGES]
    run("npm", "install", "--silent", "--no-audit", "--ignore-scripts", "--prefix", folder, *wanted)
    if PACKAGES["claude-code"] in wanted:  # it links the binary for this platform, which npm has fetched
        script = folder / "node_modules/@anthropic-ai/claude-code/install.cjs"
        run(shutil.which("node"), script, env={"HOME": str(folder)})
    return folder / "node_modules/.bin"


class ScriptedModel(ThreadingHTTPServer):
    """A stand-in that streams replies as the Messages, Responses and Gemini APIs do.

    `scripts` has the replies for each prompt, each a list of calls as (tool, arguments). `told` gets the
    result of each call, by its id. The agents also have it as their proxy, so they reach no other host.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.scripts, self.told = f"http://127.0.0.1:{self.server_port}", {}, {}
        self.last_request = ""

    def reply(self, history, results):
        """The next calls, as (id, tool, arguments). There are none once the script is over."""
        self.told.update(results)
        text = self.last_request = json.dumps(history)
        prompt = min((prompt for prompt in self.scripts if prompt in text), key=text.find, default=None)
        for calls in self.scripts.get(prompt, ()):
            if not any(id in results for id, _, _ in calls):
                return calls
        return []


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        route = self.path.partition("?")[0].replace(":", "/").rpartition("/")[2]
        speak = {"messages": _messages, "responses": _responses, "streamGenerateContent": _gemini}.get(route)
        if not speak:
            self.send_error(404)
            return
        events = list(speak(self.server, body))
        with suppress(OSError):  # the agent may have been killed
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *args):
        pass


def _messages(model, body):
    blocks = [
        block for one in body["messages"] if isinstance(one["content"], list) for block in one["content"]
    ]
    results = {block["tool_use_id"]: block["content"] for block in blocks if block["type"] == "tool_result"}
    calls = model.reply(body["messages"], results) if body.get("tools") else []
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{os.urandom(8).hex()}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": {**message, "model": body["model"], "usage": usage}}
    parts = [
        (
            {"type": "tool_use", "id": id, "name": tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(args)},
        )
        for id, tool, args in calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Finished."})]
    for index, (block, delta) in enumerate(parts):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if calls else "end_turn"},
        "usage": usage,
    }
    yield {"type": "message_stop"}


def _responses(model, body):
    results = {one["call_id"]: one["output"] for one in body["input"] if "output" in one}
    items = [
        {"type": "custom_tool_call", "call_id": id, "name": tool, "input": args}
        if isinstance(args, str)
        else {"type": "function_call", "call_id": id, "name": tool, "arguments": json.dumps(args)}
        for id, tool, args in model.reply(body["input"], results)
    ] or [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Finished."}]}]
    response = {"id": f"resp_{os.urandom(8).hex()}"}
    yield {"type": "response.created", "response": response}
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    yield {"type": "response.completed", "response": response}


def _gemini(model, body):
    answers = [part.get("functionResponse") for one in body["contents"] for part in one["parts"]]
    results = {answer["id"].rpartition("__")[2]: answer["response"] for answer in answers if answer}
    calls = model.reply(body["contents"], results)
    parts = [{"functionCall": {"id": id, "name": tool, "args": args}} for id, tool, args in calls]
    content = {"role": "model", "parts": parts or [{"text": "Finished."}]}
    yield {"candidates": [{"content": content, "finishReason": "STOP"}]}


class CodingAgent:
    """One headless run in `work`, with the settings that `signoff-hook NAME --print-config` prints.

    The agent's own prompts are off, so only the hook stands between the model and a command. `hook` is
    the program, `options` are its options, and `env` is added to the agent's environment.
    """

    def __init__(self, name, programs, folder, *, hook=BIN / "signoff-hook", options=(), **env):
        self.name, self.programs, self.process = name, programs, None
        self.home, self.work, self.log = folder / "home", folder / "work", folder / "agent.log"
        for made in (self.home / "tmp", self.work):
            made.mkdir(parents=True, exist_ok=True)
        self.model = ScriptedModel()
        self.env = {
            "HOME": self.home,
            "TMPDIR": self.home / "tmp",
            "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "HTTP_PROXY": self.model.url,
            "HTTPS_PROXY": self.model.url,
            "NO_PROXY": "127.0.0.1",
            "PYTHONPATH": ROOT / "clients/python/src",  # the hook of this checkout
            **env,
        }
        self.settings = json.loads(run(hook, name, "--print-config", *options))

    def __enter__(self):
        threading.Thread(target=self.model.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *error):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.model.shutdown()
        self.model.server_close()

    def shell(self, command):
        """The call with which this agent's model runs a command."""
        return {
            "claude-code": ("Bash", {"command": command}),
            "codex": ("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000}),
            "gemini": ("run_shell_command", {"command": command}),
        }[self.name]

    def write(self, file, line):
        """And the one with which it writes a file of one line."""
        args = {"file_path": str(self.work / file), "content": f"{line}\n"}
        return {
            "claude-code": ("Write", args),
            "codex": ("apply_patch", f"*** Begin Patch\n*** Add File: {file}\n+{line}\n*** End Patch\n"),
            "gemini": ("write_file", args),
        }[self.name]

    def start(self, *replies, sub_agent=()):
        """Each reply is a list of calls. `sub_agent` has the replies to `SUB_PROMPT`."""
        for prefix, prompt, script in (("call", PROMPT, replies), ("sub", SUB_PROMPT, sub_agent)):
            self.model.scripts[prompt] = [
                [(f"{prefix}_{turn}_{n}", *call) for n, call in enumerate(calls)]
                for turn, calls in enumerate(script)
            ]
        command, env = {"claude-code": self._claude, "codex": self._codex, "gemini": self._gemini}[
            self.name
        ]()
        env = [f"{key}={value}" for key, value in (self.env | env).items()]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                ["env", "-i", *env, *command, PROMPT],
                cwd=self.work,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def finish(self):
        """Wait for the end. Returns what the model was told of each of its calls, as text."""
        assert self.process.wait(300) == 0, self.log.read_text()[-4000:]
        return [str(self.model.told[id]) for calls in self.model.scripts[PROMPT] for id, _, _ in calls]

    def _save(self, name, text):
        (self.home / name).parent.mkdir(exist_ok=True)
        (self.home / name).write_text(text)

    def _claude(self):
        tools = {"allow": ["Bash", "Read", "Write", "Edit", "Agent"], "defaultMode": "default"}
        self._save(".claude/settings.json", json.dumps({"permissions": tools, **self.settings}))
        return [self.programs / "claude", "--print"], {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
            "DISABLE_TELEMETRY": 1,
            "DISABLE_AUTOUPDATER": 1,
        }

    def _codex(self):
        self._save(".codex/hooks.json", json.dumps(self.settings))
        self._save(".codex/config.toml", _CODEX.format(url=self.model.url))
        # Nobody is there to trust the hook in Codex's own dialogue.
        options = ["--skip-git-repo-check", "--dangerously-bypass-hook-trust"]
        return [self.programs / "codex", "exec", *options], {"SCRIPTED_KEY": KEY}

    def _gemini(self):
        self._save(".gemini/settings.json", json.dumps(_GEMINI | self.settings))
        return [self.programs / "gemini", "--yolo", "--model", "gemini-2.5-pro", "--prompt"], {
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_CLI_SYSTEM_SETTINGS_PATH": self.home / "no-system-settings.json",
        }


_CODEX = """
model = "gpt-5.5"
model_provider = "scripted"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false, shell_snapshot = false, daemon_auto_start = false }}
model_providers.scripted = {{ name = "Scripted", base_url = "{url}/v1", env_key = "SCRIPTED_KEY" }}
"""
_GEMINI = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "tools": {"useRipgrep": False},
}
