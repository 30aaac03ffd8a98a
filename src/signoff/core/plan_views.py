"""A plan as others see it: in its interrupt, and over the routes."""

from collections.abc import Sequence
from typing import Literal, NotRequired

from pydantic import with_config
from typing_extensions import TypedDict  # on 3.11, pydantic cannot describe typing's own

from signoff.core import grouping, plans, review, views
from signoff.core.descriptions import DOCUMENTED
from signoff.core.request import OPEN, Args, Person, Request, Risk, Status


@with_config(DOCUMENTED)
class StepView(TypedDict):
    """Each step of a plan is a request, and the routes for requests take its id. A plan shows these of its
    fields.
    """

    id: str
    """The step's id."""
    tool: str
    """The tool's name."""
    args: Args
    """The arguments, with any edit. Secrets are masked."""
    group: str | None
    """What it belongs to. Steps of different groups do not depend on each other."""
    status: Status
    """Where it stands."""
    result: str | None
    """The start of its result, or why it did not run."""
    description: str
    """A summary of the call, for people."""
    facts: Args
    """What the tool's preview returned."""
    caller_says: Args
    """An HTTP caller's own `description` and `facts`, which nobody has checked."""
    layout: Args
    """The arguments that the policy shows as a `diff` and as `code`."""
    edited_by: list[str]
    """Who has edited it."""
    checked: bool
    """False until its preview has accepted it."""
    risk: Risk
    """The highest risk that its rules give it."""
    irreversible: bool
    """Whether a rule marks it as impossible to undo."""
    undoable: bool
    """Whether its tool has an undo."""
    undoes: str | None
    """The request that it reverses."""
    undone_by: str | None
    """The last request that was opened to reverse it."""
    rules: list[str]
    """The rules that apply to it."""
    approvals_missing: int
    """How many approvals it still needs."""
    starts_at: str | None
    """When its delay ends."""
    warning: str | None
    """What a reviewer should know first."""
    changes: list[str]
    """Sentences on what has changed since it opened."""


@with_config(DOCUMENTED)
class PlanView(TypedDict):
    """A plan is a list of calls that people approve once. In `GET /api/approvals` it is one request."""

    id: str
    """The plan's id."""
    title: str
    """What its proposer called it."""
    status: Literal["pending", "running", "ended"]
    """Where it stands. A running plan can be `pending` again, as after a stricter policy."""
    revision: int
    """Goes up when a step is edited or left out. No earlier approval counts on a new revision."""
    result: str | None
    """What came of its steps, in words."""
    requester: str
    """Who proposed it."""
    agent: str
    """The graph's id, or the account that calls over MCP or HTTP."""
    thread_id: str
    """The conversation that it belongs to."""
    roles: list[str]
    """The roles that may decide a step."""
    approvers: list[str]
    """Who has approved this revision."""
    confirming: bool
    """Whether this revision is a confirm step."""
    warning: str | None
    """What a reviewer should know first."""
    may_decide: bool
    """Whether you may decide it."""
    must_acknowledge: bool
    """Whether your approval would count on a step that is high-risk or irreversible."""
    totals: list[grouping.Total]
    """The total of each number among the arguments of the steps that are open or done."""
    steps: list[StepView]
    """The steps, in order."""
    undoes: str | None
    """The plan that it reverses."""
    not_undone: list[Args]
    """The steps of that plan which it leaves, each with `id`, `tool`, `group` and `reason`."""
    undone_by: str | None
    """The last plan that was opened to reverse it."""
    obstacle: NotRequired[str | None]
    """Why the next step cannot start for now, such as a delay or a freeze. Only the HTTP caller that runs the
    plan gets this field and the next, and only while the plan is `running`."""
    sharing: NotRequired[list[list[str]]]
    """For each subject that several waiting steps share, their ids."""


class PlanInterrupt(views.Interrupt):
    plan_id: str
    """The plan's id. Only a plan's interrupt has this field and the next."""
    steps: list[StepView]
    """The plan's steps."""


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
