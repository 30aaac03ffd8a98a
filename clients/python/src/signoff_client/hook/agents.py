"""What differs between the agents: their events and settings, the replies they read, and how a call ends."""

import json
import re
import shlex
from typing import Literal, NamedTuple

from signoff_client.errors import Json

_OUTPUT = 2000  # characters, from the end


class Outcome(NamedTuple):
    status: Literal["done", "failed", "unknown"]
    result: str | None = None


def _ended(status: Literal["done", "failed", "unknown"], output: object, note: str = "") -> Outcome:
    text = str(output or "").replace("\0", "").strip()
    tail = text if len(text) <= _OUTPUT else f"…{text[-_OUTPUT:]}"
    # Half an emoji, left where the agent cut the output, is not Unicode, and the server would refuse it.
    return Outcome(status, f"{note}\n{tail}".strip().encode(errors="replace").decode() or None)


IN_BACKGROUND = Outcome("done", "It was started, and went on in the background. How it ended is not known.")


class Agent:
    """What Claude Code and Codex share."""

    title: str
    how_to_install: str
    before, turn_end, session_end = "PreToolUse", "Stop", "SessionEnd"
    after: tuple[str, ...] = ("PostToolUse",)

    def handler(self, script: str, seconds: int) -> Json:
        """The agent may hand the command to the user's own shell, such as fish."""
        return {"type": "command", "command": shlex.join(["sh", "-c", script]), "timeout": seconds}

    def gate(self, script: str, seconds: int, failure: str) -> Json:
        """The handler before a tool, which must also block if its shell is killed."""
        return {**self.handler(script, seconds), "onFailure": "block"}

    def limit_of(self, event: str) -> int:
        return 3 if event == self.session_end else 60  # Codex allows no more at the end of a session

    def denial(self, reason: str) -> Json:
        return self._reply(permissionDecision="deny", permissionDecisionReason=reason)

    def permission(self, changed: Json | None, note: str | None, *, keep_prompt: bool) -> Json:
        """`changed` is the tool's input, unless it is as the model gave it. `note` tells of an edit."""
        return self._reply(
            permissionDecision=None if keep_prompt else "allow", updatedInput=changed, additionalContext=note
        )

    def takes_edits(self, event: Json) -> bool:
        return True

    def afterword(self, note: str) -> Json:
        """For an agent whose model cannot be told of an edit before the tool runs."""
        return {}

    def outcome(self, event: Json) -> Outcome:
        """Of an event after a tool. Only errors and what a command prints are passed on, never a file."""
        raise NotImplementedError

    def recorded(self, entry: Json, call_id: str) -> Outcome | None:
        """What an entry of the transcript says of a call that had no event after it."""
        return None

    def _reply(self, **fields: object) -> Json:
        given = {key: value for key, value in fields.items() if value is not None}
        return {"hookSpecificOutput": {"hookEventName": self.before, **given}}


class ClaudeCode(Agent):
    title = "Claude Code"
    how_to_install = "Add this to ~/.claude/settings.json, or to the managed settings."
    after = ("PostToolUse", "PostToolUseFailure")

    def outcome(self, event: Json) -> Outcome:
        if event["hook_event_name"] == "PostToolUseFailure":
            return _ended("unknown" if event.get("is_interrupt") else "failed", event.get("error"))
        if not isinstance(response := event.get("tool_response"), dict):
            return Outcome("done")
        if response.get("backgroundTaskId") or response.get("isAsync"):
            return IN_BACKGROUND
        output = f"{response.get('stdout', '')}\n{response.get('stderr', '')}"
        if response.get("interrupted"):
            return _ended("unknown", output, "It was interrupted.")
        return _ended("done", output)

    def recorded(self, entry: Json, call_id: str) -> Outcome | None:
        match entry:
            case {"message": {"content": [{"type": "tool_result", "content": str(text)} as result]}}:
                if result.get("tool_use_id") == call_id and result.get("is_error") and _REFUSED.match(text):
                    return _ended("failed", text)
        return None


# How Claude Code's own refusals begin. What it says when the user stops a call is not among them, since
# that call may have been halfway through.
_REFUSED = re.compile(
    r"Claude requested permissions to |Permission to use .* has been denied|PreToolUse:", re.S
)


class Codex(Agent):
    title = "Codex"
    how_to_install = "Add this to ~/.codex/hooks.json. Codex skips a hook until you trust it, with /hooks."

    def permission(self, changed: Json | None, note: str | None, *, keep_prompt: bool) -> Json:
        """It takes "allow" only together with a new input, and its own prompt comes either way."""
        return {} if changed is None else super().permission(changed, note, keep_prompt=False)

    def takes_edits(self, event: Json) -> bool:
        """Only where that is tested. If Codex ignored an edit, the unapproved call would run."""
        return event["tool_name"] in ("Bash", "apply_patch") and not event.get("parent_tool_use_id")

    def outcome(self, event: Json) -> Outcome:
        response = event.get("tool_response")
        if event["tool_name"] == "Bash":
            return _ended("done", response, "It has run. Codex does not give the exit code.")
        if isinstance(response, dict) and response.get("isError"):  # from an MCP server
            return _ended("failed", json.dumps(response.get("content"), ensure_ascii=False))
        is_patch = event["tool_name"] == "apply_patch"
        return (_told_by_codex(str(response)) if is_patch else None) or Outcome("done")

    def recorded(self, entry: Json, call_id: str) -> Outcome | None:
        match entry:
            case {"payload": {"call_id": found, "output": str(text)}} if found == call_id:
                return _told_by_codex(text)
        return None


def _told_by_codex(text: str) -> Outcome | None:
    """Only the lines that Codex puts first count, since a command can print anything."""
    header = r"(?:(?:Chunk ID|Wall time): .*\n)*"
    if re.match(rf"{header}Process running with session ID", text):
        return IN_BACKGROUND
    if code := re.match(rf"{header}(?:Process exited with code|(?:Output:\n)?Exit code:) (-?\d+)\n", text):
        return _ended("done" if code[1] == "0" else "failed", text)
    refused = re.match(r"apply_patch verification failed|patch rejected|exec command rejected by user", text)
    return _ended("failed", text) if refused else None


class Gemini(Agent):
    title = "Gemini CLI"
    how_to_install = "Add this to ~/.gemini/settings.json, or to the system's settings."
    before, turn_end = "BeforeTool", "AfterAgent"
    after = ("AfterTool",)

    def handler(self, script: str, seconds: int) -> Json:
        # Where it redacts its hooks' environment, as in GitHub Actions, it would leave the token out.
        env = {"SIGNOFF_URL": "${SIGNOFF_URL:-}", "SIGNOFF_TOKEN": "${SIGNOFF_TOKEN:-}"}
        return {
            "type": "command",
            "name": "signoff",
            "command": script,
            "timeout": seconds * 1000,
            "env": env,
        }

    def gate(self, script: str, seconds: int, failure: str) -> Json:
        """Gemini CLI takes a killed shell for a success, and then reads the reply from stderr.

        So a denial goes there first. The hook's own reply, on stdout, takes its place.
        """
        return self.handler(f"echo {shlex.quote(json.dumps(self.denial(failure)))} >&2; {script}", seconds)

    def denial(self, reason: str) -> Json:
        return {"decision": "deny", "reason": reason}

    def permission(self, changed: Json | None, note: str | None, *, keep_prompt: bool) -> Json:
        return {"decision": "allow", **({} if changed is None else self._reply(tool_input=changed))}

    def afterword(self, note: str) -> Json:
        return {"hookSpecificOutput": {"hookEventName": "AfterTool", "additionalContext": note}}

    def outcome(self, event: Json) -> Outcome:
        response = event["tool_response"]
        is_command, text = event["tool_name"] == "run_shell_command", str(response.get("llmContent"))
        text = text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
        if is_command and re.match(r"Command was (automatically )?cancelled", text):
            return _ended("unknown", text, "It was interrupted.")
        if error := response.get("error"):
            return _ended("failed", error.get("message"))
        if not is_command:
            return Outcome("done")
        if re.match(r"Command (moved to|is running in) background", text):
            return IN_BACKGROUND
        # The exit code is only in the lines that follow the output, and only if it is not 0.
        trailer = text.removeprefix(f"Output: {response.get('returnDisplay')}")[-_OUTPUT:]
        failed = re.search(
            r"\n(Exit Code|Signal): \S+(\n(Background PIDs|Process Group PGID): .*)*$", trailer
        )
        return _ended("failed" if failed else "done", text)


AGENTS: dict[str, Agent] = {"claude-code": ClaudeCode(), "codex": Codex(), "gemini": Gemini()}
