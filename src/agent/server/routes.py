"""The routes for requests, decisions and the audit trail."""

from typing import Annotated, Any, Literal, cast, get_args

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, ConfigDict

from agent.approvals import payload, queue
from agent.approvals.ledger import Answer
from agent.approvals.request import Args, Risk, Status
from agent.errors import Invalid
from agent.server.identity import Me
from agent.server.services import ledger

router = APIRouter(prefix="/api", tags=["Signoff"])

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str, Query(pattern=r"^[0-9]{0,18}$", description="The `next_cursor` of the page before")]


class Page(BaseModel):
    items: list[Args]
    next_cursor: str | None


class Settlement(BaseModel):
    model_config = ConfigDict(extra="forbid")

    outcome: Literal["done", "not_done"]


@router.get("/approvals")
def list_approvals(
    me: Me,
    status: Annotated[str, Query(description="One status, or several with commas")] = "",
    tool: str = "",
    risk: Risk | Literal[""] = "",
    requester: str = "",
    thread_id: str = "",
    id_prefix: Annotated[str, Query(pattern=r"^[0-9a-f]{0,32}$")] = "",
    limit: Limit = 50,
    cursor: Cursor = "",
) -> Page:
    """The requests that you made or may decide, newest first."""
    statuses = [part.strip().lower() for part in status.split(",") if part.strip()]
    if not set(statuses) <= set(get_args(Status)):
        raise Invalid(f"status must be among: {', '.join(get_args(Status))}.")
    page = queue.list_requests(
        ledger().db,
        me,
        statuses=cast(list[Status], statuses),
        tool=tool or None,
        risk=risk or None,
        requester=requester or None,
        thread_id=thread_id or None,
        id_prefix=id_prefix or None,
        limit=limit,
        cursor=int(cursor or 0),
    )
    people = ledger().people()
    return Page(
        items=[payload.view(request, me, people) for request in page.items], next_cursor=page.next_cursor
    )


@router.get("/approvals/{id}")
def get_approval(id: str, me: Me) -> Args:
    return payload.view(ledger().get(id, me), me, ledger().people())


@router.post("/approvals/{id}/decision")
def decide(
    id: str, me: Me, decision: Annotated[Any, Body(examples=[{"type": "approve", "revision": 1}])]
) -> Args:
    """Returns the request once the decision is stored. The run wakes in the background."""
    people = ledger().people()
    [request] = ledger().decide(me, [Answer(id, decision)], "route")
    return payload.view(request, me, people)


@router.post("/approvals/{id}/settle")
def settle(id: str, me: Me, settlement: Settlement) -> Args:
    """Record what came of a request whose outcome is unknown. Nothing runs."""
    people = ledger().people()
    return payload.view(ledger().settle(id, me, settlement.outcome == "done"), me, people)


@router.get("/audit")
def list_audit(me: Me, request_id: str = "", limit: Limit = 100, cursor: Cursor = "") -> Page:
    """The events of the requests that you may see, oldest first."""
    page = queue.list_events(
        ledger().db, me, request_id=request_id or None, limit=limit, cursor=int(cursor or 0)
    )
    return Page(items=page.items, next_cursor=page.next_cursor)
