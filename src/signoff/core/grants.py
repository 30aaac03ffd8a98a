"""A grant is an approval that also covers later calls like the approved one, within bounds."""

import json
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NoReturn

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr, ValidationError

from signoff.core import review, secrets, shell, units
from signoff.core.reasons import Text, Why, of_pydantic
from signoff.core.request import AUDITOR, Args, Call, Person, Request, Value, Verdict, Vote, digest, same
from signoff.errors import Invalid, StaleRevision


class _Wish(BaseModel):
    """The `grant` of an approval also covers later calls of that tool under that rule, by the same requester
    and agent, and for the same end user. One past the rule's limits gets 422, and the approval is not
    recorded.
    """

    model_config = ConfigDict(extra="forbid")

    seconds: units.Duration | None = Field(default=None, alias="for")
    """How long it lasts, such as `"1h"`. The default is the rule's `max_for`."""
    calls: StrictInt | None = Field(default=None, ge=1, le=10**9)
    """How many calls it covers. The default is the rule's `max_calls`."""
    same: list[StrictStr] | None = None
    """The arguments that must equal the approved ones, which leaves the others free. The default is every
    argument that is not in `at_most` or `starts`."""
    at_most: dict[str, units.Amount] = {}
    """Numbers that must lie between zero and a bound, as in `{"amount": 100}`."""
    starts: dict[str, StrictStr] = {}
    """Shell commands that must pass `shell_only` with these first words, as in `{"command": "npm test"}`.
    They must be words of the approved command."""
    thread: StrictBool = False
    """Whether it covers only calls in the same conversation."""
    covers: StrictStr | None = None
    """The sentence that the grant's preview gave you. If that is no longer true, the decision gets 409."""


class Grant(Value):
    id: str
    request_id: str  # with whose approval it was given
    granter: Person
    tool: str
    tool_id: str
    requester: str
    agent: str = ""
    user: str | None = None  # for whom the agent said that it made the approved call
    rule: str
    rule_key: str
    roles: tuple[str, ...]
    self_approval: bool = False
    same: Args
    at_most: dict[str, Decimal]
    starts: dict[str, str] = Field(default_factory=dict)  # the first words of an argument's shell commands
    others_free: bool
    thread_id: str | None
    created_at: datetime
    until: datetime | None
    calls: int | None
    used: int = 0
    ended: Text | None = None  # why
    erased: bool = False  # with its request, so its bounds are gone

    def covers(self, request: Request, verdict: Verdict, approved: Call | None = None) -> bool:
        """`same` holds masks. A secret is compared with that of the `approved` call."""
        call = secrets.reveal(request.call)
        real = secrets.reveal(approved).args if approved and approved.sealed else self.same
        wanted = {name: real.get(name) for name in self.same}
        fixed = self.same.keys() if self.others_free else call.args.keys() - {*self.at_most, *self.starts}
        amounts = ((units.amount(call.policy_args.get(name)), most) for name, most in self.at_most.items())
        return (
            (call.name, call.tool_id, request.requester) == (self.tool, self.tool_id, self.requester)
            and (request.agent, request.origin.user or None) == (self.agent, self.user)
            and verdict.key == self.rule_key
            and self.thread_id in (None, request.origin.conversation)
            and same({name: call.args[name] for name in fixed if name in call.args}, wanted)
            and all(amount is not None and amount <= most for amount, most in amounts)
            and all(
                shell.read(call.policy_args.get(name)).only([words]) for name, words in self.starts.items()
            )
        )

    def why_over(self, granter: Person, rule_keys: Collection[str], at: datetime) -> str | None:
        """`granter` has their present roles, and `rule_keys` are those of today's rules."""
        able = granter.may_approve(self.roles, self.requester, self.self_approval)
        reasons = {
            Why.grant_expired(): self.until is not None and at >= self.until,
            Why.grant_rule_changed(): self.rule_key not in rule_keys,
            Why.granter_lost_role(who=granter.name): not able,
        }
        return self.ended or next((reason for reason, holds in reasons.items() if holds), None)

    def concerns(self, person: Person) -> bool:
        return person.name in (self.requester, self.granter.name) or person.holds(
            "admin", AUDITOR, *self.roles
        )

    @property
    def sentence(self) -> str:
        return self.worded(str.format)

    def worded(self, _: Callable[..., str], spell: Callable[[str], str] = str) -> str:
        """It names no time of day, so a preview reads the same. A page's `_` and `spell` translate."""
        values = [
            _("{name} is {value}", name=name, value=json.dumps(value, ensure_ascii=False))
            for name, value in self.same.items()
        ]
        values += [
            _("{name} is from 0 to {most}", name=k, most=format(v, "f")) for k, v in self.at_most.items()
        ]
        values += [
            _(
                "{name} runs only commands that start with {words} or that only read",
                name=name,
                words=json.dumps(words, ensure_ascii=False),
            )
            for name, words in self.starts.items()
        ]
        span = self.until and units.span(round((self.until - self.created_at).total_seconds(), 6))
        terms = [
            _(" for the user {user}", user=json.dumps(self.user, ensure_ascii=False)) if self.user else "",
            _(" once more") if self.calls == 1 else "",
            _(" up to {count} more times", count=self.calls) if (self.calls or 0) > 1 else "",
            _(" in this conversation") if self.thread_id is not None else "",
            _(" within {span} of the approval", span=spell(span)) if span else "",
            _(", where {values}", values=_(" and ").join(values)) if values else "",
            _(", whatever the other arguments are") if self.others_free else "",
            _(", within bounds that were erased") if self.erased else "",
        ]
        names = {"who": self.requester, "tool": self.tool, "terms": "".join(terms), "rule": self.rule}
        return _("{who} may call {tool}{terms}, if the call falls under {rule}.", **names)


def give(request: Request, verdict: Verdict, granter: Person, wish: Any, at: datetime) -> Grant:
    """`request` has just had the granter's approval, and `verdict` is today's on it."""
    if (limits := verdict.grant) is None:
        _refuse("", f"{verdict.rule} has no grant, so each call needs its own approval")
    if request.status != "approved":
        _refuse("", "this approval alone does not let the call run")
    if not granter.may_approve(verdict.roles, request.requester, verdict.self_approval):
        _refuse("", f"you could not approve a new call: that needs the role {' or '.join(verdict.roles)}")
    try:
        asked = _Wish.model_validate(wish)
    except ValidationError as error:
        first = error.errors()[0]
        cause = of_pydantic(first) if first["loc"] else "must be an object"
        _refuse(".".join(map(str, first["loc"]))[:100], cause)
    seconds, calls, args = asked.seconds or limits.max_for, asked.calls or limits.max_calls, request.call.args
    if seconds and limits.max_for and seconds > limits.max_for:
        _refuse("for", Why.past_rule_limit(limit=units.span(limits.max_for)))
    if calls and limits.max_calls and calls > limits.max_calls:
        _refuse("calls", Why.past_rule_limit(limit=limits.max_calls))
    for name in asked.same or ():
        if name not in args or name in asked.at_most:
            _refuse("same", f"{name[:100]} is no argument of this call, or is in at_most too")
    for name in asked.at_most:
        if type(request.call.policy_args.get(name)) not in (int, float):
            _refuse("at_most", f"{name[:100]} is no number among this call's arguments")
    starts = {name: words.strip() for name, words in asked.starts.items()}
    for name, words in starts.items():
        if not isinstance(text := args.get(name), str) or name in (asked.same or ()):
            _refuse("starts", f"{name[:100]} is no text among this call's arguments, or is in same too")
        # The words are shown and stored. Those that the card shows already hold none of the call's secrets.
        if not shell.words_of(words) or " ".join(words.split()) not in " ".join(text.split()):
            _refuse(f"starts.{name}", Why.not_first_words())
    bounded = {*asked.at_most, *starts}
    fixed = [name for name in args if name not in bounded] if asked.same is None else asked.same
    grant = Grant(
        id=digest(request.id, len(request.review.votes)),
        request_id=request.id,
        granter=granter,
        tool=request.call.name,
        tool_id=request.call.tool_id,
        requester=request.requester,
        agent=request.agent,
        user=request.origin.user or None,
        rule=verdict.rule,
        rule_key=verdict.key,
        roles=verdict.roles,
        self_approval=verdict.self_approval,
        same={name: args[name] for name in fixed},
        at_most=asked.at_most,
        starts=starts,
        others_free=asked.same is not None,
        thread_id=request.origin.conversation if asked.thread else None,
        created_at=at,
        until=at + timedelta(seconds=seconds) if seconds else None,
        calls=calls,
    )
    if asked.covers not in (None, grant.sentence):
        raise StaleRevision(Why.grant_changed())
    return grant


def ids_given_with(request: Request) -> list[str]:
    """Those that `give` would have used, for each of its votes."""
    return [digest(request.id, votes + 1) for votes in range(len(request.review.votes))]


def approve(request: Request, grant: Grant, granter: Person, at: datetime) -> Request:
    revision = request.review.revision
    vote = Vote(voter=granter, type="approve", at=at, revision=revision, via="grant", grant=grant.id)
    return review.count_votes(request.with_review(votes=(vote,)))


def take_back(request: Request, vote: Vote, why: str) -> Request:
    votes = tuple(other.but(dropped=True) if other is vote else other for other in request.review.votes)
    changes = (*request.review.changes, Why.grant_ended(why=why))
    return review.count_votes(request.with_review(votes=votes, changes=changes))


def _refuse(field: str, cause: str) -> NoReturn:
    raise Invalid.about(f"grant.{field}".removesuffix("."), cause)
