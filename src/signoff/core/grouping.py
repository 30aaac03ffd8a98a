"""Groups like requests, and says what they share, how they differ and what they add up to."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from decimal import Context, Decimal, localcontext
from typing import Any

from signoff.core import reasons, review, views
from signoff.core.descriptions import Documented
from signoff.core.request import Args, Request, digest

_EXACT = Context(prec=1000)  # enough for a sum of any floats
ID = re.compile(r"(^|[_-])(id|Id|ID)$|[a-z](Id|ID)$")  # the name of a number that is no amount


class Values(Documented):
    """What a card shows of a request, or a part of that."""

    about: Args
    """Any of `requester`, `for`, `summary`, `caller_says`, `prompt`, `warning`, `changes`, `edited_by` and
    `approved_by`."""
    args: Args
    """Arguments."""
    facts: Args
    """Facts."""
    said: Args
    """Facts that are only the caller's own words."""


class Member(Documented):
    id: str
    """The request's id."""
    revision: int
    """Its revision."""
    differs: Values
    """Its values that the group does not share."""


class Total(Documented):
    agent: str
    """The agent whose calls are added up."""
    tool: str
    """Their tool."""
    argument: str
    """The argument that is added up."""
    currency: str | None
    """Their `currency` argument. Different currencies are never added together."""
    sum: str
    """The exact sum, as decimal text."""
    least: str
    """The smallest value."""
    most: str
    """The largest value."""


class Group(Documented):
    key: str
    """Pass this as `group` to get only this group."""
    agent: str
    """The agent that made the calls."""
    tool: str
    """The tool."""
    rules: list[str]
    """The rules that apply."""
    reasons: list[str]
    """The `reason` of each of those rules that gives one."""
    approvals_needed: int
    """How many approvals each request needs."""
    totals: list[Total]
    """The totals of this group."""
    same: Values
    """The values that all of its requests share."""
    members: list[Member]
    """Its requests."""


def group_key(request: Request) -> str:
    return digest(_kind(request), [verdict.rule for verdict in request.review.verdicts])[:8]


def groups(
    requests: Sequence[Request], people: views.People = None, now: datetime | None = None
) -> list[Group]:
    """The largest first. A value stands in the group's `same`, or else in each member's `differs`."""
    found = (_group(alike, people, now) for alike in _split(requests, group_key))
    return sorted(found, key=lambda group: -len(group.members))


def totals(requests: Sequence[Request]) -> list[Total]:
    """Each number among the arguments, ids apart. Nothing is added across agents, tools or currencies."""
    found = []
    for alike in _split(requests, _kind):
        agent, tool, currency = _kind(alike[0])
        for name in dict.fromkeys(name for request in alike for name in request.call.args):
            numbers = [number for request in alike if (number := _number(request, name)) is not None]
            if numbers and not ID.search(name):
                with localcontext(_EXACT):
                    figures = {"sum": sum(numbers, Decimal(0)), "least": min(numbers), "most": max(numbers)}
                written = {key: f"{figure:f}" for key, figure in figures.items()}
                found.append(Total(agent=agent, tool=tool, argument=name, currency=currency, **written))
    return found


def _kind(request: Request) -> tuple[str, str, str | None]:
    currency = request.call.args.get("currency")
    return request.agent, request.call.name, None if currency is None else str(currency)


def _split(requests: Iterable[Request], key: Callable[[Request], object]) -> list[list[Request]]:
    found: dict[object, list[Request]] = {}
    for request in requests:
        found.setdefault(key(request), []).append(request)
    return list(found.values())


def _number(request: Request, name: str) -> Decimal | None:
    """A decimal is text in `args`, with all its digits, and a number only in `policy_args`."""
    if type(rounded := request.call.policy_args.get(name)) not in (int, float):
        return None
    exact = Decimal(str(request.call.args[name]))
    writable = abs(exact.adjusted()) < 400  # 1e-999999999 is not
    return exact if writable else Decimal(str(rounded))


def _group(alike: list[Request], people: views.People, now: datetime | None) -> Group:
    whole, first = [_values(request, people, now) for request in alike], alike[0]
    same = {part: _shared([values[part] for values in whole]) for part in Values.model_fields}
    members = []
    for request, values in zip(alike, whole, strict=True):
        rest = {part: {k: v for k, v in values[part].items() if k not in same[part]} for part in same}
        members.append(Member(id=request.id, revision=request.review.revision, differs=Values(**rest)))
    return Group(
        key=group_key(first),
        agent=first.agent,
        tool=first.call.name,
        rules=[verdict.rule for verdict in first.review.verdicts],
        reasons=[*dict.fromkeys(verdict.reason for verdict in first.review.verdicts if verdict.reason)],
        approvals_needed=max(verdict.approvals for r in alike for verdict in r.review.verdicts),
        totals=totals(alike),
        same=Values(**same),
        members=members,
    )


def _values(request: Request, people: views.People, now: datetime | None) -> dict[str, Args]:
    about: dict[str, Any] = {
        "requester": request.requester,
        "for": request.origin.user,
        "summary": request.call.summary,
        "caller_says": request.origin.words.get("description"),
        "prompt": request.origin.prompt,
        "warning": views.warning(request, people, now),
        "changes": reasons.join(request.review.changes),
        "edited_by": ", ".join(vote.by for vote in request.review.votes if vote.type == "edit"),
        "approved_by": ", ".join(review.approvers(request)),
    }
    return {
        "about": {k: v for k, v in about.items() if v},
        "args": request.call.args,
        "facts": request.call.facts,
        "said": request.caller_says.get("facts", {}),
    }


def _shared(each: list[Args]) -> Args:
    return {k: v for k, v in each[0].items() if len({digest(values.get(k, ...)) for values in each}) == 1}
