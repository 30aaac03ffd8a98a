"""A request on its way through one command, and the audit events that its steps leave."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from signoff.core import reasons, review, secrets, transitions
from signoff.core.grants import Grant
from signoff.core.request import Args, Charge, Request

_NAMES = {"type", "via", "outcome", "approvers", "dropped", "roles", "rules", "grant"}  # in an event


class Event(NamedTuple):
    name: str
    actor: str
    data: Args


@dataclass
class Change:
    """Each step is checked against the table of transitions."""

    old: Request | None
    new: Request
    events: list[Event] = field(default_factory=list)
    charges: tuple[Charge, ...] = ()  # what its start takes from budgets
    grant_given: Grant | None = None
    grant_used: Grant | None = None
    steps: list["Change"] = field(default_factory=list)  # if the request is a plan: all of its steps

    @classmethod
    def of(cls, stored: Request, steps: Iterable[Request] = ()) -> "Change":
        return cls(stored, stored, steps=list(map(cls.of, steps)))

    @property
    def must_be_saved(self) -> bool:
        return self.new is not self.old or bool(self.events) or any(step.must_be_saved for step in self.steps)

    @classmethod
    def opening(cls, request: Request) -> "Change":
        request = secrets.conceal(request)
        call, origin, verdict = request.call, request.origin, request.review.verdicts[0]
        data = call.model_dump(
            mode="json", include={"name", "args", "policy_args", "hints", "facts", "description"}
        )
        data |= {"thread_id": origin.conversation, "tool_call_id": origin.call_id, "rule": verdict.rule}
        data["verdict"] = {"rule": verdict.rule, **verdict.terms}
        if origin.via != "graph":
            data |= {"via": origin.via, "caller_says": request.caller_says}
        data["agent"] = request.agent
        if origin.user:
            data["for"] = origin.user
        if request.step:
            data["step"] = {"plan": request.step.plan, "index": request.step.index}
        data |= verdict.model_dump(include={"reason", "would_have"}, exclude_none=True)
        if request.review.held:
            data["held"] = request.review.held
        return cls(None, request.but(status="pending"), [Event("opened", request.requester, data)])

    def step(self, request: Request, *causes: Event) -> Request:
        if request is not self.new:
            transitions.check(self.new, request, review.approvals_missing)
            request = secrets.conceal(request)
        return self.project(request, *causes)

    def project(self, request: Request, *causes: Event) -> Request:
        """With no check. Only a plan's request changes so, since its steps have had theirs."""
        self.events += [_concealed(request, event) for event in (*causes, *_consequences(self.new, request))]
        self.new = request
        return request


def _concealed(request: Request, event: Event) -> Event:
    """Names are left alone, or a caller could take one off the trail by making it a secret."""
    if request.call.sealed is None:
        return event
    free = {key: secrets.hide(request.call, value) for key, value in event.data.items() if key not in _NAMES}
    return event._replace(data=event.data | free)


def _consequences(old: Request, new: Request) -> list[Event]:
    """Derived from the step itself, so that no status can be reached off the record."""
    events = []
    if new.review.escalated_at != old.review.escalated_at:
        events.append(Event("escalated", "system", {"roles": review.audience(new)}))
    left_the_line = old.status == "approved" and old.review.follows and not new.review.follows
    if left_the_line or new.review.waited_until != old.review.waited_until:
        events.append(Event("delay_ended", "system", {}))  # which wakes its caller
    if new.status == old.status:
        return events
    if new.status == "running":
        details = {
            "args": new.call.args,
            "revision": new.review.revision,
            "approvers": review.approvers(new),
            "attempt": new.execution.attempts,
        }
        return [*events, Event("running", "system", details)]
    # A plan has no votes of its own if its steps were approved one by one.
    asked = new.review.votes or (new.plan and any(rule.effect == "ask" for rule in new.review.verdicts))
    if (old.status, new.status) == ("pending", "approved") and not asked:
        return events  # the policy allows it, and nobody approved
    name = "released" if (old.status, new.status) == ("running", "approved") else new.status
    return [*events, Event(name, "system", {"result": new.result} if new.result else {})]


def decided(old: Request, new: Request) -> Event:
    vote = new.review.votes[-1]
    details = vote.model_dump(mode="json", include={"type", "revision", "via", "message"})
    details |= {"args": new.call.args, "confirming": new.review.confirming}
    if vote.grant:
        details["grant"] = vote.grant
    if vote.voter.acts_for:
        details |= {"acts_for": vote.voter.acts_for, "lent": vote.voter.lent}
    if vote.type == "edit":
        details |= {**_as_shown(new), "dropped": [name for name in _dropped(old, new) if name != vote.by]}
    return Event("decided", vote.by, details)


def changed(old: Request, new: Request) -> Event:
    changes = [change for change in new.review.changes if change not in old.review.changes]
    why = reasons.join(changes or new.review.changes[-1:])
    details = {"revision": new.review.revision, "args": new.call.args, "dropped": _dropped(old, new)}
    return Event("changed", "system", {"why": why, **details, **_as_shown(new)})


def _dropped(old: Request, new: Request) -> list[str]:
    return [name for name in review.approvers(old) if name not in review.approvers(new)]


def _as_shown(request: Request) -> Args:
    shown = {"facts": request.call.facts, "rules": [verdict.rule for verdict in request.review.verdicts]}
    return shown | ({"caller_says": request.caller_says} if request.call.said else {})
