"""Approving "calls like this": what a grant would cover, worked out before anything is recorded."""

import re
from itertools import takewhile
from typing import Annotated, Any

from fastapi import Body, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, StrictInt

from signoff.core import grants, review, shell, units
from signoff.core import request as core
from signoff.core.descriptions import Documented
from signoff.core.grants import Grant
from signoff.core.limits import check_limits, check_showable, untext
from signoff.core.masks import MASK
from signoff.core.request import Args, Decision, Person
from signoff.deployment import Signoff
from signoff.errors import Conflict, Forbidden, Invalid
from signoff.web.rendering import render
from signoff.web.routing import Deployment, Me, new_router

router = new_router(tags=["Signoff"])

_SPANS = (900, 3600, 8 * 3600, 86400, 7 * 86400)  # the form offers these and the rule's own limit
# Arguments whose text differs in every call. They are known by name, since a command or a query looks like
# free text too, and must not start out free.
_FREE_TEXT = {
    "body",
    "comment",
    "description",
    "memo",
    "message",
    "note",
    "reason",
    "subject",
    "text",
    "title",
}
_COMMANDS = {"cmd", "command", "script"}  # and those that the policy shows as code
_NUMBER = {"type": "number"}


class Preview(Documented):
    covers: str
    """What it would cover, in one sentence. Send this back as the grant's `covers`."""
    revision: int
    """The request's revision that the sentence is about."""


class Choices(BaseModel):
    """The fields of the card's form. An argument's are named by its position."""

    revision: StrictInt
    typed: dict[str, str]


def would_give(
    signoff: Signoff, request: core.Request, me: Person, wish: Any, revision: int | None = None
) -> Grant:
    """The grant that this person's approval would give. Nothing is stored."""
    at = signoff.clock()
    approved = review.decide(request, me, Decision(type="approve", revision=revision), at, "preview")
    return grants.give(approved, signoff.judge(request), me, wish, at)


def offer(signoff: Signoff, request: core.Request, me: Person) -> Args | None:
    """The form's choices, if this person's approval could carry a grant."""
    if (limits := request.review.grantable) is None or request.status != "pending" or request.is_question:
        return None
    try:
        would_give(signoff, request, me, {})
    except (Conflict, Forbidden, Invalid):
        return None
    longest = limits.max_for
    spans = [span for span in _SPANS if not longest or span < longest] + ([longest] if longest else [])
    return {
        "spans": [units.span(span) for span in spans],
        "span": units.span(min(3600, spans[-1])),
        "calls": min(10, limits.max_calls or 10),
        "limits": limits,
        "free": _free_text(request.call),
        "numbers": [name for name, v in request.call.policy_args.items() if units.amount(v) is not None],
        "commands": _commands(signoff, request.call),
    }


def _commands(signoff: Signoff, call: core.Call) -> dict[str, str]:
    """The arguments that are shell commands, each with the plain words that start its first risky part."""
    layout, found = signoff.policy.layout_of(call.name), {}
    for name, value in call.args.items():
        if name.lower() in _COMMANDS or (layout and name in layout.code):
            for part in sorted(shell.read(value).parts, key=lambda part: part.read_only)[:1]:
                words = (word.text for word in (*part.assignments, *part.words))
                found[name] = " ".join(takewhile(re.compile(r"[\w./:=@+-]+").fullmatch, words))
    return found


def _free_text(call: core.Call) -> list[str]:
    """The arguments that start as "May be anything". Some other argument must be left to bound the grant."""
    texts = (name for name, value in call.args.items() if isinstance(value, str) and MASK not in value)
    free = [name for name in texts if name.lower() in _FREE_TEXT]
    return free if len(free) < len(call.args) else []


def _wish(request: core.Request, typed: dict[str, str]) -> Args:
    same, at_most, starts, free = [], {}, {}, False
    for position, name in enumerate(request.call.args):
        match typed.get(f"argument.{position}"):
            case "any":
                free = True
            case "at_most":
                at_most[name] = untext(typed.get(f"most.{position}", ""), _NUMBER)
            case "starts":
                starts[name] = typed.get(f"starts.{position}", "")
            case _:
                same.append(name)
    return {
        "for": typed.get("for") or None,
        "calls": untext(typed.get("calls") or None, _NUMBER),
        "same": same if free else None,
        "at_most": at_most,
        "starts": starts,
        "thread": typed.get("thread") == "only",
    }


@router.post("/api/approvals/{id}/grant-preview")
def preview_grant(
    id: str,
    signoff: Deployment,
    me: Me,
    grant: Annotated[Any, Body(examples=[{"for": "1h", "same": ["to"]}])],
) -> Preview:
    """Say what this grant would cover if your approval carried it. Nothing is recorded."""
    check_limits(grant, "The grant")
    check_showable(grant, "The grant")
    request = signoff.ledger.refresh(signoff.ledger.get(id, me))
    return Preview(covers=would_give(signoff, request, me, grant).sentence, revision=request.review.revision)


@router.post("/inbox/{id}/grant", include_in_schema=False)
def show_grant(request: Request, id: str, signoff: Deployment, me: Me, choices: Choices) -> HTMLResponse:
    held = signoff.ledger.refresh(signoff.ledger.get(id, me))
    wish = _wish(held, choices.typed)
    grant = would_give(signoff, held, me, wish, choices.revision)
    decision = {"type": "approve", "revision": choices.revision, "grant": {**wish, "covers": grant.sentence}}
    return render(request, "granting.html", grant=grant, decision=decision)
