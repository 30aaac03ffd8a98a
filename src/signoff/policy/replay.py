"""What a policy would do with the calls that are on record."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import and_, select

from signoff.core.request import Args, Call, Request, Verdict, same
from signoff.ledger.database import Database
from signoff.ledger.tables import audit, requests
from signoff.policy.rules import Policy


@dataclass(frozen=True)
class Change:
    """How many calls of a tool one rule of the draft would treat differently."""

    tool: str
    was: str
    now: str
    rule: str
    calls: int


@dataclass(frozen=True)
class Overruled:
    """A call that a person stopped or changed, and that the draft would have run as it was."""

    id: str
    tool: str
    args: Args
    rule: str
    by: str
    decision: str
    message: Any


@dataclass
class Replay:
    calls: int = 0
    saved: int = 0
    added: int = 0
    changes: list[Change] = field(default_factory=list)
    rejected: list[Overruled] = field(default_factory=list)
    amended: list[Overruled] = field(default_factory=list)


def replay(draft: Policy, db: Database) -> Replay:
    """Judge each recorded call as the model first made it, since an allowed call is never edited."""
    opened = and_(audit.c.request_id == requests.c.id, audit.c.event == "opened")
    query = select(requests.c.body, audit.c.data).join(audit, opened).order_by(requests.c.seq)
    found, changes = Replay(), Counter[tuple[str, str, str, str]]()
    with db.read() as connection:
        for body, data in connection.execution_options(yield_per=100).execute(query):
            request, first = Request.model_validate_json(body), json.loads(data)
            was = request.review.verdicts[0]
            now = draft.judge(
                request.call.name,
                first["policy_args"],
                request.requester,
                first["hints"],
                sent=_first_sent(request.call, first["policy_args"]),
                self_approval=False,
            )
            found.calls += 1
            before, after = _treatment(request, was), _treatment(request, now)
            if before != after:
                changes[request.call.name, before, after, now.rule] += 1
            asked, asks = before.startswith("ask"), after.startswith("ask")
            found.saved += asked and not asks and request.review.listed  # an unlisted repeat reached nobody
            found.added += asks and not asked
            if after == "allow" and (votes := [v for v in request.review.votes if v.type != "approve"]):
                vote = votes[-1]
                call = Overruled(
                    request.id,
                    request.call.name,
                    request.review.original_args,
                    now.rule,
                    vote.by,
                    vote.type,
                    vote.message,
                )
                (found.rejected if vote.type == "reject" else found.amended).append(call)
    found.changes = [Change(*key, calls) for key, calls in changes.most_common()]
    return found


def _first_sent(call: Call, first: Args) -> Args:
    """The trail does not say what was omitted. An argument that an edit has filled in counts as omitted."""
    return {key: value for key, value in call.sent.items() if same(first.get(key), call.policy_args.get(key))}


def _treatment(request: Request, verdict: Verdict) -> str:
    if request.is_question and verdict.effect != "deny":
        return "ask"  # a question goes to its requester, whatever the rule says
    return f"ask {verdict.approvals}" if verdict.effect == "ask" and verdict.approvals > 1 else verdict.effect
