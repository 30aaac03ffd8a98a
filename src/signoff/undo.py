"""Opens the call that reverses another, or the plan that reverses a plan. The runner carries it out."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol
from uuid import uuid4

from signoff.core import masks, plans, proposals, secrets, undo
from signoff.core.execution import Outdated
from signoff.core.limits import check_showable
from signoff.core.opening import Submission
from signoff.core.proposals import Draft, Proposal, ProposedStep
from signoff.core.reasons import Why
from signoff.core.request import Args, Call, Origin, Person, Request
from signoff.core.tools import Submitter, asked_by
from signoff.errors import Conflict, Forbidden, Invalid
from signoff.executor import Describer, Executor
from signoff.ledger import callers
from signoff.ledger.ledger import Ledger

TITLE = "Undo: "  # before the title of the plan that it reverses


class Tools(Protocol):
    """Both methods raise `Invalid`."""

    def reverse(self, done: Request) -> tuple[str, Args] | None:
        """The call that its tool says would reverse this one."""

    def named(self, name: str, secrets: Sequence[str]) -> Describer:
        """A tool that the runner can call. These texts stay secret in whichever argument they turn up."""


def ask(
    ledger: Ledger, executor: Executor, tools: Tools, person: Person, request_id: str, via: str
) -> Request:
    """Returns the person's new request. Raises `NotFound`, `Forbidden`, `Conflict`, `Invalid`."""
    request = ledger.get(request_id, person)
    try:
        undo.check_may_ask(request, person)
        asking = _Asking(ledger, executor, tools, person, request)
        if why := asking.obstacle(request):
            raise Conflict(why)
        while True:
            with suppress(Outdated):  # the policy changed while the call was read
                return asking.open_plan() if request.plan else asking.open_call()
    except (Conflict, Forbidden, Invalid) as error:
        ledger.refused(request.id, person, via, error)
        raise


class _Asking:
    def __init__(
        self, ledger: Ledger, executor: Executor, tools: Tools, person: Person, original: Request
    ) -> None:
        self._executor, self._ledger, self._tools = executor, ledger, tools
        self._person, self._original = person, original
        # As the same agent, or that agent could get past its own rules by asking for an undo.
        agent, conversation = original.origin.agent(original.requester), f"{callers.UNDO}-{original.id}"
        self._submitter = Submitter(person.name, conversation, agent)
        self._origin = Origin(
            via="undo", conversation=conversation, place=callers.UNDO, graph=agent, undoes=original.id
        )

    def obstacle(self, request: Request) -> str | None:
        return undo.obstacle(request, self._ledger.find(request.undone_by) if request.undone_by else None)

    def _submit(self, call: Call) -> Submission:
        # In a turn of its own, since a call that was rejected cannot be repeated within one.
        return Submission(id := uuid4().hex, self._person.name, call, self._origin.but(turn=id))

    def _reverse(self, done: Request) -> tuple[Describer, Args] | None:
        with secrets.kept_from_errors(hidden := secrets.texts(done.call)):
            found = self._tools.reverse(done)
            return (self._tools.named(found[0], hidden), found[1]) if found else None

    def open_call(self) -> Request:
        if (found := self._reverse(self._original)) is None:
            raise Conflict(Why.no_undo())
        return self._ledger.open(self._submit(self._executor.read_new(*found, self._submitter).of))

    def open_plan(self) -> Request:
        """A step whose undo is refused holds back the steps that it depended on, as a failure would."""
        plan, drafts, left = self._original, list[Draft](), list[tuple[Request, str]]()
        refused, groups = dict[int | None, str](), set[int | None]()
        for step in reversed(self._ledger.steps(plan.id)):
            if step.status not in ("done", "unknown"):
                continue
            if any(verdict.involves_people for verdict in step.review.verdicts):
                undo.check_may_ask(step, self._person)
            place = plans.place_of(step)
            why = self.obstacle(step) or refused.get(None) or refused.get(place.group)
            try:
                if found := None if why else self._reverse(step):
                    call = self._read_step(*found, follows=place.group is not None and place.group in groups)
                    drafts.append(Draft(call.name, place.label, call, undoes=step.id))
                    groups.add(place.group)
                    continue
            except Invalid as error:
                why = Why.undo_refused(why=str(error)[:400])
                refused[place.group] = Why.later_step_stays(number=place.index + 1)
            left.append((step, why or Why.no_undo()))
        if not drafts:
            first = next((why for _, why in left if why != Why.no_undo()), None)
            raise Conflict(Why.nothing_to_undo_since(why=first) if first else Why.nothing_to_undo())

        steps = [
            ProposedStep(tool=one.tool, args=one.call.args, group=one.group) for one in drafts if one.call
        ]
        proposal = Proposal(title=f"{TITLE}{plan.call.description}"[:200], steps=steps)
        call = proposals.call_of(proposal, drafts)
        # Among its arguments, so that approvers see it, the trail keeps it, and an erasure removes it.
        not_undone = masks.scrub([_listed(*one) for one in reversed(left)], secrets.texts(call))
        call = call.but(args={**call.args, "not_undone": not_undone})
        return self._ledger.open_plan(self._submit(call), proposal, drafts)

    def _read_step(self, tool: Describer, args: Args, *, follows: bool) -> Call:
        try:
            call = self._executor.read_new(tool, args, self._submitter, record=False).of
        except Invalid:
            if not follows:  # else an earlier step of its group may be what its preview needs
                raise
            with asked_by(self._person.name, self._origin.conversation):
                call = tool.outline(args).of
        real = secrets.reveal(call)
        check_showable([real.sent, real.args, real.facts])
        return call


def _listed(step: Request, why: str) -> Args:
    return {"id": step.id, "tool": step.call.name, "group": plans.place_of(step).label, "reason": str(why)}
