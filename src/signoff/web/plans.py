"""The routes that decide and stop a plan, and those that its card asks."""

from typing import Annotated, Any

from fastapi import Body
from fastapi import Request as Http
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field, StrictInt

from signoff.core import plan_views, plans, proposals, review
from signoff.core.change import Change
from signoff.core.plan_views import PlanView
from signoff.core.reasons import Why
from signoff.core.request import Person, Request
from signoff.deployment import Signoff
from signoff.errors import NotFound, StaleRevision
from signoff.ledger.ledger import Answer
from signoff.web import plan_cards
from signoff.web.rendering import render
from signoff.web.routing import Deployment, Me, new_router

router = new_router(prefix="/api", tags=["Signoff"])
pages = new_router(prefix="/inbox", include_in_schema=False)


def find(signoff: Signoff, me: Person, plan_id: str) -> Request:
    if (request := signoff.ledger.get(plan_id, me)).plan is None:
        raise NotFound(Why.no_such_request())
    return request


def view(signoff: Signoff, me: Person, plan_id: str) -> PlanView:
    plan, steps = signoff.ledger.with_steps(plan_id)
    return plan_views.view(plan, steps, me, signoff.people.everyone() if plan.status == "pending" else None)


@router.post("/plans/{id}/decision")
def decide_plan(
    id: str,
    signoff: Deployment,
    me: Me,
    decision: Annotated[Any, Body(examples=[{"type": "approve", "skip": ["c-7"], "revision": 1}])],
) -> PlanView:
    """Approve or reject a plan.

    An approval counts on each kept step that you may decide, and a rejection ends every step that has not
    started. To edit or reject one step, decide it by its own id, as any request.
    """
    signoff.ledger.decide(me, [Answer(find(signoff, me, id).id, decision)], "route")
    return view(signoff, me, id)


@router.post("/plans/{id}/stop")
def stop_plan(id: str, signoff: Deployment, me: Me) -> PlanView:
    """Cancel the steps that have not started. It is for the requester, admins and the steps' reviewers."""
    signoff.ledger.withdraw(find(signoff, me, id).id, me, "route")
    return view(signoff, me, id)


class Skip(BaseModel):
    revision: StrictInt
    skip: list[str] = Field(max_length=proposals.MAX_STEPS)


def _as_shown(signoff: Signoff, me: Person, plan_id: str, revision: int) -> tuple[Request, list[Request]]:
    """A card must not show parts of two revisions."""
    plan, steps = find(signoff, me, plan_id), list[Request]()
    if plan.review.revision == revision:
        plan, steps = signoff.ledger.with_steps(plan.id)
    if plan.review.revision != revision:
        raise StaleRevision(Why.stale_revision(old=revision, new=plan.review.revision))
    return plan, steps


@pages.get("/{id}/row/{key}")
def row_in_full(request: Http, id: str, key: int, revision: int, signoff: Deployment, me: Me) -> HTMLResponse:
    def editable(step: Request) -> bool:
        mine = step.status == "pending" and review.may_decide(step, me)
        return mine and "edit" in review.allowed_decisions(step)

    own = (step for step in _as_shown(signoff, me, id, revision)[1] if plan_cards.row_of(step) == key)
    return render(request, "plan_row.html", steps=[(step, editable(step)) for step in own])


@pages.post("/{id}/kept")
def kept(request: Http, id: str, signoff: Deployment, me: Me, body: Skip) -> HTMLResponse:
    """What the plan adds up to without some rows. Nothing is recorded."""
    plan, steps = _as_shown(signoff, me, id, body.revision)
    plans.leave_out(trial := Change.of(plan, steps), me, body.skip)
    after = [step.new for step in trial.steps]

    def approvers(steps: list[Request]) -> set[str]:
        return {name for step in steps if step.is_yet_to_start for name in review.approvers(step)}

    return render(
        request,
        "plan_kept.html",
        p=plan_cards.Overview(plan, after, me),
        out=[n for n, step in enumerate(after) if step.status == "cancelled" != steps[n].status],
        dropped=sorted(approvers(steps) - approvers(after) - {me.name}),
    )
