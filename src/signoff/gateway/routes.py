"""The routes for HTTP callers."""

import asyncio
import json
from collections.abc import Callable
from secrets import token_urlsafe
from typing import Annotated, Any, Literal, NotRequired, cast

from fastapi import Depends, Query
from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict  # on 3.11, pydantic cannot describe typing's own

from signoff.core import plan_views, secrets
from signoff.core.descriptions import DOCUMENTED, Documented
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
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait while it is pending.")]


class Dated(RequestView):
    as_of: int
    """The ledger's version. Send it with facts that you read after this reply."""


class CallView(Dated):
    output: Any
    """The `result` of a call that is done, as its caller reported it."""
    claim: NotRequired[str | None]
    """Only if the message had a `claim`. It is null unless the message has claimed the call, and `args` then
    has its secrets too."""
    lease: NotRequired[float | None]
    """With `claim`: seconds until it lapses, unless it is renewed."""


class ClaimView(RequestView):
    claim: str
    """The token with which you renew the claim and report the result."""
    lease: float
    """Seconds until the claim lapses, unless it is renewed."""


@with_config(DOCUMENTED)
class Checked(TypedDict):
    status: Literal["pending", "running", "ended"]
    """Where the plan now stands."""


class _Body(Documented):
    model_config = ConfigDict(extra="forbid")


class Renewal(_Body):
    claim: Token
    """The claim's token."""


class Report(Renewal):
    status: calls.Ending
    """What came of the call. Send `unknown` if it may or may not have had its effect."""
    result: Any = None
    """What the tool returned, or its error."""


def _view(signoff: Signoff, request: Request, me: Person) -> RequestView:
    return view(request, me, signoff.people.everyone() if request.status == "pending" else None)


def _dated(signoff: Signoff, request: Request, me: Person) -> Dated:
    return Dated(**_view(signoff, request, me), as_of=calls.version(signoff))


def _plan(signoff: Signoff, me: Person, plan_id: str) -> PlanView:
    plan, steps = signoff.ledger.with_steps(plan_id)
    people = signoff.people.everyone() if plan.status == "pending" else None
    reply = plan_views.view(plan, steps, me, people)
    if reply["status"] == "running" and plan.origin.via == "http" and plan.requester == me.name:
        reply["obstacle"] = signoff.ledger.obstacle(plan)
        reply["sharing"] = http_plans.sharing(signoff, me, steps)
    return reply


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
    """Ask to run a tool of your own.

    A key that you have used with another name or other arguments gets 409. A tool that the policy does not
    let you call gets 403, and so does the name of one of the deployment's own tools, unless your
    `[agent.NAME]` table lists it. Too many open calls get 429.
    """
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
    """Ask to run several tools of your own, in order.

    Once the plan is `running`, take the first step that is `approved`, and claim, renew and report it by its
    `id`, as any call. A key that you have used with another title or other steps gets 409. If a step is
    invalid or denied, nothing is opened, and a 422 names each such step in `fields`.
    """
    if refusal and not signoff.ledger.find(http_plans.id_of(me, plan)):
        raise refusal
    return _plan(signoff, me, http_plans.open_plan(signoff, me, plan).id)


@router.post("/plans/{id}/facts")
def check_plan(id: str, signoff: Deployment, me: Me, body: http_plans.PlanFacts) -> Checked:
    """Send today's facts for steps that wait. It is for the plan's requester.

    From then on, those steps need no new approval for facts that only the plan's own steps have moved. Any
    other change makes the plan `pending` again. So that no such change hides behind the plan's own, send the
    facts of all waiting steps whenever the plan starts, pauses or goes on. Before the first step of a list in
    the plan's `sharing`, send those of the others in that list.

    It is safe to send again. A step is passed over if it has started or ended, has another revision, or has
    been checked with a newer `as_of`.
    """
    http_plans.check(signoff, me, id, body.steps)
    step = signoff.ledger.next_step(id)  # the plan's own request holds every step, so it is slow to load
    return Checked(status="ended" if step is None else "pending" if step.status == "pending" else "running")


@router.get("/approvals/{id}")
async def get_approval(id: str, signoff: Deployment, me: Me, wait: Wait = 0) -> Dated:
    """Read a request, with its facts as they are now, or wait for its decision."""
    request = await _once_decided(signoff, me, lambda: signoff.ledger.get(id, me), wait)
    return await in_thread(_dated, signoff, request, me)


@router.get("/plans/{id}")
async def get_plan(id: str, signoff: Deployment, me: Me, wait: Wait = 0) -> PlanView:
    """Read a plan with its steps, or wait for its decision.

    The steps that wait for a decision have their facts as they are now.
    """
    await _once_decided(signoff, me, lambda: plans.find(signoff, me, id), wait)
    return await in_thread(_plan, signoff, me, id)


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
    """Take the one right to run an approved call. It is for the call's requester.

    Run the call only after a 200, and with the `args` of the reply, which have any edit and the real secrets.
    The claim checks the policy, budgets, grants, freezes and facts again. It gives 409 if the call cannot
    start now, as during a delay, or when a plan's step is out of turn. Then read the request and your facts
    again, and go on waiting if it is `pending` or `approved`.

    An approval that nobody claims is cancelled at the request's expiry or a day after the approval, whichever
    is later. A step of a plan that asks waits until a day after the plan's expiry. A freeze does not stop
    that clock.
    """
    terms = body or calls.NewClaim()
    request = calls.claim(signoff, me, id, terms, terms.claim or token_urlsafe())
    claimed = _claimed(signoff, request, me)
    claimed["args"] = secrets.reveal(request.call).args
    return claimed


@router.post("/calls/{id}/renew")
def renew(id: str, signoff: Deployment, me: Me, body: Renewal) -> ClaimView:
    """Keep a claim for another `lease`.

    A claim that lapses, also while the server is away, or that passes `SIGNOFF_TOOL_TIMEOUT`, makes the
    request `unknown`. An `idempotent` call whose claim lapses is `approved` again.
    """
    return _claimed(signoff, calls.renew(signoff, me, id, body.claim), me)


@router.post("/calls/{id}/result")
def report(id: str, signoff: Deployment, me: Me, body: Report) -> Dated:
    """Say what came of a claimed call.

    It is safe to send again. A late result counts until a person has settled the request.
    """
    return _dated(signoff, calls.report(signoff, me, id, body.claim, body.status, body.result), me)
