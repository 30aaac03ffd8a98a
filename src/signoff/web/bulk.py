"""Deciding many requests at once: all that match a filter, or the rows that were ticked in the inbox.

Either way the reviewer reads them first, and the decision names each one with the revision that was shown.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Literal
from uuid import uuid4

from fastapi import Body, Query
from fastapi import Request as Http
from fastapi.responses import HTMLResponse
from pydantic import ConfigDict, Field, SkipValidation, StrictInt

from signoff.core import grouping, reasons, review
from signoff.core.batches import Together, oldest_first
from signoff.core.descriptions import Documented
from signoff.core.limits import check_limits
from signoff.core.reasons import Why
from signoff.core.request import Args, Decision, Person, Reading, Request, Status
from signoff.deployment import Signoff
from signoff.errors import Code, Conflict, Forbidden, Invalid, NotFound
from signoff.ledger.ledger import Answer
from signoff.web import cards
from signoff.web.filters import Filter
from signoff.web.rendering import render
from signoff.web.routing import Deployment, Me, new_router

router = new_router(tags=["Signoff"])

MAX_REQUESTS = 200
_MAX_PAGES = 10  # of the queue that are read in search of those
_MAX_BYTES = 4 * 1024 * 1024  # of calls and prompts, since nobody could read more
_REFUSALS = (Conflict, Forbidden, Invalid, NotFound)

RequestId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Choice(Filter):
    group: str = Field(default="", pattern=r"^[0-9a-f]{0,8}$", description="Only the group with this `key`.")


class Shown(Documented):
    model_config = ConfigDict(extra="forbid")

    revisions: dict[RequestId, StrictInt] = Field(max_length=MAX_REQUESTS)
    """The revision that was shown, by each request's id."""
    as_of: StrictInt = Field(ge=0, lt=2**63)
    """How far the ledger had got when they were shown."""


class Batch(Documented):
    count: int
    """How many requests are in this batch."""
    others: int
    """How many more match and wait for you."""
    totals: list[grouping.Total]
    """The exact total of each number among their arguments."""
    groups: list[grouping.Group]
    """The requests, grouped by agent, tool, rule and `currency` argument, with the largest group first."""
    shown: Shown
    """Send this back with the decision."""


class _SameForAll(Documented):
    model_config = ConfigDict(extra="forbid")

    type: Literal["approve", "reject"]
    """The decision on each request."""
    message: str | None = None

    def read(self, signoff: Signoff, me: Person, ids: Iterable[str]) -> Together:
        """Today's facts, read side by side. A rejection needs none."""
        ledger, version = signoff.ledger, signoff.ledger.look("").version
        readings = ledger.previews.read(cards.visible(signoff, ids, me)) if self.type == "approve" else {}
        return Together(uuid4().hex, readings, version)

    def answer(
        self, signoff: Signoff, me: Person, request: Request, revision: int, together: Together
    ) -> Answer:
        """This decision as the answer to one of the requests, if it may be decided along with others."""
        fresh = signoff.ledger.refresh(request, together.readings.get(request.id) or Reading(request.call))
        review.check_answerable(fresh, me, revision)  # first, so that the risk is that of what gets decided
        if cards.must_be_decided_alone(fresh):
            raise Invalid(Why.decide_alone())
        return Answer(request.id, {"type": self.type, "message": self.message}, revision, fresh)

    def is_recorded(self, me: Person, request: Request, revision: int) -> bool:
        """A page sends its decision again when the reply was lost, and must then be told that it holds."""
        own = (vote for vote in request.review.votes if vote.by == me.name and not vote.grant)
        sent = (self.type, revision, (self.message or "").strip())
        return any((vote.type, vote.revision, str(vote.message or "").strip()) == sent for vote in own)


class BulkDecision(_SameForAll):
    message: str | None = Field(default=None, max_length=10_000)
    """The reason, which each model is told."""
    shown: Shown
    """The `shown` that `GET /api/bulk` returned."""


class TickedDecision(_SameForAll):
    revisions: dict[str, StrictInt] = Field(min_length=1, max_length=cards.MAX_SHOWN)


class Decided(Documented):
    id: str
    """The request's id."""
    status: Status
    """Its status after the decision."""


class Left(Documented):
    id: str
    """The request's id."""
    code: Code
    """Why it was left, as an error code."""
    detail: SkipValidation[str]  # validation would make plain text of a `Reason`
    """The same in words."""


class Report(Documented):
    decided: list[Decided]
    """The requests that were decided."""
    left: list[Left]
    """Those that were left alone."""
    arrived: int
    """How many match the filter, and came after the batch was shown."""


def _oldest_first(answers: Iterable[Answer]) -> list[Answer]:
    by_id = {answer.request_id: answer for answer in answers}
    return [by_id[one.id] for one in oldest_first(answer.fresh for answer in by_id.values() if answer.fresh)]


Chosen = Annotated[Choice, Query()]


@router.get("/api/bulk")
def batch(signoff: Deployment, me: Me, choice: Chosen) -> Batch:
    """Group the newest requests that match and wait for you, to decide them together.

    It leaves out those that must be decided alone, such as high-risk calls and plans.
    """
    start, found, size = choice.read(signoff, me, "mine", limit=MAX_REQUESTS), list[Request](), 0

    def waiting() -> Iterator[Request]:
        page = start
        for _ in range(_MAX_PAGES):
            yield from page.items
            if not page.next_cursor:
                return
            page = choice.read(signoff, me, "mine", limit=MAX_REQUESTS, cursor=int(page.next_cursor))

    def fits(request: Request) -> bool:
        in_group = choice.group in ("", grouping.group_key(request))
        return in_group and request.status == "pending" and not cards.must_be_decided_alone(request)

    for request in filter(fits, waiting()):
        found.append(request)
        size += len(request.call.model_dump_json(include={"args", "facts"})) + len(request.origin.prompt)
        if len(found) == MAX_REQUESTS or size > _MAX_BYTES:
            break
    found = list(filter(fits, signoff.ledger.refresh_all(found)))
    return Batch(
        count=len(found),
        others=max(0, start.totals["mine"] - len(found)),
        totals=grouping.totals(found),
        groups=grouping.groups(found, signoff.people.everyone(), signoff.clock()),
        shown=Shown(revisions={request.id: request.review.revision for request in found}, as_of=start.as_of),
    )


@router.post("/api/bulk")
def decide_batch(signoff: Deployment, me: Me, choice: Chosen, decision: BulkDecision) -> Report:
    """Decide each request that was shown, at the revision that was shown.

    Your approval counts as one on each. The filter serves only to count those that have arrived since.
    """
    check_limits(decision.message, "The message")
    shown, answers, left = decision.shown, [], []
    arrived = choice.read(signoff, me, "mine", limit=1, since=shown.as_of, shown=list(shown.revisions)).new
    together = decision.read(signoff, me, shown.revisions)

    @contextmanager
    def or_left(id: str) -> Iterator[None]:
        try:
            yield
        except _REFUSALS as error:
            left.append(Left(id=id, code=error.code, detail=str(error)))

    for id, revision in reversed(shown.revisions.items()):
        with or_left(id):
            answers.append(decision.answer(signoff, me, signoff.ledger.get(id, me), revision, together))
    try:  # in one transaction, so that no call starts, and moves the facts of the others, in between
        recorded = signoff.ledger.decide(me, _oldest_first(answers), "bulk", together=replace(together))
    except _REFUSALS:
        recorded = []
        for answer in _oldest_first(answers):
            with or_left(answer.request_id):
                recorded += signoff.ledger.decide(me, [answer], "bulk", together=together)
    decided = [Decided(id=request.id, status=request.status) for request in recorded]
    return Report(decided=decided, left=left, arrived=arrived)


@router.post("/inbox/several", include_in_schema=False)
def decide_ticked(signoff: Deployment, me: Me, decision: TickedDecision) -> Args:
    """All or none. A refusal names the request that it is about."""
    together = decision.read(signoff, me, decision.revisions)

    def answers() -> Iterator[Answer]:
        for id, revision in decision.revisions.items():
            request = signoff.ledger.get(id, me)
            try:
                answer = decision.answer(signoff, me, request, revision, together)
                trial = Decision(type=decision.type)  # the ledger's own refusal would not say which it meant
                review.decide(answer.fresh or request, me, trial, signoff.clock(), "inbox")
            except (Conflict, Forbidden, Invalid) as error:
                if decision.is_recorded(me, request, revision):
                    continue
                named = Why.one_of_several(what=request.call.description[:100], id=id[:8], why=error)
                raise type(error)(named) from None
            yield answer

    checked = _oldest_first(answers())
    try:
        return {"decided": len(signoff.ledger.decide(me, checked, "inbox", together=together))}
    except Conflict:
        list(answers())  # someone decided one of them meanwhile, and this finds which
        raise


@router.get("/inbox/bulk", include_in_schema=False)
def page(request: Http, signoff: Deployment, me: Me, choice: Chosen) -> HTMLResponse:
    return render(
        request, "bulk.html", me=me, choice=choice, batch=batch(signoff, me, choice), most=MAX_REQUESTS
    )


@router.post("/inbox/bulk", include_in_schema=False)
def report(
    request: Http, signoff: Deployment, me: Me, choice: Chosen, decision: BulkDecision
) -> HTMLResponse:
    done, revisions = decide_batch(signoff, me, choice, decision), decision.shown.revisions
    left = cards.visible(signoff, (one.id for one in done.left), me)
    earlier = [one.id for one in left if decision.is_recorded(me, one, revisions[one.id])]
    ids = [*earlier, *(one.id for one in done.decided)]
    return render(
        request,
        "bulk_report.html",
        choice=choice,
        ids=ids,
        outcomes=_outcomes(signoff, me, ids),
        left=[one for one in done.left if one.id not in earlier],
        arrived=done.arrived,
    )


@router.post("/inbox/bulk/totals", include_in_schema=False)
def totals(request: Http, signoff: Deployment, me: Me, shown: Shown) -> HTMLResponse:
    """What a page's requests add up to, now that its reader has left some out."""
    found = cards.visible(signoff, shown.revisions, me)
    kept = [one for one in found if one.review.revision == shown.revisions[one.id]]
    groups = grouping.groups(kept)
    return render(request, "bulk_totals.html", count=len(kept), totals=grouping.totals(kept), groups=groups)


@router.post("/inbox/bulk/outcomes", include_in_schema=False)
def outcomes(
    request: Http, signoff: Deployment, me: Me, ids: Annotated[list[RequestId], Body(max_length=MAX_REQUESTS)]
) -> HTMLResponse:
    """An approval is checked again when its call starts, so a report goes on asking what came of it."""
    return render(request, "bulk_outcomes.html", outcomes=_outcomes(signoff, me, ids))


def _outcomes(signoff: Signoff, me: Person, ids: Iterable[str]) -> list[Args]:
    def outcome(request: Request) -> Args:
        why, standing = None, str(request.status)
        if request.status == "pending" and me.name not in review.approvers(request):
            standing, why = "again", reasons.join([request.review.held or "", *request.review.changes[-3:]])
        elif request.status == "approved" and (freeze := signoff.ledger.freeze_on(request)):
            standing, why = "frozen", freeze.sentence
        elif request.status in ("denied", "cancelled", "expired", "failed", "unknown"):
            why = request.result or ""
        return {"id": request.id, "standing": standing, "why": why}

    return [outcome(request) for request in cards.visible(signoff, ids, me)]
