"""Which decision takes a request where. Pure functions: no SQL, no clock."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from agent.approvals.request import DECISIONS, Call, Decision, DecisionType, Person, Request, Verdict, Vote
from agent.errors import Conflict, Forbidden, Invalid

LEASE = timedelta(seconds=12)
MAX_ATTEMPTS = 5  # an idempotent tool that kills its worker every time must stop somewhere


def expires_at(request: Request) -> datetime:
    return request.created_at + timedelta(seconds=min(v.expires_after for v in request.verdicts))


def due_at(request: Request) -> datetime | None:
    """When time alone next changes the request."""
    if request.status == "running":
        return request.lease_until
    if request.status != "pending":
        return None
    seen = request.escalated_at or request.created_at
    escalations = (_escalates_at(request, verdict) for verdict in request.verdicts)
    return min([expires_at(request), *(at for at in escalations if at and at > seen)])


def _escalates_at(request: Request, verdict: Verdict) -> datetime | None:
    if verdict.escalate_after is None or request.is_question:
        return None
    return request.created_at + timedelta(seconds=verdict.escalate_after)


def advance(request: Request, at: datetime) -> Request:
    """Apply expiry, escalation and lapsed leases."""
    due = due_at(request)
    if due is None or at < due:
        return request
    if request.status == "running":
        if request.idempotent and request.attempts < MAX_ATTEMPTS:
            return request.but(status="approved", claim=None, lease_until=None)
        return request.but(status="unknown", listed=True, result="Its worker died while it ran.")
    if at >= expires_at(request):
        return request.but(status="expired")
    return request.but(escalated_at=at)


def roles_for(request: Request, verdict: Verdict) -> tuple[str, ...]:
    at = _escalates_at(request, verdict)
    escalated = at and request.escalated_at and at <= request.escalated_at
    return verdict.roles + (verdict.escalate_to if escalated else ())


def audience(request: Request) -> list[str]:
    """The roles that may decide the request now."""
    if request.is_question:
        return []
    return sorted({role for verdict in request.verdicts for role in roles_for(request, verdict)})


def _qualifies(request: Request, verdict: Verdict, person: Person) -> bool:
    own = person.name == request.requester
    return person.holds(*roles_for(request, verdict)) and (verdict.self_approval or not own)


def may_decide(request: Request, person: Person) -> bool:
    if request.is_question:
        return person.name == request.requester
    return any(_qualifies(request, verdict, person) for verdict in request.verdicts)


def may_see(request: Request, person: Person) -> bool:
    return person.name == request.requester or person.holds("admin", *audience(request))


def allowed_decisions(request: Request) -> list[DecisionType]:
    if request.is_question:
        return ["respond", "reject"]
    return [kind for kind in DECISIONS if all(kind in verdict.decisions for verdict in request.verdicts)]


def approving_votes(request: Request) -> list[Vote]:
    return [v for v in request.decisions if v.revision == request.revision and v.type in ("approve", "edit")]


def approvals_missing(request: Request) -> int:
    """Each rule counts its own quorum, so approvers of a weaker rule do not fill a stronger one."""
    votes = approving_votes(request)
    return max(
        0,
        *(
            verdict.approvals - len({vote.by for vote in votes if position in vote.counts_for})
            for position, verdict in enumerate(request.verdicts)
        ),
    )


def shortfall(request: Request, people: Sequence[Person]) -> str | None:
    """Say so if these people, escalation included, can never approve the request."""
    if request.status != "pending" or request.is_question:
        return None
    at_the_end = request.but(escalated_at=expires_at(request))
    for verdict in request.verdicts:
        able = sum(_qualifies(at_the_end, verdict, person) for person in people)
        if able < verdict.approvals:
            return (
                f"This can never be approved with today's accounts: {verdict.rule} needs {verdict.approvals} "
                f"with the role {' or '.join(roles_for(at_the_end, verdict))}"
                f"{'' if verdict.self_approval else ', other than the requester'}, and {able} can."
            )
    return None


def check_decider(request: Request, person: Person) -> None:
    if may_decide(request, person):
        return
    if request.is_question:
        raise Forbidden(f"This question is for {request.requester}.")
    if person.name == request.requester and not any(verdict.self_approval for verdict in request.verdicts):
        raise Forbidden("You made this request, so someone else must decide it.")
    raise Forbidden(f"Deciding this request needs the role {' or '.join(audience(request))}.")


def check_answerable(request: Request, person: Person, revision: int | None) -> None:
    check_decider(request, person)
    if request.status != "pending":
        last = request.decisions[-1:] if request.status not in ("expired", "cancelled", "denied") else ()
        who = "".join(f" ({vote.by}: {vote.type})" for vote in last)
        raise Conflict(f"This request is no longer pending: it is {request.status}{who}.")
    if revision is not None and revision != request.revision:
        raise Conflict(
            f"You answered revision {revision}, but it is at revision {request.revision} now. Look again."
        )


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
        raise Invalid(f"This request does not take {decision.type}. It takes: {', '.join(allowed)}.")
    if edited:
        request = _revise(request, *edited)
    elif decision.type == "approve" and any(vote.by == person.name for vote in approving_votes(request)):
        raise Conflict("You have approved this revision already. It waits for someone else.")

    vote = Vote(
        by=person.name,
        type=decision.type,
        at=at,
        revision=request.revision,
        via=via,
        message=decision.message,
        counts_for=tuple(i for i, v in enumerate(request.verdicts) if _qualifies(request, v, person)),
    )
    request = request.but(decisions=(*request.decisions, vote))
    if decision.type == "reject":
        return request.but(status="rejected")
    if decision.type == "respond":
        return request.but(status="answered")
    if approvals_missing(request):
        return request
    if any(verdict.confirm for verdict in request.verdicts) and not request.confirming:
        return request.but(revision=request.revision + 1, confirming=True)
    return request.but(status="approved")


def _revise(request: Request, call: Call, verdict: Verdict) -> Request:
    if verdict.effect == "deny":
        raise Invalid(f"The policy denies the edited call: {verdict.rule}.")
    if verdict.effect == "ask" and "edit" not in verdict.decisions:
        raise Invalid(f"The edited call falls under {verdict.rule}, which takes no edits.")
    stored = request.verdicts[0]
    verdicts = (stored,) if verdict.effect == "allow" or verdict == stored else (stored, verdict)
    return request.but(**dict(call), verdicts=verdicts, revision=request.revision + 1, confirming=False)


def claim(request: Request, token: str, at: datetime) -> Request:
    if request.status != "approved":
        return request
    return request.but(status="running", claim=token, lease_until=at + LEASE, attempts=request.attempts + 1)


def settle(request: Request, person: Person, happened: bool) -> Request:
    check_decider(request, person)
    if request.status != "unknown":
        raise Conflict(f"Only an unknown request can be settled; this one is {request.status}.")
    return request.but(
        status="done" if happened else "failed",
        claim=None,
        settled_by=person.name,
        result=f"{person.name} checked: it {'did' if happened else 'did not'} happen.",
    )
