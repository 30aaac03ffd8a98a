"""A plan on its way in: its shape is checked, and each step is read and judged, before anything is stored."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from signoff.core import masks, opening, plans, review, secrets
from signoff.core.change import Change
from signoff.core.limits import check_limits, check_showable, untext
from signoff.core.opening import MustAsk, Submission, Waiting
from signoff.core.reasons import Why, of_pydantic
from signoff.core.request import Args, Call, Notes, Plan, Request, Review, Step, Verdict, digest
from signoff.errors import Invalid

NAME = "propose_plan"
MAX_STEPS = 1000
_PROBLEM_CHARS = 400  # for each bad step, since a thousand may be

Reserved = dict[tuple[str, str], Decimal]  # what a plan's earlier steps would spend, by pot and rule
Label = Annotated[str, Field(min_length=1, max_length=200)]


class ProposedStep(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)

    tool: Label = Field(description="The name of one of your other tools")
    args: dict[Any, Any] = Field(default={}, description="Its arguments, as literal values")
    group: Label | None = Field(
        default=None,
        description="What the step belongs to, such as a customer's id. If it fails or is left out, the "
        "later steps of its group are cancelled. With no group, all later steps are.",
    )


class Proposal(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    title: Label = Field(description="One line that says what the whole job does")
    steps: list[ProposedStep] = Field(min_length=1, max_length=MAX_STEPS, description="In the order to run")


class Draft(NamedTuple):
    """A step, as its tool has read it. It has a call, or else a problem."""

    tool: str
    group: str | None
    call: Call | None = None
    problem: str | None = None
    undoes: str | None = None  # the step of another plan that it reverses
    words: Args | None = None  # an HTTP caller's own `description`
    notes: Notes | None = None


def steps_in(body: Any) -> list[Any]:
    """Not yet checked. A model may write the list, or a step's arguments, as JSON text."""
    steps = untext(body.get("steps"), {"type": "array"}) if isinstance(body, dict) else None
    return list(map(_from_text, steps)) if isinstance(steps, list) else []


def _from_text(step: Any) -> Any:
    if not isinstance(step, dict):
        return step
    group = None if step.get("group") == "" else step.get("group")  # in a strict mode it can't be left out
    return {**step, "args": untext(step.get("args", {}), {"type": "object"}), "group": group}


def parse(body: Any) -> Proposal:
    """Raises `Invalid`."""
    if steps := steps_in(body):
        body = {**body, "steps": steps}
    if len(steps) > MAX_STEPS:
        raise Invalid.about(
            "steps", f"a plan has at most {MAX_STEPS:,}, and this has {len(steps):,}. Split it"
        )
    check_limits(body, "The plan")
    check_showable(body, "The plan")
    try:
        return Proposal.model_validate(body)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for one in error.errors():
            match one["loc"]:
                case ("steps", int(index), *path):
                    where = ", ".join([f"step {index + 1}", *map(str, path)])
                case path:
                    where = ".".join(map(str, path)) or "the plan"
            problems[where[:100]] = of_pydantic(one)
        raise _refusal(problems) from None


def read(proposal: Proposal, describe: Callable[[int, bool], Call]) -> list[Draft]:
    """`describe(index, preview)` reads one step, with or without its facts. It raises `Invalid`."""
    drafts, groups = [], set[str | None]()
    for index, step in enumerate(proposal.steps):
        draft = Draft(step.tool, step.group)
        try:
            try:
                call = describe(index, True)
            except Invalid:
                if step.group is None or step.group not in groups:
                    raise
                call = describe(index, False)  # an earlier step may be what its preview needs
            real = secrets.reveal(call)
            check_showable([real.sent, real.args, real.facts])
            drafts.append(draft._replace(call=call))
        except Invalid as error:
            drafts.append(draft._replace(problem=str(error)))
        groups.add(step.group)
    return drafts


def call_of(proposal: Proposal, drafts: Sequence[Draft]) -> Call:
    """What stands for the whole plan. It never runs: its steps do."""
    texts = secrets.texts(*(draft.call for draft in drafts))
    title = masks.scrub(proposal.title, texts)
    labels = masks.scrub([draft.group for draft in drafts], texts)
    steps = [plans.listed(one.call, label) for one, label in zip(drafts, labels, strict=True) if one.call]
    call = Call(name=NAME, sent={}, args={"title": title, "steps": steps}, policy_args={}, description=title)
    return secrets.with_texts(call, texts)


def fingerprint_of(proposal: Proposal) -> str:
    return digest(NAME, proposal.model_dump())


def step_id(plan_id: str, index: int) -> str:
    return digest(plan_id, index)


def open_plan(
    new: Submission,
    proposal: Proposal,
    drafts: Sequence[Draft],
    waiting: Waiting | None,
    world: opening.World,
    world_of: Callable[[Submission, Reserved], opening.World],
) -> Change:
    """Each step opens as any call would. Raises `Invalid`, which names every bad step, and `MustAsk`."""
    opening.check_room(new, world)
    origin = new.origin.but(place="", call_id=None, slot="", leads=False, details={}, words={})
    steps, problems = list[Change](), dict[str, str]()
    reserved: Reserved = {}
    groups: dict[str | None, int] = {}
    # All at once: each search is for the secrets of every step.
    labels = secrets.hide(new.call, [draft.group for draft in drafts])
    words = secrets.hide(new.call, [draft.words or {} for draft in drafts], data=True)
    for index, draft in enumerate(drafts):
        problem = draft.problem
        if draft.call:
            group = None if draft.group is None else groups.setdefault(draft.group, index)
            step = Step(plan=new.id, index=index, group=group, label=labels[index])
            said = origin.but(words=words[index], undoes=draft.undoes, details=draft.notes or {})
            one = Submission(
                step_id(new.id, index), new.requester, draft.call, said, new.cancelled, step=step
            )
            own = world_of(one, reserved)
            verdict = _on_top_of(reserved, own.judge(draft.call, new.requester), draft.call)
            steps.append(change := opening.open_request(one, Waiting(said), None, own, verdict))
            problem = _problem(change.new, verdict)
        if problem:
            problems[f"step {index + 1} ({draft.tool})"] = problem
    if problems:
        hidden = secrets.hide(new.call, problems)
        raise _refusal({where: problem[:_PROBLEM_CHARS] for where, problem in hidden.items()})
    if origin.via == "http":
        _note_expiry(steps)

    rules = plans.rules_of([step.new for step in steps])
    if waits := any(rule.involves_people for rule in rules):
        if waiting is None:
            raise MustAsk
        new = replace(new, origin=waiting.origin)
    head = Request(
        id=new.id,
        requester=new.requester,
        created_at=world.now,
        call=new.call,
        review=Review(verdicts=rules, original_args=new.call.args, listed=waits),
        origin=new.origin,
        plan=Plan(size=len(steps), fingerprint=fingerprint_of(proposal)),
    )
    if refusal := opening.reason_to_refuse(new, head, world, waits=waits):
        raise Invalid(f"The plan was refused: {refusal}. Do not repeat it.")
    change = Change.opening(head)
    change.steps = steps
    return change


def _note_expiry(steps: Sequence[Change]) -> None:
    last = max((review.expires_at(step.new) for step in steps if step.new.status == "pending"), default=None)
    for step in steps if last else ():
        step.step(step.new.but(step=plans.place_of(step.new).but(plan_expires_at=last)))


def _on_top_of(reserved: Reserved, verdict: Verdict, call: Call) -> Verdict:
    """The verdict, with what the plan's earlier steps would spend added to each of its charges."""
    # The amount of an unchecked step may be a fact, which its start will read.
    known = [charge for charge in verdict.charges if charge.amount is not None or not call.unchecked]
    charges = tuple(
        one if one.amount is None else one.but(amount=one.amount + reserved.get((one.pot, one.rule), 0))
        for one in known
    )
    reserved |= {(charge.pot, charge.rule): charge.amount for charge in charges if charge.amount is not None}
    return verdict.but(charges=charges)


def _problem(step: Request, verdict: Verdict) -> str | None:
    if step.status == "denied":
        return step.result
    if step.is_question:
        return "a question cannot be a step. Ask it first"
    if step.status == "pending" and "approve" not in verdict.decisions:
        return Why.not_in_a_plan(rule=verdict.rule)
    return None


def _refusal(problems: dict[str, str]) -> Invalid:
    lines = "".join(f"\n- {where}: {problem}" for where, problem in problems.items())
    return Invalid(f"The plan was refused, and none of it was opened. Mend these:{lines}", problems)
