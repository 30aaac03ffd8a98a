"""What the hook does at each event: ask and claim before a tool, and report after it."""

import json
import os
from contextlib import suppress

from signoff_client.errors import (
    AlreadyDone,
    CallError,
    Failed,
    Json,
    SignoffError,
    StillWaiting,
    Unavailable,
    Unknown,
)
from signoff_client.hook.agents import IN_BACKGROUND, Agent, Outcome
from signoff_client.hook.server import Server
from signoff_client.hook.tickets import Ticket, Tickets
from signoff_client.hook.tools import Tool
from signoff_client.steps import Exchange, Reader

_LEASE = 86400  # nothing renews a claim while the tool runs. The server cuts this to SIGNOFF_TOOL_TIMEOUT
_PATIENCE = 3  # seconds for which the agent is held up by a server that is away


class Hook:
    def __init__(self, agent: Agent, event: Json) -> None:
        self.agent, self.event, self.server = agent, event, Server()
        self.tickets = Tickets(agent.title, self._text("session_id"))

    def answer(self, wait: int) -> Json:
        """The reply for the agent. Raises `SignoffError` with the reason if the tool must not run."""
        name = self.event["hook_event_name"]
        if name in self.agent.after:
            return self._after()
        self._catch_up(name)
        if name == self.agent.before:
            return self._before(wait)
        self.tickets.sweep()
        return {}

    def _before(self, wait: int) -> Json:
        if not isinstance(given := self.event.get("tool_input"), dict):
            raise SignoffError("The hook's input has no tool_input.")
        tool = Tool(self._text("tool_name"), self._text("cwd"), given)
        args = tool.args_of(given)
        ticket, request = self._claim(tool, args, wait)

        approved = tool.input_of(request["args"])
        edited = json.dumps(request["args"], sort_keys=True) != json.dumps(args, sort_keys=True)  # 1 == True
        # No reply can set another `cwd`, and the policy has not judged a patch's other files.
        if edited and not (self.agent.takes_edits(self.event) and tool.args_of(approved) == request["args"]):
            self._report(ticket, Outcome("failed", "It did not run: the hook cannot apply this edit."))
            raise SignoffError(
                f"{tool.name} did not run. A reviewer wants these arguments instead, so make a call that "
                f"does the same: {json.dumps(request['args'], ensure_ascii=False)}"
            )
        transcript = self.event.get("transcript_path") or ""
        ticket.notes |= {
            "edited": edited,
            "call": self.event.get("tool_use_id"),
            "transcript": [transcript, os.path.getsize(transcript) if os.path.isfile(transcript) else 0],
        }
        # From here on no hook can use this claim again, not even after a power cut.
        ticket.move(self.tickets.path("running", self._label(approved)), durably=bool(request["decisions"]))
        return self.agent.permission(
            approved if edited or approved != given else None,
            _edit_note(approved) if edited else None,
            # Nobody has said yes under a rule that is only observed, and a user who plans wants no changes.
            keep_prompt=bool(request["would_have"]) or self.event.get("permission_mode") == "plan",
        )

    def _claim(self, tool: Tool, args: Json, wait: int) -> tuple[Ticket, Json]:
        """Join the request that an earlier hook left open for this call, or else open one."""
        helper = self.event.get("agent_type")
        body = {
            "name": tool.name,
            "args": args,
            "layout": tool.layout,
            "facts": tool.facts(args),
            "description": f"{_gist(args)}From {self.agent.title}"
            + (f", by its sub-agent {helper}" if helper else ""),
            "conversation": self.event["session_id"],
            "lease": _LEASE,
        }
        while True:
            ticket = next(self.tickets.find("open", [tool.name, args]), None)
            joined, ticket = bool(ticket), ticket or self.tickets.new([tool.name, args])
            exchange = self._exchange(ticket, {**body, "key": ticket.notes["key"]}, wait)
            exchange.reader = Reader(facts=tool.facts)
            try:
                request = self.server.run(exchange, exchange.until_claimed())
            except StillWaiting as error:
                raise SignoffError(
                    f"{error} It has not run. Do not work around it: make exactly the same call again later, "
                    f"which goes on with request {exchange.id[:8]}."
                ) from None
            except (Unknown, Failed, AlreadyDone):
                if not joined:
                    raise
                request = {}
            except CallError:  # the model is told once, and the same call after that asks anew
                ticket.discard()
                raise
            except SignoffError as error:
                if not (joined or exchange.id or isinstance(error, Unavailable)):
                    ticket.discard()  # it was refused, so there is no request to come back to
                raise SignoffError(f"{tool.name} did not run. {error}") from None
            ticket.notes["id"] = exchange.id
            if request.get("claim"):
                return ticket, request
            # An earlier hook got the claim, but never handed it on, and it has lapsed since.
            self._report(ticket, Outcome("failed", "It did not run: the hook was stopped first."))

    def _after(self) -> Json:
        tool_input = self.event["tool_input"]
        if not (ticket := next(self.tickets.find("running", self._label(tool_input), wait=True), None)):
            return {}
        self._report(ticket, self.agent.outcome(self.event))
        return self.agent.afterword(_edit_note(tool_input)) if ticket.notes["edited"] else {}

    def _catch_up(self, event: str) -> None:
        """Report what the server has missed, and the calls that ended with no event of their own."""
        for ticket in self.tickets.find("ended"):
            if not self._report(ticket, Outcome(*ticket.notes["outcome"]), patience=0):
                return
        for ticket in self.tickets.find("running"):
            outcome = self._from_transcript(ticket)
            if outcome == IN_BACKGROUND and event == self.agent.before:
                continue  # its end may yet come in this turn
            # Not at the end of a turn, which a sub-agent's call can outlast.
            if not outcome and event == self.agent.session_end:
                outcome = Outcome("unknown", f"{self.agent.title} ended without saying whether this ran.")
            if outcome:
                self._report(ticket, outcome, patience=0)

    def _from_transcript(self, ticket: Ticket) -> Outcome | None:
        """No agent promises this file's format. What is not understood in it leaves the call as it is."""
        call, (path, start) = ticket.notes["call"], ticket.notes["transcript"]
        with suppress(OSError, ValueError), open(path, "rb") as lines:
            lines.seek(start)
            for line in lines if call else ():
                if call.encode() in line and (outcome := self.agent.recorded(json.loads(line), call)):
                    return outcome
        return None

    def _report(self, ticket: Ticket, outcome: Outcome, patience: float = _PATIENCE) -> bool:
        """False if the server is away. A later hook of the session then tries again."""
        status, result = outcome
        if result and self.server.token:  # a command may print its environment
            result = result.replace(self.server.token, "**********")
        ticket.notes["outcome"] = [status, result]
        ticket.move(self.tickets.path("ended", None))
        exchange = self._exchange(ticket, {"idempotent": False}, None)
        exchange.patience = patience
        self.server.run(exchange, exchange.report(status, result))
        if self.server.heard:
            ticket.discard()
        return self.server.heard

    def _exchange(self, ticket: Ticket, body: Json, wait: int | None) -> Exchange:
        return Exchange(body, _PATIENCE, wait, True, ticket.notes.get("id", ""), token=ticket.notes["claim"])

    def _label(self, tool_input: Json) -> object:
        """What the events before and after a call have in common. Gemini CLI gives a call no id."""
        return self.event.get("tool_use_id") or [self.event["tool_name"], tool_input]

    def _text(self, field: str) -> str:
        if not (isinstance(value := self.event.get(field), str) and value):
            raise SignoffError(f"The hook's input has no {field}.")
        return value


def _gist(args: Json) -> str:
    """What tells this call from the agent's others in a list."""
    paths = args["files"] if isinstance(args.get("files"), list) else [args.get("file_path")]
    named = [one for one in paths if isinstance(one, str)] or [str(args.get("command") or "")]
    text = " ".join(" ".join(named).split())
    return f"{text if len(text) <= 100 else f'{text[:99]}…'} · " if text else ""


def _edit_note(tool_input: Json) -> str:
    return f"A reviewer changed this call's arguments to {json.dumps(tool_input, ensure_ascii=False)}."
