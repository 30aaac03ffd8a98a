"""What a policy would do with the calls that are on record."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from signoff.core.request import Request, Verdict
from signoff.ledger.database import Database
from signoff.policy import history
from signoff.policy.history import Overruled
from signoff.policy.rules import Policy


@dataclass(frozen=True)
class Change:
    """How many calls of one agent's tool one rule of the draft would treat differently."""

    tool: str
    was: str
    now: str
    rule: str
    agent: str
    calls: int


@dataclass
class Observed:
    """What the draft would do with the calls whose rules were only observed, on which nobody has decided."""

    allow: int = 0
    ask: int = 0
    deny: int = 0
    busiest_day: int = 0  # the most of them that it would ask about on one day, in UTC


@dataclass
class Replay:
    calls: int = 0
    erased: int = 0  # further calls, which cannot be judged
    saved: int = 0
    added: int = 0
    observed: Observed = field(default_factory=Observed)
    changes: list[Change] = field(default_factory=list)
    rejected: list[Overruled] = field(default_factory=list)
    amended: list[Overruled] = field(default_factory=list)


def replay(draft: Policy, db: Database, roles: Mapping[str, Sequence[str]]) -> Replay:
    found, changes = Replay(erased=history.erased(db)), Counter[tuple[str, str, str, str, str]]()
    effects, days = Counter[str](), Counter[date]()
    for past, now in history.rerun(draft, history.read(db, roles)):
        request = past.request
        found.calls += 1
        before, after = _treatment(request, request.review.verdicts[0]), _treatment(request, now)
        if before != after:
            changes[request.call.name, before, after, now.rule, request.agent] += 1
        asked, asks = before.startswith("ask"), after.startswith("ask")
        found.saved += asked and not asks and past.reached_a_person
        found.added += asks and not asked
        if request.review.verdicts[0].observed and not request.is_question:
            effects[effect := now.would_have or now.effect] += 1
            days[request.created_at.date()] += effect == "ask"
        if now.effect == "allow" and not asks and (call := past.overruled(now.rule)):
            (found.rejected if call.decision == "reject" else found.amended).append(call)
    found.changes = [Change(*key, calls) for key, calls in changes.most_common()]
    found.observed = Observed(**effects, busiest_day=max(days.values(), default=0))
    return found


def _treatment(request: Request, verdict: Verdict) -> str:
    if request.is_question and verdict.effect != "deny":
        return "ask"  # a question goes to its requester, whatever the rule says
    if verdict.would_have:
        return f"observed {verdict.would_have}"
    return f"ask {verdict.approvals}" if verdict.effect == "ask" and verdict.approvals > 1 else verdict.effect
