"""Calls that were approved together, such as the steps of a plan, may move each other's facts.

The approver saw all of them, so that needs no new approval. Any other change does. The ledger tells the two
apart by who has run on the call's subjects since its facts were last found to be as approved.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from signoff.core import recheck, review
from signoff.core.change import Change, Event
from signoff.core.request import RISKS, Reading, Request, Verdict, digest


class Movers(NamedTuple):
    """Who has run on some subjects since a version of the ledger."""

    own: bool  # a call of the batch
    other: bool


@dataclass
class Together:
    """One person's approval of several calls, which is recorded oldest first."""

    id: str
    readings: Mapping[str, Reading]  # by request, as they were read for this decision
    as_of: int  # the ledger's version from before that
    _last: dict[str, str] = field(default_factory=dict, init=False)  # by subject: the newest call so far

    def add(self, before: Request, after: Request) -> Request:
        """Calls are one batch only if each of their approvers has approved them together."""
        reading, earlier = (
            self.readings.get(after.id),
            before.review.batch if review.approvers(before) else "",
        )
        as_of, notes = self.as_of, after.origin.details
        if (
            after.origin.graph and "subjects" in notes
        ):  # a project elsewhere, which read the facts at the opening
            reading = Reading(after.call, after.call, previewed=True, subjects=tuple(notes["subjects"]))
            as_of = notes["opened_as_of"]
        if not (reading and reading.call and reading.subjects) or earlier is None:
            return alone(after)
        older = {self._last[subject] for subject in reading.subjects if subject in self._last} - {after.id}
        self._last |= dict.fromkeys(reading.subjects, after.id)
        follows = tuple(sorted(older)) if reading.previewed else ()
        return after.with_review(batch=digest(earlier, self.id), facts_as_of=as_of, follows=follows)


def oldest_first(requests: Iterable[Request]) -> list[Request]:
    """The calls of one reply open at once, in any order, so they are kept in the order written."""
    replies: dict[str, list[Request]] = {}
    for request in sorted(requests, key=lambda request: request.created_at):
        replies.setdefault(request.origin.slot.partition("-")[0] or request.id, []).append(request)
    return [one for calls in replies.values() for one in sorted(calls, key=lambda call: call.origin.slot)]


def alone(request: Request) -> Request:
    """After an approval that was given for this call only."""
    if request.step or request.review.batch is None:
        return request
    return request.with_review(batch=None, facts_as_of=None, follows=())


def follow_facts(
    change: Change,
    reading: Reading,
    verdict: Verdict,
    movers: Callable[[Request, Sequence[str]], Movers],
    at: datetime,
) -> None:
    """Give an approved call today's facts, if only its own batch has moved them."""
    request, today = change.new, reading.call
    if today is None or reading.restless or not _can_follow(request) or request.review.facts_as_of is None:
        return
    moved = recheck.differences(request.call, today, reading.volatile)
    with_those_facts = request.call.but(facts=today.facts, said=today.said)
    if not (moved or request.call.unchecked) or recheck.differences(with_those_facts, today):
        return
    found = movers(request, reading.subjects)
    # The facts of a step that could not be checked come from earlier steps, whatever their subjects are.
    if (found.own or request.call.unchecked) and not found.other and not _stricter(request, verdict, at):
        change.step(request.but(call=today), Event("followed", "system", {"facts": today.facts_shown}))


def note_facts(request: Request, reading: Reading) -> Request:
    """After a check that left the call approved, its facts are known to be right at the reading's version."""
    was_read = reading.call or request.call.unchecked
    if not (was_read and reading.as_of and reading.previewed and _can_follow(request)) or reading.too_old:
        return request
    return request.with_review(facts_as_of=reading.as_of)


def _can_follow(request: Request) -> bool:
    waits = request.status == "approved" and not request.execution.started
    return bool(request.review.batch and waits and review.approvers(request))


def _stricter(request: Request, verdict: Verdict, at: datetime) -> bool:
    if verdict.effect != "ask":
        return verdict.effect == "deny"
    held = review.add_rule(request, verdict, at)
    graver = RISKS.index(held.risk) > RISKS.index(request.risk) or held.is_grave > request.is_grave
    return graver or review.count_votes(held).status != "approved"
