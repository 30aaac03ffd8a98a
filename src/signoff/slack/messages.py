"""A request as a message in one channel.

Whatever a caller, a tool or a model wrote goes into the text elements of a `rich_text` block. Slack parses
nothing there: a mention or a link is an element of another type.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from signoff.core import diffs
from signoff.core.layout import Layout
from signoff.core.reasons import Why
from signoff.core.request import Args, Person, Request, Verdict, digest
from signoff.core.views import RequestView, view
from signoff.deployment import Signoff
from signoff.notify.notices import subject_of
from signoff.notify.routes import names_for, slack_targets
from signoff.web import states
from signoff.web.text import conceals

# Slack's limit for one text. All of a call must fit in it, far below the limit of a whole message.
MAX_TEXT = 3000
TOO_LONG = "The call does not fit in a message."
_MAX_LINE = 300


@dataclass(frozen=True)
class Message:
    request: RequestView
    subject: str
    url: str
    standing: str
    routed: bool  # whether the policy sends the request to this channel
    parts: list[tuple[str, str]]  # the call under headings: whole, or not at all
    obstacle: str | None  # why it cannot be decided here

    @property
    def ticket(self) -> str:
        """The value of its buttons. The digest is for a warning, which can change without a new revision."""
        return f"{self.request['id']}:{self.request['revision']}:{digest(self.parts)}"

    def opening(self) -> Args:
        """What is posted first. After a crash it may never be updated, so it says nothing that can change."""
        name, risk = self.request["name"], self.request["risk"]
        plain = name if re.fullmatch(r"[\w-]{1,80}", name, re.ASCII) else "a tool"  # Slack parses `text`
        plain = self.subject if self.request["type"] == "plan_approval" else plain
        text = f"Request for {plain} ({risk} risk)"
        return {"text": text, "blocks": [rich(line(text), self._link())], "parse": "none"}

    def notice(self, headline: str, members: list[str]) -> Args:
        """It has no buttons, and mentions these members. Like the opening, it is never updated."""
        text = f"{headline}. {self.opening()['text']}"
        lines = [line(text), *self._agent(), line(self._for())]
        for member in members:
            lines[-1]["elements"] += [{"type": "text", "text": " "}, {"type": "user", "user_id": member}]
        return {"text": text, "blocks": [rich(*lines, self._link())], "parse": "none"}

    def whole(self) -> Args:
        request = self.request
        lines = [line(f"{self.subject} ({request['risk']} risk)", bold=True), line(self.standing)]
        lines += self._agent()
        lines.append(line(f"Asked by {request['requester']}. Revision {request['revision']}."))
        if pending := request["status"] == "pending":
            missing = f"Approvals missing: {request['approvals_missing']}. " * bool(request["roles"])
            escalated = "Escalated. " * request["escalated"]
            lines.append(line(f"{escalated}{self._for()} {missing}Expires {request['expires_at']}."))
        if request["starts_at"]:
            lines.append(line(f"It starts no sooner than {request['starts_at']}. Stop it in the inbox."))
        for heading, text in self.parts:
            quoted = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text}]}
            lines += [line(heading, bold=True), quoted]
        if pending and self.obstacle:
            lines.append(line(f"{self.obstacle} Decide it in the inbox."))
        blocks = [rich(*lines, self._link())]
        if pending and not self.obstacle:
            buttons = [self._button("approve", "primary"), self._button("reject", "danger")]
            blocks.append({"type": "actions", "elements": buttons})
        return {**self.opening(), "blocks": blocks}

    def _agent(self) -> list[Args]:
        return [line(f"Agent: {agent}")] if (agent := self.request["agent"]) else []

    def _for(self) -> str:
        request = self.request
        if request["seats"] and (wanted := request["roles_missing"]):
            return f"For {' or '.join(wanted)}. Seats: {'; '.join(request['seats'])}."
        return f"For {' or '.join(request['roles']) or request['requester']}."

    def _button(self, action: str, style: str) -> Args:
        label = {"type": "plain_text", "text": action.capitalize()}
        return {"type": "button", "action_id": action, "text": label, "style": style, "value": self.ticket}

    def _link(self) -> Args:
        link = {"type": "link", "url": self.url, "text": "Open in the inbox"}
        return {"type": "rich_text_section", "elements": [link]}


def rich(*elements: Args) -> Args:
    return {"type": "rich_text", "elements": list(elements)}


def line(text: str, *, bold: bool = False) -> Args:
    """With line breaks removed, so that a name cannot imitate another line of the message."""
    text = " ".join((ascii(text)[1:-1] if conceals(text) else text).split())
    element = {"type": "text", "text": text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}…"}
    return {"type": "rich_text_section", "elements": [{**element, "style": {"bold": bold}}]}


def message(signoff: Signoff, request: Request, channel: str) -> Message:
    shown = view(request, Person(""), signoff.people.everyone() if request.status == "pending" else None)
    today = signoff.judge(request)
    names, rules = names_for(request, signoff.policy, today), (*request.review.verdicts, today)
    routed = any(one.address == channel and one.takes(names) for one in slack_targets(signoff.settings))
    parts, obstacle = (
        _parts(shown, request.call.layout)
        if routed and not request.plan and all(rule.slack_arguments for rule in rules)
        else _WITHHELD
    )
    if signoff.people.login != "tokens":
        obstacle = "This server has a login of its own."
    url = f"{signoff.settings.public_url.rstrip('/')}/inbox/{request.id}"
    standing = f"{states.of(request)}. {states.sentence(request)}"
    return Message(
        shown, subject_of(request), url, standing, routed, parts, _second_step(request, rules) or obstacle
    )


_WITHHELD: tuple[list[tuple[str, str]], str] = [], "The policy does not send its arguments here."


def _parts(shown: RequestView, layout: Layout | None) -> tuple[list[tuple[str, str]], str | None]:
    args, edits = (layout or Layout()).apart(shown["args"])
    (facts, reported), (says, said) = diffs.apart(shown["facts"]), diffs.apart(shown["caller_says"])
    beside = {
        "For whom, the agent says (not verified)": shown["for"],
        "What the tool reports": facts,
        "In the caller's own words (not verified)": says,
        "What the tool's server claims (not verified)": shown["hints"],
        "Changed since this request opened": shown["changes"],
        "Warning": shown["warning"],
    }
    values = {"The call": shown["description"], "Arguments": args}
    values |= {heading: value for heading, value in beside.items() if value}
    # As JSON, so that no value can pass for another argument, nor the text "true" for the value.
    parts = [(heading, json.dumps(value, ensure_ascii=False, indent=2)) for heading, value in values.items()]
    kinds = {"Arguments": edits, "What will change": reported, "What the caller says will change": said}
    for heading, found in kinds.items():
        for path, fact in found:
            parts.append((heading, "\n".join([json.dumps(path, ensure_ascii=False), *diffs.as_lines(fact)])))
    size = sum(len(text.encode("utf-16-le", "replace")) // 2 for _, text in parts)  # an emoji counts twice
    if size > MAX_TEXT:
        return [], TOO_LONG
    if _hides([shown["name"], shown["requester"], values, kinds]):
        return [], "The call has hidden characters, which only the inbox can show."
    return parts, None


def _hides(value: Any) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return any(map(_hides, value)) if isinstance(value, list | tuple) else conceals(str(value))


def _second_step(request: Request, rules: tuple[Verdict, ...]) -> str | None:
    if request.plan:
        return "It is a plan."
    if request.is_question:
        return "It is a question."
    if any(rule.confirm for rule in rules):
        return "It needs to be confirmed."
    if any(rule.irreversible for rule in rules):
        return "It cannot be undone."
    if not all({"approve", "reject"} <= {*rule.decisions} for rule in rules):
        return "Its rule asks for more than a yes or a no."
    return Why.may_have_run() if request.execution.in_doubt else None
