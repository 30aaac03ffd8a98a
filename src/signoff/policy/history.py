"""The calls on record as they were first made, and what a policy and its budgets would do with them."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from functools import partial

from sqlalchemy import and_, func, select

from signoff.core import reasons, review
from signoff.core.reasons import Why
from signoff.core.request import Args, Charge, Person, Request, Verdict, Vote, same
from signoff.ledger.database import Database
from signoff.ledger.plans import IS_A_CALL
from signoff.ledger.tables import audit, requests
from signoff.policy.rules import Policy


@dataclass(frozen=True)
class Overruled:
    """A call that a person stopped or changed, and that a rule would have run as it was."""

    id: str
    tool: str
    args: Args
    rule: str
    by: str
    decision: str
    message: object
    agent: str


@dataclass(frozen=True, eq=False)
class Past:
    """A call before any edit, since an allowed call is never edited."""

    request: Request
    args: Args
    facts: Args
    hints: Args
    roles: Sequence[str]
    said: Args

    def judged_by(self, policy: Policy, spent: Callable[[Charge], Decimal] = lambda _: Decimal(0)) -> Verdict:
        request, call = self.request, self.request.call
        # The trail does not say what was omitted. An argument that an edit has filled in counts as omitted.
        sent = {k: v for k, v in call.sent.items() if same(self.args.get(k), call.policy_args.get(k))}
        facts = self.facts
        if request.origin.via == "http":  # this policy may trust its caller more, or less, than that day's
            facts = (facts or self.said) if policy.trusts_facts(request.agent) else {}
        scope: Args = {"facts": facts, "roles": self.roles, "now": request.created_at, "sent": sent}
        scope |= {"agent": request.agent, "spent": spent}
        scope["unchecked"] = not self.facts and (call.unchecked or bool(request.step))
        return policy.judge(call.name, self.args, request.requester, self.hints, self_approval=False, **scope)

    @property
    def refusal(self) -> Vote | None:
        """A person's rejection, edit or answer in the call's place. To leave a step out is to reject it."""
        request = self.request
        if request.step and (why := reasons.find(request.result, Why.left_out)):
            who, revision = Person(why.params["who"]), request.review.revision
            return Vote(
                voter=who, type="reject", at=request.created_at, revision=revision, via="", message=why
            )
        return next((vote for vote in self.request.review.votes[::-1] if vote.type != "approve"), None)

    @property
    def approved(self) -> bool:
        """By people who read this very call, with these facts."""
        votes = self.request.review.votes
        own = [vote for vote in votes if vote.revision == 1 and not vote.grant and not vote.dropped]
        return bool(own) and not self.refusal and not review.approvals_missing(self.request)

    @property
    def reached_a_person(self) -> bool:
        """By itself, so not as a step. Nor did an unlisted repeat, or a call that a grant covered."""
        held = self.request.review
        asked = held.verdicts[0].effect == "ask" or self.request.is_question
        return asked and held.listed and not any(vote.grant for vote in held.votes)

    def overruled(self, rule: str) -> Overruled | None:
        request, vote = self.request, self.refusal
        if vote is None:
            return None
        shown = request.review.original_args
        return Overruled(
            request.id, request.call.name, shown, rule, vote.by, vote.type, vote.message, request.agent
        )


def read(db: Database, roles: Mapping[str, Sequence[str]], latest: int | None = None) -> Iterator[Past]:
    """Oldest first. `latest` keeps to that many of the listed calls and plans' steps. None is erased."""
    opened = and_(audit.c.request_id == requests.c.id, audit.c.event == "opened")
    query = select(requests.c.body, audit.c.data).join(audit, opened).order_by(requests.c.seq)
    query = query.where(whole := requests.c.erased_at.is_(None) & IS_A_CALL)
    with db.read() as connection:
        if latest:
            shown = requests.c.lane.is_not(None) | requests.c.step_group.is_not(None)
            listed = select(requests.c.seq).where(shown, whole)
            query = query.where(requests.c.seq.in_(listed.order_by(requests.c.seq.desc()).limit(latest)))
        for body, data in connection.execution_options(yield_per=100).execute(query):
            request, first = Request.model_validate_json(body), json.loads(data)
            held = roles.get(request.requester, ())
            if not request.plan:  # a policy judges its steps
                said = first.get("caller_says", {}).get("facts", {})
                yield Past(request, first["policy_args"], first["facts"], first["hints"], held, said)


def erased(db: Database) -> int:
    """How many calls `read` leaves out."""
    with db.read() as connection:
        return connection.scalar(select(func.count(requests.c.erased_at)).where(IS_A_CALL)) or 0


def rerun(policy: Policy, history: Iterable[Past]) -> Iterator[tuple[Past, Verdict]]:
    """Each call's verdict, with the effect that its budgets leave it. Every pot starts empty."""
    pots: defaultdict[tuple[object, ...], _Pot] = defaultdict(_Pot)

    def spent(at: datetime, charge: Charge) -> Decimal:
        total = pots[charge.pot, charge.rule, charge.per].total(charge, at)
        return Decimal(total.numerator) / total.denominator

    for past in history:
        at = past.request.created_at
        verdict = past.judged_by(policy, partial(spent, at))
        charges = () if past.request.is_question else verdict.charges
        # Budgets that differ only in `max` share a pot, which takes each call once.
        charged = [(pots[c.pot, c.rule, c.per], c) for c in charges]
        over = {charge.over for pot, charge in charged if not pot.has_room(charge, at)}
        if over and verdict.observed:
            verdict = verdict.but(would_have="deny" if "deny" in over else "ask")
        elif over:
            verdict = verdict.but(effect="deny" if "deny" in over else "ask")
            charged = [(pot, charge) for pot, charge in charged if charge.over == "deny"]
        if verdict.effect == "allow" or (verdict.effect == "ask" and past.request.execution.started):
            for pot, charge in dict(charged).items():
                pot.spend(charge, at)
        yield past, verdict


class _Pot:
    def __init__(self) -> None:
        self._spent: deque[tuple[float, Fraction]] = deque()
        self._total = Fraction()

    def total(self, charge: Charge, at: datetime) -> Fraction:
        while self._spent and self._spent[0][0] <= at.timestamp() - charge.per:
            self._total -= self._spent.popleft()[1]
        return self._total

    def has_room(self, charge: Charge, at: datetime) -> bool:
        return charge.amount is not None and self.total(charge, at) + Fraction(charge.amount) <= Fraction(
            charge.max
        )

    def spend(self, charge: Charge, at: datetime) -> None:
        self._spent.append((at.timestamp(), amount := Fraction(charge.amount or 0)))
        self._total += amount
