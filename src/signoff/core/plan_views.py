"""A plan as others see it: in its interrupt, and over the routes."""

from collections.abc import Sequence
from typing import Literal

from typing_extensions import TypedDict  # on 3.11, pydantic cannot describe typing's own

from signoff.core import grouping, plans, review, views
from signoff.core.request import OPEN, Args, Person, Request, Risk, Status


class StepView(TypedDict):
    id: str
    tool: str
    args: Args
    group: str | None
    status: Status
    result: str | None
    description: str
    facts: Args
    caller_says: Args  # an HTTP caller's own `description` and `facts`, which nobody has checked
    layout: Args  # of the policy's [tool.NAME]
    edited_by: list[str]
    checked: bool  # false until its preview has accepted it
    risk: Risk
    irreversible: bool
    undoable: bool  # its tool has an undo
    undoes: str | None
    undone_by: str | None
    rules: list[str]
    approvals_missing: int
    starts_at: str | None  # when its delay ends
    warning: str | None
    changes: list[str]


class PlanView(TypedDict):
    id: str
    title: str
    status: Literal["pending", "running", "ended"]
    revision: int
    result: str | None
    requester: str
    agent: str
    """The graph's id, or the account that calls over MCP or HTTP."""
    thread_id: str
    roles: list[str]
    approvers: list[str]
    confirming: bool
    warning: str | None
    may_decide: bool
    must_acknowledge: bool  # your approval would count on a step that is high-risk or irreversible
    totals: list[grouping.Total]  # of the steps that are open or done
    steps: list[StepView]
    undoes: str | None  # the plan that it reverses
    not_undone: list[Args]  # that plan's steps which it leaves, each with `id`, `tool`, `group` and `reason`
    undone_by: str | None  # the last plan that was opened to reverse it


class PlanInterrupt(views.Interrupt):
    plan_id: str
    steps: list[StepView]


def step_view(step: Request) -> StepView:
    return StepView(
        id=step.id,
        tool=step.call.name,
        args=step.call.args,
        group=plans.place_of(step).label,
        status=step.status,
        result=step.result,
        description=step.call.description,
        facts=step.call.facts,
        caller_says=step.caller_says,
        layout=views.layout_of(step),
        edited_by=[*dict.fromkeys(vote.by for vote in step.review.votes if vote.type == "edit")],
        checked=not step.call.unchecked,
        risk=step.risk,
        irreversible=any(verdict.irreversible for verdict in step.review.verdicts),
        undoable=step.call.undoable,
        undoes=step.origin.undoes,
        undone_by=step.undone_by,
        rules=[verdict.rule for verdict in step.review.verdicts],
        approvals_missing=review.approvals_missing(step) if step.status == "pending" else 0,
        starts_at=views.starts_at(step),
        warning=views.warning(step, None),
        changes=list(step.review.changes),
    )


def view(plan: Request, steps: Sequence[Request], person: Person, people: views.People) -> PlanView:
    return PlanView(
        id=plan.id,
        title=plan.call.description,
        status="pending" if plan.status == "pending" else "running" if plan.status in OPEN else "ended",
        revision=plan.review.revision,
        result=plan.result,
        requester=plan.requester,
        agent=plan.agent,
        thread_id=plan.origin.conversation,
        roles=review.audience(plan),
        approvers=review.approvers(plan),
        confirming=plan.review.confirming,
        warning=views.warning(plan, people),
        may_decide=review.may_decide(plan, person),
        must_acknowledge=any(plans.needs_acknowledging(step, person) for step in steps),
        totals=grouping.totals([step for step in steps if step.status in (*OPEN, "done")]),
        steps=list(map(step_view, steps)),
        undoes=plan.origin.undoes,
        not_undone=plan.call.args.get("not_undone", []),
        undone_by=plan.undone_by,
    )


def interrupt_value(
    request: Request, steps: Sequence[Request], people: views.People, error: str | None = None
) -> views.Interrupt:
    """Of any request. `steps` is empty unless it is a plan."""
    value = views.interrupt_value(request, people, error)
    return (
        PlanInterrupt(**value, plan_id=request.id, steps=list(map(step_view, steps)))
        if request.plan
        else value
    )
