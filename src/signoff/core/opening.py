"""Opens the request for a new call: denied, waiting for people, or approved by the policy or a grant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from signoff.core import execution, grants, reasons, recheck
from signoff.core.change import Change, decided
from signoff.core.execution import Claim, Outdated
from signoff.core.grants import Grant
from signoff.core.reasons import Why
from signoff.core.request import Call, Origin, Person, Request, Review, Status, Step, Verdict
from signoff.core.transitions import move
from signoff.errors import TooMany


class Waiting(NamedTuple):
    """What a caller keeps only for a call that a person is asked about."""

    origin: Origin
    run_config: str | None = None


class Sibling(NamedTuple):
    """A request of the same conversation that a person was asked about: open, or of the same turn."""

    id: str
    status: Status
    turn: str
    place: str
    fingerprint: str


@dataclass(frozen=True)
class Submission:
    """A new call, as a graph, an MCP client or an HTTP caller hands it in."""

    id: str
    requester: str
    call: Call
    origin: Origin
    cancelled: str | None = None  # why it is only put on record
    max_open: int | None = None  # calls that the requester may have open
    prepare_to_wait: Callable[[Origin], Waiting] = Waiting  # may raise `Invalid`
    reason_not_to_ask: Callable[[Sequence[Sibling]], str | None] = lambda siblings: None
    step: Step | None = None


class World(execution.World, Protocol):
    def open_calls(self, requester: str) -> int:
        """Over MCP and HTTP."""

    def may_be_a_replay(self, origin: Origin) -> bool:
        """Whether a restore may have made the ledger forget that this call has run."""

    def siblings(self, origin: Origin) -> Sequence[Sibling]: ...

    def ran_lately(self, request: Request) -> str | None:
        """The id of a recent request that started with exactly this call."""

    def grant_for(self, request: Request, verdict: Verdict) -> tuple[Grant, Person] | None:
        """A grant that covers the call, and its granter with their present roles."""


class MustAsk(Exception):
    """The call must wait, and its caller has not prepared for that. Nothing was stored."""


def must_wait(call: Call, verdict: Verdict) -> bool:
    """For a person's answer, or for a delay in which a person may object."""
    return verdict.involves_people or (call.answer_schema is not None and verdict.effect == "allow")


def check_room(new: Submission, world: World) -> None:
    if new.max_open and (count := world.open_calls(new.requester)) >= new.max_open:
        raise TooMany(
            f"You have {count} open calls, and the limit is {new.max_open} (SIGNOFF_MAX_OPEN_CALLS). "
            "Wait for some to end, or cancel them."
        )


def open_request(
    new: Submission,
    waiting: Waiting | None,
    claim: Claim | None,
    world: World,
    verdict: Verdict | None = None,
) -> Change:
    """With a `claim`, a call that needs nobody starts in the same step. Raises `MustAsk` and `Outdated`."""
    check_room(new, world)
    call, verdict = new.call, verdict or world.judge(new.call, new.requester)
    if call.unchecked and not new.step and not verdict.needs_no_facts:
        raise Outdated  # it was to be judged without facts, and the policy has changed since
    if new.step:  # a plan is read by a person, and no grant stands in for that
        verdict = verdict.but(grant=None)
    if verdict.observed and verdict.would_have != "deny" and (over := world.past_budget(verdict.charges)):
        verdict = verdict.but(would_have=over.over, reason=execution.why_past(over))
    request = Request(
        id=new.id,
        requester=new.requester,
        created_at=world.now,
        call=call,
        review=Review(
            verdicts=(verdict,), original_args=call.args, original_facts=call.facts, original_said=call.said
        ),
        origin=new.origin,
    )
    if new.step:
        request = request.but(step=new.step).with_review(batch=new.step.plan, listed=False)
    denial = held = None
    grantable = verdict.grant is not None and not request.is_question
    if not new.cancelled and verdict.effect != "deny":
        denial, held = execution.screen(request, verdict, world)
        relied = claim and execution.relies_on_facts(request, verdict, claim.reading)
        if not (denial or request.is_question) and world.may_be_a_replay(new.origin):
            request, held, grantable = request.with_execution(in_doubt=True), Why.restored(), False
        elif (
            not denial and claim and relied and (doubt := execution.doubt_about_facts(request, claim, world))
        ):
            held, grantable = doubt, False
        elif not denial and (doubt := execution.doubt_about_twin(request, world)):
            held, grantable = reasons.join([held or "", doubt]), False
    if held and verdict.effect == "allow":
        verdict = verdict.but(effect="ask", charges=())
    request = request.with_review(verdicts=(verdict,), held=held)

    if waits := must_wait(call, verdict):
        if waiting is None:
            raise MustAsk
        request = request.but(origin=waiting.origin)
    elif (
        new.origin.via != "http" and not new.step
    ):  # only an edit needs the schema, and only an HTTP call has no other
        request = request.but(call=call.but(args_schema={}))
    change = Change.opening(request)
    request = change.new

    if new.cancelled:
        change.step(move(request, "cancel", new.cancelled))
    elif verdict.effect == "deny" or (new.step and not verdict.plan):
        change.step(recheck.end_if_refused(request, verdict))
    elif denial := denial or reason_to_refuse(new, request, world, waits=waits):
        change.step(move(request, "deny", denial).with_review(listed=False))
    elif verdict.effect == "allow" and not request.is_question:
        change.step(
            move(request, "approve").with_review(listed=bool(verdict.would_have) or (waits and not new.step))
        )
    else:
        request = change.step(
            request.with_review(ran_before=world.ran_lately(request), grantable=verdict.grant)
        )
        if grantable and not world.freeze_on(request) and (found := world.grant_for(request, verdict)):
            approved = grants.approve(request, *found, world.now)
            if approved.status == "approved":
                change.step(approved, decided(request, approved))
                change.grant_used = found[0]

    if claim:
        reading = replace(claim.reading, of=change.new.call, call=change.new.call)
        execution.start(change, replace(claim, reading=reading), world)
    return change


def reason_to_refuse(new: Submission, request: Request, world: World, *, waits: bool) -> str | None:
    """A repeat within one turn is refused whatever the rule says: a freeze may have made a person decide."""
    siblings, this = world.siblings(request.origin), (request.origin.turn, request.fingerprint)
    repeats = {other.status for other in siblings if (other.turn, other.fingerprint) == this}
    if "rejected" in repeats:
        return Why.rejected_before()
    if "unknown" in repeats:
        return Why.unknown_before()
    return new.reason_not_to_ask(siblings) if waits else None
