"""The life of an approved call: `start` claims it for one worker, which holds a lease until `finish`.

`start` is the only way for a request to become `running`, and it runs inside the ledger's transaction. All
that it relies on comes from the `World` of that transaction, except the tool's facts. Those were read before
the lock was taken, so they carry the ledger's version, and `start` refuses them if they may be out of date.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, Protocol

from signoff.core import batches, grants, reasons, recheck, review
from signoff.core.change import Change, Event, changed
from signoff.core.reasons import Why
from signoff.core.request import OPEN, Call, Charge, Person, Reading, Request, Status, Verdict
from signoff.core.transitions import TRANSITIONS, call_off, move
from signoff.errors import Conflict

MAX_ATTEMPTS = 5  # an idempotent tool that kills its worker every time must stop somewhere
_IN_LINE = timedelta(minutes=5)  # the longest that a call waits for an older one of its batch to start
_TO_CLAIM = timedelta(days=1)  # the least time that an approval waits for its HTTP caller, or for a retry


@dataclass(frozen=True)
class Claim:
    """A worker's bid to run a call."""

    token: str  # the fencing token: only its holder can renew the lease or report the outcome
    reading: Reading
    inside: tuple[str, ...] = ()  # the requests that this call runs inside, whose hold it inherits
    can_wait: bool = True  # for its subject to be free
    lease: float | None = None  # in seconds, if not the usual


@dataclass(frozen=True)
class Outcome:
    step: Literal["finish", "fail", "lose_track", "release"]
    result: str | None = None
    output: tuple[str, str] | None = None
    paused: bool = False  # released by a call that waits for input of its own, so no attempt was lost
    overdue: bool = False  # given up at its time limit, so it may still be running


class Rival(NamedTuple):
    """A call that has started on one of the same subjects."""

    request: Request
    moved: bool  # it has started or ended since the facts were read


class World(Protocol):
    """Everything beside the request that a command reads, as it stands in the command's transaction."""

    now: datetime
    lease: timedelta

    def judge(self, call: Call, requester: str) -> Verdict:
        """By the newest version of the policy."""

    @property
    def labels(self) -> Mapping[str, str]:
        """What that version calls each rule, by `recheck.rule_words`."""

    def people(self, names: Sequence[str]) -> Mapping[str, Person]:
        """With their present roles, where those are known."""

    def freeze_on(self, request: Request) -> str | None:
        """The sentence of a freeze that keeps the call from starting."""

    def past_budget(self, charges: Sequence[Charge]) -> Charge | None:
        """A budget that has no room for its charge. One that denies comes first."""

    def why_grant_ended(self, grant_id: str) -> str | None: ...

    def rivals(self, subjects: Sequence[str]) -> Sequence[Rival]:
        """Those that have moved since the facts were read, and those that have not ended."""

    def movers(self, request: Request, subjects: Sequence[str]) -> batches.Movers:
        """Who has run on these subjects since the request's facts were last as approved."""

    def find(self, request_id: str) -> Request | None: ...

    def next_step(self, plan_id: str) -> Request | None:
        """The first that is pending, or else the first that is open."""

    def unsettled_twin(self, request: Request) -> str | None:
        """The id of an unknown request for the same call."""


class Holder(NamedTuple):
    """All that a worker knows of a call that is in the way of its own."""

    id: str
    status: Status
    tool: str

    @classmethod
    def of(cls, request: Request) -> "Holder":
        return cls(request.id, request.status, request.call.name)


class Outdated(Exception):
    """The facts must be read again, once `rival` is out of the way. Nothing was stored."""

    def __init__(self, rival: Holder | None = None) -> None:
        self.rival = rival


def start(change: Change, claim: Claim, world: World) -> None:
    """Start an approved call, unless it must end, be asked about again, or wait. Raises `Outdated`."""
    reading, request = claim.reading, change.step(advance(change.new, world.now))
    if request.origin.after and not request.plan and (earlier := world.find(request.origin.after)):
        request = change.step(end_with(request, earlier))
    if request.status != "approved" or request.plan or _too_early(request, world):
        return
    if reading.of != request.call:
        raise Outdated
    # A call that goes on after a crash or a pause has passed its budgets, and can no longer be asked about.
    first = not request.execution.started
    verdict = world.judge(reading.call or request.call, request.requester)
    relied = relies_on_facts(request, verdict, reading)
    if relied and reading.too_old:
        raise Outdated
    if relied and (rival := rival_in_the_way(request, claim, world)):
        if claim.can_wait:
            raise Outdated(Holder.of(rival))
        if _approved_by_a_person(request) or not first:
            return  # it stays approved. Any other call is held for a person below, by `doubt_about_facts`

    if check_again(change, reading, world, starting=True).status != "approved":
        return
    request = change.new
    denial, hold = screen(request, verdict, world) if first else (None, None)
    hold = hold or (doubt_about_facts(request, claim, world) if relied else None)
    hold = hold or (doubt_about_twin(request, world) if first else None)
    if relied and not first and (hold or verdict.effect != "allow"):
        denial = Why.moved_while_paused()
    if denial:
        change.step(call_off(request, "deny", denial))
        return
    if hold:
        change.step(
            _ask_a_person(request, verdict, hold, world.now), Event("changed", "system", {"why": hold})
        )
        return
    if (
        _delayed(request, world)
        or world.freeze_on(request)
        or (request.call.unchecked and not verdict.needs_no_facts)
    ):
        return

    running = move(request, "claim").with_execution(
        claim=claim.token,
        lease=claim.lease,
        lease_until=world.now + (timedelta(seconds=claim.lease) if claim.lease else world.lease),
        started=True,
        attempts=request.execution.attempts + 1,
    )
    if first:
        change.charges = _charges(request, verdict)
        running = running.with_execution(subjects=reading.subjects, relied_on_facts=relied)
    change.step(running)


def obstacle(request: Request, world: World) -> str | None:
    """Why an approved call cannot start for now. For a plan, why the step that it is at cannot."""
    if request.plan:
        step = world.next_step(request.id)
        return obstacle(step, world) if step and step.status == "approved" else None
    return _too_early(request, world) or world.freeze_on(request)


def _too_early(request: Request, world: World) -> str | None:
    return _out_of_turn(request, world) or _behind_another(request, world) or _delayed(request, world)


def _behind_another(request: Request, world: World) -> str | None:
    for id in (
        () if request.execution.started else filter(None, (request.origin.after, *request.review.follows))
    ):
        # An older call of its batch that asks again holds nothing up.
        in_the_way = OPEN if id == request.origin.after else ("approved", "running")
        if (earlier := world.find(id)) and earlier.status in in_the_way:
            return Why.call_comes_first(id=id[:8])
    return None


def end_with(request: Request, earlier: Request) -> Request:
    """Under `in_order`, a call is cancelled when the one before it has ended other than as done."""
    if not request.is_yet_to_start or request.origin.after != earlier.id or earlier.status in (*OPEN, "done"):
        return request
    return call_off(request, "cancel", Why.earlier_call(tool=earlier.call.name))


def _delayed(request: Request, world: World) -> str | None:
    at = review.starts_at(request)
    return (
        Why.delayed(at=at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC"))
        if at and at > world.now
        else None
    )


def _out_of_turn(request: Request, world: World) -> str | None:
    if request.step is None or request.execution.started:
        return None
    first = world.next_step(request.step.plan)
    if first is None or first.step is None or first.id == request.id:
        return None
    return (Why.step_undecided if first.status == "pending" else Why.step_comes_first)(
        number=first.step.index + 1
    )


def check_again(change: Change, reading: Reading, world: World, *, starting: bool = False) -> Request:
    """Check all that the request's approvals rely on, and end it if today's policy or its tool refuses it."""
    request = change.new
    if request.status not in ("pending", "approved"):
        return request
    for vote in () if request.execution.started else review.approving_votes(request):
        if vote.grant and (why := world.why_grant_ended(vote.grant)):
            asked = grants.take_back(request, vote, why)
            change.step(asked, changed(request, asked))
    verdict = refresh(change, reading, world, starting=starting)
    objection = reading.objection if starting and reading.of == change.new.call else None
    if reading.crashed and verdict.needs_no_facts:
        objection = None
    return change.step(recheck.end_if_refused(change.new, verdict, objection))


def refresh(change: Change, reading: Reading, world: World, *, starting: bool = False) -> Verdict:
    """Bring a request in line with today's facts, policy and roles. Returns today's verdict."""
    old = change.step(advance(change.new, world.now))
    if old.call.unchecked and not starting:  # its preview needs earlier steps to have run
        reading = Reading(old.call, previewed=True, as_of=reading.as_of)
    reading = reading if reading.of == old.call else Reading(old.call)
    verdict = world.judge(reading.call or old.call, old.requester)
    batches.follow_facts(change, reading, verdict, world.movers, world.now)
    old = change.new
    new = recheck.refresh(old, reading, verdict, world.people(review.approvers(old)), world.now, starting)
    new = recheck.with_present_labels(new, verdict, world.labels)
    told = new.review.changes != old.review.changes or new.call != old.call
    change.step(batches.note_facts(new, reading), *([changed(old, new)] if told else []))
    return verdict


def follow_policy(change: Change, reading: Reading, world: World) -> None:
    """Bring a waiting request under today's policy, with nobody acting on it.

    A denial that may pass does not end it: one by the time of day, by facts that could not be read again, or
    by a rule that fails to evaluate. Else one typo in a reload would throw the whole queue away.
    """
    request = change.new
    if request.plan or not request.is_yet_to_start:
        return
    fresh = reading.call if reading.of == request.call else None
    verdict = world.judge(fresh or request.call, request.requester)
    on_old_facts = verdict.reads_facts and (request.call.facts or request.call.unchecked) and not fresh
    may_pass = (
        verdict.reads_time
        or verdict.reads_spending
        or on_old_facts
        or reasons.find(verdict.rule, Why.rule_failed)
    )
    if not (verdict.effect == "deny" and may_pass):
        check_again(change, reading, world)


# Subjects


def relies_on_facts(request: Request, verdict: Verdict, reading: Reading) -> bool:
    """A person or a grant approves a call as its preview shows it. A rule relies only on what it reads."""
    asked = any(rule.effect == "ask" for rule in (*request.review.verdicts, verdict))
    return reading.previewed and (asked or verdict.reads_facts)


def _rivals(request: Request, claim: Claim, world: World) -> list[Rival]:
    found = world.rivals(claim.reading.subjects)
    return [rival for rival in found if rival.request.id not in (request.id, *claim.inside)]


def _holds_its_subjects(request: Request) -> bool:
    """A call does while it runs, and between its attempts."""
    return request.status == "running" or (request.status == "approved" and request.execution.attempts > 0)


def rival_in_the_way(request: Request, claim: Claim, world: World) -> Request | None:
    """A call that holds one of the subjects, or else one that may have changed them since they were read."""
    rivals = _rivals(request, claim, world)
    holders = (rival.request for rival in rivals if _holds_its_subjects(rival.request))
    return next(holders, None) or next((rival.request for rival in rivals if rival.moved), None)


def doubt_about_facts(request: Request, claim: Claim, world: World) -> str | None:
    """Why a person must look first: the facts cannot show what an unsettled call on the subject will do.

    No rule or grant goes past such a call. An approval does, unless the call has outlasted its time limit,
    and so may still be at work, and the approver was not told of it.
    """
    others = [rival.request for rival in _rivals(request, claim, world)]
    unsettled = [other for other in others if other.status == "unknown"]
    if _approved_by_a_person(request):
        told = reasons.find(request.review.held, Why.subject_unsettled)
        if all(told and other.id[:8] in told.params["id"] for other in unsettled if other.execution.overdue):
            return None
    elif not claim.can_wait and (blocking := rival_in_the_way(request, claim, world)):
        unsettled.append(blocking)
    ids = ", ".join(sorted({other.id[:8] for other in unsettled}))
    return Why.subject_unsettled(id=ids) if ids else None


def doubt_about_twin(request: Request, world: World) -> str | None:
    """While the same call may or may not have happened, no rule or grant repeats it."""
    twin = None if _approved_by_a_person(request) or request.is_question else world.unsettled_twin(request)
    return Why.twin_unsettled(id=twin[:8]) if twin else None


def _approved_by_a_person(request: Request) -> bool:
    return any(not vote.grant for vote in review.approving_votes(request))


def _ask_a_person(request: Request, verdict: Verdict, why: str, at: datetime) -> Request:
    if review.approvers(request):
        request = review.new_revision(request, request.call)
    held = reasons.join([reasons.find(request.review.held, Why.restored) or "", why])
    return review.count_votes(review.add_rule(request, verdict.but(effect="ask"), at).with_review(held=held))


# Budgets and freezes


def screen(request: Request, verdict: Verdict, world: World) -> tuple[str | None, str | None]:
    """Why the call is denied, and else why it cannot run unasked."""
    over = None if verdict.observed else world.past_budget(_charges(request, verdict))
    if over and over.over == "deny":
        return Why.over_cap(rule=verdict.explained, why=why_past(over)), None
    if _is_unasked(request, verdict) and (freeze := world.freeze_on(request)):
        return None, freeze
    return None, Why.held_by_budget(why=why_past(over)) if over else None


def _is_unasked(request: Request, verdict: Verdict) -> bool:
    return verdict.effect == "allow" and not review.approvers(request)


def _charges(request: Request, verdict: Verdict) -> tuple[Charge, ...]:
    """A budget that denies is a cap, and counts every call. One that asks counts those that run unasked."""
    charges = () if request.is_question else verdict.charges
    return tuple(charge for charge in charges if charge.over == "deny" or _is_unasked(request, verdict))


def why_past(charge: Charge) -> str:
    if charge.amount is None:
        return Why.no_amount(budget=charge.words)
    return Why.past_budget(budget=charge.words)


# After the start


def holds_claim(request: Request, token: str) -> bool:
    return request.execution.claim == token


def renew(request: Request, token: str, until: datetime, slow: bool) -> Request:
    """A `slow` call is listed in the inbox, even if nobody was asked about it."""
    if request.status != "running" or not holds_claim(request, token):
        return request
    return request.with_review(listed=slow or request.review.listed).with_execution(
        lease_until=until, slow=slow
    )


def finish(change: Change, token: str, outcome: Outcome, now: datetime) -> None:
    """A worker's word counts until the request is settled or claimed again, even if its lease has lapsed."""
    request = change.new
    if not holds_claim(request, token) or request.status not in TRANSITIONS[outcome.step][0]:
        if found := {"finish": "done", "fail": "failed"}.get(outcome.step):  # too late, but on the record
            change.step(request, Event("reported", "system", {"outcome": found, "result": outcome.result}))
    elif outcome.step == "release":
        attempts = request.execution.attempts - 1 if outcome.paused else request.execution.attempts
        change.step(_release(request.with_execution(attempts=attempts), now))
    else:
        ended = move(request, outcome.step, outcome.result)
        change.step(ended.with_execution(output=outcome.output, overdue=outcome.overdue))


def _release(request: Request, at: datetime) -> Request:
    """A call holds its subjects until it is retried. So it must not wait for that for ever."""
    deadline = at + _TO_CLAIM if request.execution.subjects and not request.is_paused else None
    return move(request, "release").with_execution(claim=None, lease_until=deadline)


def settle(request: Request, person: Person, happened: bool) -> Request:
    review.check_decider(request, person)
    if request.status != "unknown":
        raise Conflict(Why.not_unknown(status=request.status))
    found = (Why.settled_done if happened else Why.settled_not_done)(who=person.name)
    settled = move(request, "finish" if happened else "fail", found)
    return settled.with_execution(claim=None, settled_by=person.name)


def due_at(request: Request) -> datetime | None:
    """When time alone next changes the request."""
    if request.plan:
        return None
    if request.status == "running" or (request.status == "approved" and request.execution.lease_until):
        return request.execution.lease_until
    starts_at = review.starts_at(request)
    if waits := [at for at in (_delay_ends(request), _leaves_the_line(request)) if at]:
        return min(waits)
    if request.status == "approved" and request.origin.via == "http":  # its caller may never come back
        approved_at = max((vote.at for vote in request.review.votes), default=request.created_at)
        ready = (approved_at, starts_at, request.step and request.step.plan_expires_at)
        return max(review.expires_at(request), *(at + _TO_CLAIM for at in ready if at))
    return review.next_deadline(request) if request.status == "pending" else None


def _delay_ends(request: Request) -> datetime | None:
    return at if (at := review.starts_at(request)) != request.review.waited_until else None


def _leaves_the_line(request: Request) -> datetime | None:
    waits = request.status == "approved" and request.review.follows and not request.execution.started
    return (review.starts_at(request) or request.review.votes[-1].at) + _IN_LINE if waits else None


def advance(request: Request, at: datetime) -> Request:
    """Apply expiry, escalation, the end of a delay and a lapsed lease.

    Only an idempotent call ever gets a second attempt.
    """
    due = due_at(request)
    if due is None or at < due:
        return request
    if request.status == "pending":
        return review.pass_deadline(request, at)
    if due == _delay_ends(request):
        return advance(request.with_review(waited_until=due), at)
    if due == _leaves_the_line(request):
        return advance(request.with_review(follows=()), at)
    if request.status == "approved":
        return call_off(request, "cancel", Why.not_claimed())
    if request.call.idempotent and request.execution.attempts < MAX_ATTEMPTS:
        return _release(request, at)
    return move(request, "lose_track", Why.worker_died())
