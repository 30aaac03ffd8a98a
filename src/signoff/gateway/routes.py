"""The routes for HTTP callers."""

import asyncio
import json
from collections.abc import Callable
from secrets import token_urlsafe
from typing import Annotated, Any, NotRequired, cast

from fastapi import Depends, Query
from pydantic import BaseModel, ConfigDict, Field

from signoff.core import secrets
from signoff.core.plan_views import PlanView
from signoff.core.request import Person, Request
from signoff.core.views import RequestView, view
from signoff.deployment import Signoff
from signoff.errors import Forbidden
from signoff.gateway import calls, http_plans
from signoff.gateway.admission import admit
from signoff.gateway.waiting import wait_until
from signoff.threads import in_thread
from signoff.web import plans
from signoff.web.routing import Calling, Deployment, Me, new_router

router = new_router(prefix="/api", tags=["Signoff"])

MAX_WAIT = 60
Token = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[ -~]*$")]
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait while it is pending")]


class Dated(RequestView):
    as_of: int  # the ledger's version. Send it with facts that you read after this reply


class CallView(Dated):
    output: Any  # the `result` of a call that is done, as its caller reported it
    claim: NotRequired[str | None]
    """Only if the message had a `claim`. It is null unless the message has claimed the call, and `args` then
    has its secrets too."""
    lease: NotRequired[float | None]
    """With `claim`: seconds until it lapses, unless it is renewed."""


class ClaimView(RequestView):
    claim: str
    lease: float  # seconds until the claim lapses, unless it is renewed


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Renewal(_Body):
    claim: Token


class Report(Renewal):
    status: calls.Ending
    result: Any = None


def _view(signoff: Signoff, request: Request, me: Person) -> RequestView:
    return view(request, me, signoff.people.everyone() if request.status == "pending" else None)


def _dated(signoff: Signoff, request: Request, me: Person) -> Dated:
    return Dated(**_view(signoff, request, me), as_of=calls.version(signoff))


def _lease(signoff: Signoff, request: Request) -> float:
    return request.execution.lease or signoff.settings.lease


def _claimed(signoff: Signoff, request: Request, me: Person) -> ClaimView:
    claim = request.execution.claim or ""
    return ClaimView(**_view(signoff, request, me), claim=claim, lease=_lease(signoff, request))


async def _refusal(signoff: Deployment, caller: Calling) -> Forbidden | None:
    try:
        await admit(signoff, caller, "http")
    except Forbidden as error:
        return error
    return None


@router.post("/calls")
def open_call(
    signoff: Deployment, me: Me, call: calls.NewCall, refusal: Annotated[Forbidden | None, Depends(_refusal)]
) -> CallView:
    """Ask to run a tool of your own. The same key gives the same request."""
    if refusal and not signoff.ledger.find(calls.id_of(me, call)):  # a call that is already open goes on
        raise refusal
    token = token_urlsafe() if call.claim is True else call.claim or None
    request = calls.open_call(signoff, me, call, token)
    kind, stored = request.execution.output or ("", "")
    output = json.loads(stored) if kind == "json" else None
    reply = cast(CallView, {**_dated(signoff, request, me), "output": output})
    if token:  # the client of 0.2 runs its function if a reply has `claim`, even a null one
        reply |= {"claim": None, "lease": None}
    if token and request.status == "running" and calls.holds(request, token):
        reply |= {
            "claim": token,
            "lease": _lease(signoff, request),
            "args": secrets.reveal(request.call).args,
        }
    return reply


@router.post("/plans")
def open_plan(
    signoff: Deployment,
    me: Me,
    plan: http_plans.NewPlan,
    refusal: Annotated[Forbidden | None, Depends(_refusal)],
) -> PlanView:
    """Ask to run several tools of your own, in order. The same key gives the same plan."""
    if refusal and not signoff.ledger.find(http_plans.id_of(me, plan)):
        raise refusal
    return plans.view(signoff, me, http_plans.open_plan(signoff, me, plan).id)


@router.get("/approvals/{id}")
async def get_approval(id: str, signoff: Deployment, me: Me, wait: Wait = 0) -> Dated:
    """With its facts as they are now."""
    request = await _once_decided(signoff, me, lambda: signoff.ledger.get(id, me), wait)
    return await in_thread(_dated, signoff, request, me)


@router.get("/plans/{id}")
async def get_plan(id: str, signoff: Deployment, me: Me, wait: Wait = 0) -> PlanView:
    """With every step. Those that wait for a decision have their facts as they are now."""
    await _once_decided(signoff, me, lambda: plans.find(signoff, me, id), wait)
    return await in_thread(plans.view, signoff, me, id)


async def _once_decided(signoff: Signoff, me: Person, find: Callable[[], Request], wait: float) -> Request:
    """Or after `wait` seconds."""

    def look() -> Request:
        calls.note_presence(signoff, me, request := find())
        return request

    if wait:
        seen = await asyncio.to_thread(look)  # nobody waits for what they may not see
        await wait_until(signoff, seen.id, lambda request: request.status != "pending", wait)
    return await in_thread(lambda: signoff.ledger.refresh(look()))


@router.post("/calls/{id}/claim")
def claim(id: str, signoff: Deployment, me: Me, body: calls.NewClaim | None = None) -> ClaimView:
    """Take the one right to run an approved call, with the `args` in the reply, secrets included."""
    terms = body or calls.NewClaim()
    request = calls.claim(signoff, me, id, terms, terms.claim or token_urlsafe())
    claimed = _claimed(signoff, request, me)
    claimed["args"] = secrets.reveal(request.call).args
    return claimed


@router.post("/calls/{id}/renew")
def renew(id: str, signoff: Deployment, me: Me, body: Renewal) -> ClaimView:
    """Keep a claim for another `lease`."""
    return _claimed(signoff, calls.renew(signoff, me, id, body.claim), me)


@router.post("/calls/{id}/result")
def report(id: str, signoff: Deployment, me: Me, body: Report) -> Dated:
    """Say what came of a claimed call."""
    return _dated(signoff, calls.report(signoff, me, id, body.claim, body.status, body.result), me)
