"""Who may decide a request, and what their decisions and the passing of time do to it."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import Protocol

from signoff.core import seats
from signoff.core.reasons import Why
from signoff.core.request import DECISIONS, Call, Decision, DecisionType, Person, Request, Verdict, Vote
from signoff.core.transitions import call_off, move
from signoff.errors import (
    AlreadyApproved,
    Conflict,
    Forbidden,
    Invalid,
    NeedsRole,
    NotPending,
    OwnRequest,
    StaleRevision,
)


class Directory(Protocol):
    """Everyone who can sign in. There may be thousands, so they are looked up and never listed."""

    def holding(self, roles: Sequence[str]) -> Iterable[Person]:
        """With their last known roles. They are read as they are needed, so stop at enough."""

    def has(self, name: str) -> bool: ...


def _after(request: Request, verdict: Verdict, seconds: float) -> datetime:
    return (verdict.since or request.created_at) + timedelta(seconds=seconds)


def expires_at(request: Request) -> datetime:
    return min(_after(request, verdict, verdict.expires_after) for verdict in request.review.verdicts)


def _escalates_at(request: Request, verdict: Verdict) -> datetime | None:
    if verdict.escalate_after is None or request.is_question:
        return None
    return _after(request, verdict, verdict.escalate_after)


def next_deadline(request: Request) -> datetime:
    """When a pending request next escalates or expires."""
    seen = request.review.escalated_at or request.created_at
    escalations = (_escalates_at(request, verdict) for verdict in request.review.verdicts)
    return min([expires_at(request), *(at for at in escalations if at and at > seen)])


def pass_deadline(request: Request, at: datetime) -> Request:
    if at >= expires_at(request):
        return call_off(request, "expire", None)
    return request.with_review(escalated_at=at)


def starts_at(request: Request) -> datetime | None:
    """When the delay of an approved call ends, or has ended. It runs from the last approval."""
    if request.status != "approved" or request.execution.started or request.plan:
        return None
    approved_at = max((vote.at for vote in approving_votes(request)), default=request.created_at)
    ends = (
        max(approved_at, verdict.since or approved_at) + timedelta(seconds=verdict.delay)
        for verdict in request.review.verdicts
        if verdict.delay
    )
    return max(ends, default=None)


def is_delayed(request: Request) -> bool:
    """Whether people still have the time to stop it that a rule gives them. For a plan, until it ends."""
    if request.plan:
        return request.status == "approved" and any(verdict.delay for verdict in request.review.verdicts)
    return starts_at(request) not in (None, request.review.waited_until)


def roles_for(request: Request, verdict: Verdict) -> tuple[str, ...]:
    at, escalated_at = _escalates_at(request, verdict), request.review.escalated_at
    return verdict.roles + (verdict.escalate_to if at and escalated_at and at <= escalated_at else ())


def audience(request: Request) -> list[str]:
    """The roles that may decide the request now."""
    if request.is_question:
        return []
    return sorted({role for verdict in request.review.verdicts for role in roles_for(request, verdict)})


def qualifies(request: Request, verdict: Verdict, person: Person) -> bool:
    return _may_approve(request, verdict, person, roles_for(request, verdict))


def _may_approve(request: Request, verdict: Verdict, person: Person, roles: Sequence[str]) -> bool:
    """The person whom a call is for has no more say in it than a requester."""
    barred = request.is_for(person) and not verdict.self_approval
    return not barred and person.may_approve(roles, request.requester, verdict.self_approval)


def counts_for(request: Request, person: Person) -> set[int]:
    """The places of the request's rules towards which this person's approval counts."""
    return {n for n, verdict in enumerate(request.review.verdicts) if qualifies(request, verdict, person)}


def may_decide(request: Request, person: Person) -> bool:
    if request.is_question:
        return person.name == request.requester and not (person.audits or person.lapsed)
    return bool(counts_for(request, person))


def may_see(request: Request, person: Person) -> bool:
    # An edit can hand a request to other roles. Those who decided it keep sight of it while they keep theirs.
    voters = (vote.voter for vote in request.review.votes if vote.by == person.name)
    took_part = any(voter.roles and set(voter.roles) <= set(person.roles) for voter in voters)
    involved = took_part or person.name == request.requester
    return involved or person.sees_all or person.holds(*audience(request))


def allowed_decisions(request: Request) -> list[DecisionType]:
    if request.is_question:
        return ["respond", "reject"]
    if request.plan:
        return ["approve", "reject"]
    return [kind for kind in DECISIONS if all(kind in v.decisions for v in request.review.verdicts)]


def approving_votes(request: Request) -> list[Vote]:
    return [
        vote
        for vote in request.review.votes
        if vote.revision == request.review.revision and vote.type in ("approve", "edit") and not vote.dropped
    ]


def approvers(request: Request) -> list[str]:
    if request.plan:
        return list(request.plan.approvers)
    return list(dict.fromkeys(vote.by for vote in approving_votes(request)))


def missing_for(request: Request, verdict: Verdict) -> int:
    if request.plan:
        return request.plan.missing[request.review.verdicts.index(verdict)] if request.plan.missing else 0
    if verdict.effect == "allow" and not request.is_question:
        return 0
    if verdict.seats and not request.is_question:
        return seats.empty(verdict.seats, _seated(request, verdict))
    voters = {vote.by for vote in approving_votes(request) if qualifies(request, verdict, vote.voter)}
    return max(0, verdict.approvals - len(voters))


def _seated(request: Request, verdict: Verdict) -> list[list[str]]:
    voters = {vote.by: vote.voter for vote in approving_votes(request)}
    return [_sits_for(request, verdict, person) for person in voters.values()]


def _sits_for(request: Request, verdict: Verdict, person: Person) -> list[str]:
    """Once the request has escalated, a role that it went to may fill any one seat."""
    standing_in = roles_for(request, verdict)[len(verdict.roles) :]
    return [role for role in verdict.seats if _may_approve(request, verdict, person, (role, *standing_in))]


def roles_wanted(request: Request, verdict: Verdict) -> tuple[str, ...]:
    """Those whose approval would bring the request closer to meeting this rule."""
    if not missing_for(request, verdict):
        return ()
    if request.plan and request.plan.wanted:
        return request.plan.wanted[request.review.verdicts.index(verdict)]
    roles = roles_for(request, verdict)
    if not verdict.seats or request.plan:
        return roles
    return (*seats.wanted(verdict.seats, _seated(request, verdict)), *roles[len(verdict.roles) :])


def approvals_missing(request: Request) -> int:
    """Each rule counts its own quorum, so approvers of a weaker rule do not fill a stronger one."""
    return max(missing_for(request, verdict) for verdict in request.review.verdicts)


def roles_missing(request: Request) -> list[str]:
    """The roles whose approval would bring the request closer to running."""
    verdicts = () if request.is_question else request.review.verdicts
    return sorted({role for verdict in verdicts for role in roles_wanted(request, verdict)})


def shortfall(request: Request, people: Directory) -> str | None:
    """Say so if these people, escalation included, can never approve the request."""
    if request.status != "pending" or request.is_question:
        return None
    at_the_end = request.with_review(escalated_at=expires_at(request))
    for verdict in request.review.verdicts:
        if verdict.effect != "ask":
            continue
        if verdict.seats:
            # More holders of one role than there are seats could change nothing.
            some = (
                islice(people.holding([role]), 2 * verdict.approvals + 1)
                for role in roles_for(at_the_end, verdict)
            )
            found = {
                person.name: _sits_for(at_the_end, verdict, person) for person in chain.from_iterable(some)
            }
            if seats.empty(verdict.seats, [*found.values()]):
                return Why.seats_unfilled(rule=verdict.rule, seats=seats.in_words(verdict.seats))
        holders = people.holding(roles_for(at_the_end, verdict))
        able = _apart((p for p in holders if qualifies(at_the_end, verdict, p)), verdict.approvals)
        if able < verdict.approvals:
            code = Why.too_few_approvers if verdict.self_approval else Why.too_few_others
            roles = " or ".join(roles_for(at_the_end, verdict))
            return code(rule=verdict.rule, needed=verdict.approvals, roles=roles, able=able)
    return None


def _apart(people: Iterable[Person], enough: int) -> int:
    """How many approvers these people make, or at least `enough` if they make more."""
    alone, tied, counted = 0, list[Person](), list[Person]()
    for person in people:
        if person.ties:
            tied.append(person)
        elif (alone := alone + 1) == enough:
            return alone
    for person in sorted(tied, key=lambda p: len(p.ties)):
        if not any(map(person.tied_to, counted)):
            counted.append(person)
    return len(counted) + alone


def check_may_act(person: Person) -> None:
    if person.audits:
        raise Forbidden(Why.auditor())
    if person.lapsed:
        raise Forbidden("Your single sign-on has run out. Sign in again in a browser.")


def check_decider(request: Request, person: Person) -> None:
    if may_decide(request, person):
        return
    check_may_act(person)
    if request.is_question:
        raise Forbidden(Why.not_your_question(who=request.requester))
    alone = any(verdict.self_approval for verdict in request.review.verdicts)
    if person.name == request.requester and (not alone or set(person.lent) & set(audience(request))):
        raise OwnRequest(Why.own_request())
    if request.requester in person.acts_for and not alone:
        raise OwnRequest(Why.acts_for_requester(who=request.requester))
    if request.is_for(person) and not alone:
        raise OwnRequest(Why.made_for(who=request.origin.user))
    raise NeedsRole(Why.needs_role(roles=" or ".join(audience(request))))


def check_answerable(request: Request, person: Person, revision: int | None) -> None:
    check_decider(request, person)
    review = request.review
    if request.status != "pending":
        if review.votes and request.status not in ("expired", "cancelled", "denied"):
            last = review.votes[-1]
            raise NotPending(Why.already_decided(status=request.status, who=last.by, decision=last.type))
        raise NotPending(Why.not_pending(status=request.status))
    if revision is not None and revision != review.revision:
        raise StaleRevision(Why.stale_revision(old=revision, new=review.revision))


def decide(
    request: Request,
    person: Person,
    decision: Decision,
    at: datetime,
    via: str,
    edited: tuple[Call, Verdict] | None = None,
) -> Request:
    """Record one decision. An edit comes with its validated call and the verdict on that call."""
    check_answerable(request, person, decision.revision)
    if decision.type not in (allowed := allowed_decisions(request)):
        raise Invalid(Why.decision_not_allowed(decision=decision.type, others=", ".join(allowed)))
    if edited:
        request = _revise(request, *edited, at)
    elif decision.type == "approve" and _adds_nothing(request, person):
        raise AlreadyApproved(Why.already_approved())
    elif decision.type == "approve" and (other := tied_approver(request, person)):
        raise AlreadyApproved(Why.tied_approver(who=other))

    review = request.review
    # The edit of a step approves nothing: the changed plan is approved as a whole.
    revision = review.revision - bool(edited and request.step)
    vote = Vote(voter=person, type=decision.type, at=at, revision=revision, via=via, message=decision.message)
    request = request.with_review(votes=(*review.votes, vote))
    if decision.type == "reject" or decision.type == "respond":
        return move(request, decision.type)
    return count_votes(request)


def tied_approver(request: Request, person: Person) -> str | None:
    return next((vote.by for vote in approving_votes(request) if vote.voter.tied_to(person)), None)


def would_count(request: Request, person: Person) -> bool:
    """Whether an approval of this person's would be recorded."""
    return may_decide(request, person) and not (
        _adds_nothing(request, person) or tied_approver(request, person)
    )


def _adds_nothing(request: Request, person: Person) -> bool:
    """They have approved this revision, and have gained no role since that one of its rules asks for."""
    counted = (counts_for(request, vote.voter) for vote in approving_votes(request) if vote.by == person.name)
    return any(counts_for(request, person) <= rules for rules in counted)


def count_votes(request: Request) -> Request:
    """Bring a request that has not started in line with its approvals."""
    review, waits = request.review, approvals_missing(request) > 0
    if not waits and not review.confirming and any(verdict.confirm for verdict in review.verdicts):
        request, waits = request.with_review(revision=review.revision + 1, confirming=True), True
    if request.status == "pending":
        return request if waits else move(request, "approve")
    if waits and _moved_without_a_revision(request):
        request = request.with_review(revision=request.review.revision + 1)
    return move(request, "ask_again") if waits else request


def _moved_without_a_revision(request: Request) -> bool:
    """Whether an answer from an old card could otherwise approve what that card never asked about.

    It showed a step as needing nobody, or a call with the facts from before its batch moved them.
    """
    review = request.review
    if request.step or not review.votes:
        return bool(request.step) and not review.votes
    same_revision = review.votes[-1].revision == review.revision
    return bool(review.batch) and same_revision and request.call.facts_shown != review.facts_first_shown


def _revise(request: Request, call: Call, verdict: Verdict, at: datetime) -> Request:
    if verdict.effect == "deny":
        raise Invalid(Why.edit_denied(rule=verdict.explained))
    if verdict.effect == "ask" and "edit" not in verdict.decisions:
        raise Invalid(Why.edit_not_allowed(rule=verdict.rule))
    if request.step and not verdict.plan:
        raise Invalid(Why.edit_denied(rule=Why.not_in_a_plan(rule=verdict.rule)))
    first, *later = request.review.verdicts
    verdicts = (first, *(held for held in later if held.terms == verdict.terms))
    return new_revision(add_rule(request.with_review(verdicts=verdicts), verdict, at), call)


def add_rule(request: Request, verdict: Verdict, at: datetime) -> Request:
    """Make the request meet this rule as well. Its time runs from now, within the earlier deadlines."""
    verdicts = request.review.verdicts
    if not verdict.involves_people or any(held.terms == verdict.terms for held in verdicts):
        return request
    if verdict.effect == "allow" and any((held.delay or 0) >= (verdict.delay or 0) for held in verdicts):
        return request
    listed = request.review.listed or not request.step
    return request.with_review(verdicts=(*verdicts, verdict.but(since=at)), listed=listed)


def new_revision(request: Request, call: Call) -> Request:
    """Show people another call. No earlier approval counts for it."""
    revision = request.review.revision + 1
    return request.but(call=call).with_review(
        revision=revision, confirming=False, objection=None, facts_as_of=None
    )


def has_approved(request: Request, person: Person) -> bool:
    """Whether the person has an approval to retract. That of a `confirm` rule's first round is one too."""
    if not request.is_yet_to_start:
        return False
    first_round = request.with_review(revision=request.review.revision - request.review.confirming)
    return person.name in (*approvers(request), *approvers(first_round))


def retract(request: Request, person: Person) -> Request:
    check_may_act(person)
    if not request.is_yet_to_start:
        raise NotPending(Why.retracted_too_late(status=request.status))
    if not has_approved(request, person):
        raise Conflict(Why.nothing_to_retract())
    review = request.review
    since = review.revision - review.confirming
    votes = (
        vote.but(dropped=True) if vote.by == person.name and vote.revision >= since else vote
        for vote in review.votes
    )
    request = request.with_review(
        votes=tuple(votes), changes=(*review.changes, Why.retracted(who=person.name))
    )
    # A second round confirms the first, so without that both begin again.
    return count_votes(new_revision(request, request.call) if review.confirming else request)


def may_withdraw(request: Request, person: Person) -> bool:
    try:
        check_may_stop(request, person) if request.plan else withdraw(request, person)
    except (Forbidden, NotPending):
        return False
    return True


def check_may_stop(plan: Request, person: Person) -> None:
    check_may_act(person)
    if not (person.name == plan.requester or person.holds("admin") or may_decide(plan, person)):
        raise Forbidden(Why.not_yours_to_withdraw(who=plan.requester))
    if plan.status not in ("pending", "approved"):
        raise NotPending(Why.nothing_to_stop())


def withdraw(request: Request, person: Person) -> Request:
    """Whoever asked for a call may take the request back, and so may an admin, until the call starts.

    Under a rule with a delay, so may anyone with the rule's roles.
    """
    check_may_act(person)
    watchers = (roles_for(request, verdict) for verdict in request.review.verdicts if verdict.delay)
    if person.name != request.requester and not person.holds("admin", *chain.from_iterable(watchers)):
        raise Forbidden(Why.not_yours_to_withdraw(who=request.requester))
    if request.status not in ("pending", "approved"):
        raise NotPending(Why.withdrawn_too_late(status=request.status))
    if request.execution.started:
        raise NotPending(Why.already_started())
    return call_off(request, "cancel", Why.withdrawn(who=person.name))
