"""The routes for requests, decisions and the audit trail."""

from typing import Annotated, Any, Literal, cast, get_args

from fastapi import Body, Query
from pydantic import BaseModel, ConfigDict, Field

from signoff.core.descriptions import Documented
from signoff.core.request import Status
from signoff.core.views import RequestView, view
from signoff.errors import Invalid
from signoff.ledger import listing
from signoff.ledger.audit import AuditEvent
from signoff.ledger.ledger import Answer
from signoff.web.filters import Filter
from signoff.web.routing import Deployment, Me, new_router

router = new_router(prefix="/api", tags=["Signoff"])

Limit = Annotated[int, Field(ge=1, le=1000, description="The most items on a page.")]
Cursor = Annotated[str, Field(pattern=r"^[0-9]{0,18}$", description="The `next_cursor` of the page before.")]
NextCursor = Annotated[
    str | None,
    Field(description="The next page's `cursor`. A page also ends at 8 MB, so only null marks the end."),
]


class RequestQuery(Filter):
    status: str = Field(default="", description="One status, or several with commas.")
    thread_id: str = Field(default="", description="Only those of this conversation.")
    id_prefix: str = Field(
        default="", pattern=r"^[0-9a-f]{0,32}$", description="Only those whose id starts with this."
    )
    limit: Limit = 50
    cursor: Cursor = ""


class EventQuery(BaseModel):
    request_id: str = Field(default="", description="Only the events of this request.")
    limit: Limit = 100
    cursor: Cursor = ""


class RequestPage(Documented):
    items: list[RequestView]
    """The requests on this page."""
    next_cursor: NextCursor


class EventPage(Documented):
    items: list[AuditEvent]
    """The events on this page."""
    next_cursor: NextCursor


class Settlement(Documented):
    model_config = ConfigDict(extra="forbid")

    outcome: Literal["done", "not_done"]
    """Whether the call had its effect."""


@router.get("/approvals")
def list_approvals(signoff: Deployment, me: Me, query: Annotated[RequestQuery, Query()]) -> RequestPage:
    """List the requests that you made or may decide, newest first.

    Calls that the policy allowed, and that nobody was asked about, appear only on the audit trail. The facts
    are those last stored: the list does not read them again.
    """
    statuses = [part.strip().lower() for part in query.status.split(",") if part.strip()]
    if not set(statuses) <= set(get_args(Status)):
        raise Invalid.about("status", f"must be among {', '.join(get_args(Status))}")
    page = listing.list_requests(
        signoff.db,
        me,
        statuses=cast(list[Status], statuses),
        tool=query.tool or None,
        risk=query.risk or None,
        requester=query.requester or None,
        thread_id=query.thread_id or None,
        id_prefix=query.id_prefix or None,
        search=query.search(signoff),
        limit=query.limit,
        cursor=int(query.cursor or 0),
    )
    people = signoff.people.everyone()
    return RequestPage(
        items=[view(request, me, people) for request in page.items], next_cursor=page.next_cursor
    )


@router.post("/approvals/{id}/decision")
def decide(
    id: str,
    signoff: Deployment,
    me: Me,
    decision: Annotated[Any, Body(examples=[{"type": "approve", "revision": 1}])],
) -> RequestView:
    """Approve, edit, reject or answer a request.

    It returns the request once the decision is stored, and the run wakes in the background. It gives 403 if
    you may see the request but not decide it, 409 if it has ended, your revision is old or you have already
    approved, and 422 if the decision is malformed, the edit is invalid, or the rule does not take that
    decision.
    """
    people = signoff.people.everyone()
    [request] = signoff.ledger.decide(me, [Answer(id, decision)], "route")
    return view(request, me, people)


@router.delete("/approvals/{id}/decision")
def retract(id: str, signoff: Deployment, me: Me) -> RequestView:
    """Take back your approval of a call that has not started, or of a plan's steps that have not.

    If the call then lacks an approval, it is `pending` again. A grant that you gave with the approval ends.
    """
    people = signoff.people.everyone()
    return view(signoff.ledger.retract(id, me, "route"), me, people)


@router.post("/approvals/{id}/cancel")
def cancel(id: str, signoff: Deployment, me: Me) -> RequestView:
    """Withdraw a request whose call has not started, so that it ends as `cancelled`.

    It is for the requester and admins, and under a rule with a `delay` also for the rule's roles. Others get
    403. It gives 409 if the call has started or the request has ended.
    """
    people = signoff.people.everyone()
    return view(signoff.ledger.withdraw(id, me, "route"), me, people)


@router.post("/approvals/{id}/settle")
def settle(id: str, signoff: Deployment, me: Me, settlement: Settlement) -> RequestView:
    """Record what came of a request whose outcome is `unknown`. Nothing runs."""
    people = signoff.people.everyone()
    return view(signoff.ledger.settle(id, me, settlement.outcome == "done"), me, people)


@router.get("/audit")
def list_audit(signoff: Deployment, me: Me, query: Annotated[EventQuery, Query()]) -> EventPage:
    """List the audit events of the requests that you may see, oldest first. Admins and auditors see all."""
    page = listing.list_events(
        signoff.db, me, request_id=query.request_id or None, limit=query.limit, cursor=int(query.cursor or 0)
    )
    return EventPage(items=page.items, next_cursor=page.next_cursor)
