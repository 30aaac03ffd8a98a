"""One short row for each request, so that a report reads none of the requests themselves."""

import json
import re
from typing import Literal

from sqlalchemy import Connection, bindparam, insert, update

from signoff.core import reasons
from signoff.core.reasons import Why
from signoff.core.request import Args, Request
from signoff.ledger.tables import summaries

# How a call came to run, or why it did not.
Outcome = Literal[
    "allowed",
    "granted",
    "approved",
    "edited",
    "rejected",
    "answered",
    "expired",
    "cancelled",
    "denied",
    "pending",
]

_INSERT = insert(summaries)
_UPDATE = update(summaries).where(summaries.c.id == bindparam("key"))
_PLACE = re.compile(r"^rule \d+ \((.*)\)$", re.DOTALL)


def keep(connection: Connection, old: Request | None, new: Request) -> None:
    """Most steps, such as a claim or a success, change nothing here and write nothing."""
    if new.plan:  # its steps count
        return
    standing = _standing(new)
    if old is None:
        first = new.review.verdicts[0]
        fixed = {
            "id": new.id,
            "day": int(new.created_at.timestamp() // 86400),
            "tool": new.call.name,
            # Without its number, a rule stays the same one when the policy is reordered.
            "rule": _PLACE.sub(r"\1", first.rule) if first.effect == "ask" and not new.is_question else None,
            "budgeted": first.effect == "allow" and bool(first.charges) and not first.would_have,
        }
        connection.execute(_INSERT, fixed | standing)
    elif standing != _standing(old):
        connection.execute(_UPDATE, {**standing, "key": new.id})


def _standing(request: Request) -> Args:
    outcome, own = _outcome(request), [vote for vote in request.review.votes if not vote.grant]
    decided = own and outcome in ("approved", "edited", "rejected", "answered")
    return {
        "agent": request.agent,  # a graph's request gets one late if a server takes its thread over
        "outcome": outcome,
        "trouble": request.status if request.status in ("failed", "unknown") else None,
        "past_budget": bool(reasons.find(request.review.held, Why.held_by_budget)),
        "waited": max(0, (own[-1].at - request.created_at).total_seconds()) if decided else None,
        "votes": json.dumps([[vote.by, vote.type] for vote in own]),
    }


def _outcome(request: Request) -> Outcome:
    match request.status:
        case "pending" | "rejected" | "answered" | "expired" | "cancelled" | "denied":
            return request.status
    if not (votes := request.review.votes):
        return "allowed" if request.review.verdicts[0].effect == "allow" else "cancelled"
    if all(vote.grant for vote in votes):
        return "granted"
    return "edited" if any(vote.type == "edit" for vote in votes) else "approved"
