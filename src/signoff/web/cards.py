"""A request as the pages draw it: a row in the queue, or a card in the inbox and the chat."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from fastapi import Query

from signoff.core import presence, reasons, recheck, review, seats, undo, units, views
from signoff.core.grants import Grant
from signoff.core.reasons import Why
from signoff.core.request import Args, Person, Request, Verdict, digest
from signoff.core.review import may_withdraw
from signoff.core.views import People
from signoff.deployment import Signoff
from signoff.errors import Forbidden, NotFound
from signoff.ledger import delays, listing
from signoff.ledger import plans as stored_plans
from signoff.ledger.audit import AuditEvent
from signoff.ledger.budgets import Balances
from signoff.web import forms, granting
from signoff.web.plan_cards import Overview
from signoff.web.text import Difference, differences

MAX_SHOWN = 100
# A page redraws a request when one of these changes.
_REDRAWN_ON = (
    "status",
    "revision",
    "decisions",
    "changes",
    "warning",
    "escalated",
    "rules",
    "facts",
    "erased_at",
    "undone_by",
)
# The ids of the requests on screen. A page keeps showing them when they leave its view, so it asks for them.
Ids = Annotated[str, Query(pattern=r"^[0-9a-f,]*$", max_length=33 * MAX_SHOWN)]


def visible(signoff: Signoff, ids: Iterable[str], me: Person) -> list[Request]:
    found = []
    for request_id in filter(None, dict.fromkeys(ids)):
        with suppress(NotFound, Forbidden):
            found.append(signoff.ledger.get(request_id, me))
    return found


def must_be_decided_alone(request: Request) -> bool:
    """Whether a request is too serious or too unusual for a bulk decision."""
    grave = request.is_grave or any(verdict.confirm for verdict in request.review.verdicts)
    return grave or request.is_question or request.execution.in_doubt or bool(request.plan or request.step)


def row(request: Request, me: Person, people: People) -> Args:
    view, awaits = views.view(request, me, people), listing.Awaits.of(request)
    is_awaited = view["may_decide"] and bool(awaits and awaits.includes(me, request.requester))
    for_me = is_awaited and not review.tied_approver(request, me)
    my_turn = for_me and request.status == "pending"
    return {
        **view,
        "request": request,
        "version": digest(*map(view.get, _REDRAWN_ON), for_me)[:12],
        "voted": me.name in view["approvers"],
        "for_me": for_me,
        "my_turn": my_turn,
        "in_bulk": my_turn and not must_be_decided_alone(request),
        "roles_missing": review.roles_missing(request),
        "own": me.name == request.requester,
    }


def live_row(signoff: Signoff, request: Request, me: Person, people: People) -> Args:
    """With what can keep an approved call from starting: a freeze, or a caller that has gone."""
    shown, now = row(request, me, people), signoff.clock()
    call = signoff.ledger.next_step(request.id) if request.plan and request.status == "approved" else request
    freeze = signoff.ledger.freeze_on(call) if call and call.status == "approved" else None
    shown |= {"frozen": freeze and freeze.sentence, "caller_gone": bool(presence.silent_since(request, now))}
    shown["delayed"] = review.is_delayed(request)
    shown["delayed_until"] = views.starts_at(call) if call and review.is_delayed(call) else None
    if shown["caller_gone"]:
        shown["warning"] = views.warning(request, people, now)
    return shown | {
        "version": digest(shown["version"], shown["frozen"], shown["warning"], shown["delayed_until"])[:12]
    }


def quorums(request: Request) -> list[Args]:
    """Each rule that holds the request counts its own approvals."""

    def quorum(verdict: Verdict) -> Args:
        votes = review.approving_votes(request)
        return {
            "rule": verdict.rule,
            "roles": review.roles_for(request, verdict),
            "reason": verdict.reason,
            "seats": verdict.seats and seats.in_words(verdict.seats),
            "needed": verdict.approvals,
            "given": verdict.approvals - review.missing_for(request, verdict),
            "names": [vote.by for vote in votes if review.qualifies(request, verdict, vote.voter)],
        }

    asking = [verdict for verdict in request.review.verdicts if verdict.effect == "ask"]
    return [
        quorum(one) for n, one in enumerate(asking) if not any(_restates(v, one) for v in asking[n + 1 :])
    ]


def _restates(later: Verdict, earlier: Verdict) -> bool:
    """Whether a new version of a rule asks for all the approvals that the old one did, so one line tells."""
    return (
        recheck.rule_words(later.rule) == recheck.rule_words(earlier.rule)
        and later.approvals >= earlier.approvals
        and earlier.seats in ({}, later.seats)
        and later.self_approval <= earlier.self_approval
        and {*later.roles, *later.escalate_to} <= {*earlier.roles}
    )


def _room_at(signoff: Signoff, request: Request) -> datetime | None:
    """When a call that a budget has held or denied would fit."""
    held = request.status == "pending" and reasons.find(request.review.held, Why.held_by_budget)
    if request.erased or not (held or reasons.find(request.result, Why.over_cap)):
        return None
    charges = signoff.judge(request).charges
    with signoff.db.read() as connection:
        return Balances(connection, signoff.clock()).room_for(charges)


def _grant(signoff: Signoff, events: Iterable[AuditEvent], me: Person) -> Grant | None:
    """The grant that was given with the request's approval, or that approved it."""
    if not (ids := [event["data"]["grant"] for event in events if "grant" in event["data"]]):
        return None
    with signoff.db.read() as connection:
        grant = signoff.grants.find(connection, ids[-1])
    return grant if grant and grant.concerns(me) else None


def _acts(events: Iterable[AuditEvent], me: Person) -> list[str]:
    """What this person has done to the request. By it, a page learns the fate of a reply that it lost."""
    routes = {"settled": "settle", "withdrawn": "cancel", "retracted": "retract", "undo_asked": "undo"}
    own = (e for e in events if e["actor"] == me.name and e["event"] in ("decided", *routes))
    return [routes.get(event["event"]) or event["data"]["type"] for event in own]


def _linked(signoff: Signoff, request_id: str | None, me: Person) -> Args | None:
    """An undo, or what it reverses. Its rule may be for other roles, and then only its status shows."""
    if not (other := signoff.ledger.find(request_id) if request_id else None):
        return None
    return {"id": other.id, "status": other.status, "request": other if review.may_see(other, me) else None}


def _taking_back(signoff: Signoff, request: Request, me: Person, steps: Sequence[Request]) -> Args:
    def can_be_undone(one: Request) -> bool:
        return not undo.obstacle(one, signoff.ledger.find(one.undone_by) if one.undone_by else None)

    calls = steps or [request]
    delay = max(verdict.delay or 0 for verdict in request.review.verdicts)
    return {
        "starts_after": delay and units.span(delay),
        "reverses": _linked(signoff, request.origin.undoes, me),
        "last_undo": _linked(signoff, request.undone_by, me),
        "may_retract": not me.audits and any(review.has_approved(one, me) for one in calls),
        "may_undo": undo.may_ask(request, me)
        and can_be_undone(request)
        and any(one.call.undoable and can_be_undone(one) for one in calls),
    }


def card(
    signoff: Signoff, request: Request, me: Person, people: People, steps: Sequence[Request] = ()
) -> Args:
    events, more_events = listing.trail(signoff.db, request.id)
    shown, delay = live_row(signoff, request, me, people), delays.cause(signoff.ledger, request)
    reports = sum(event["event"] == "reported" for event in events)  # a late report changes only the trail
    back = _taking_back(signoff, request, me, steps)
    news = (delay, back["last_undo"] and back["last_undo"]["status"])
    return {
        **shown,
        **back,
        "version": f"{shown['version']}.{reports}{digest(news)[:6] if any(news) else ''}",
        "delay": delay,
        "fields": forms.fields_of(request),
        "grant_offer": granting.offer(signoff, request, me),
        "grant": _grant(signoff, events, me),
        "may_withdraw": may_withdraw(request, me),
        "quorums": quorums(request),
        "room_at": _room_at(signoff, request),
        "revisions": [] if request.erased else revisions(events),
        "events": events,
        "set_aside": me.audits and not set(me.roles).isdisjoint(review.audience(request)),
        "tied_to": review.tied_approver(request, me),
        "acts_for": () if set(me.lent).isdisjoint(review.audience(request)) else me.acts_for,
        "acts": _acts(events, me),
        "more_events": more_events,
        "has_conversation": shown["own"] and request.origin.wake is not None,
        "part_of": request.step and signoff.ledger.find(request.step.plan),
    }


def plan_progress(signoff: Signoff, plan: Request, me: Person) -> Args:
    """What a poll gets of a plan, without reading its steps. A new `stamp` means that its card is old."""
    with signoff.db.read() as connection:
        tally = stored_plans.tally(connection, plan.id)
    waits = signoff.ledger.obstacle(plan) if plan.status == "approved" else None
    standing = plan.review.model_dump(mode="json", include={"revision", "votes", "verdicts", "held"})
    standing["undo"] = (last := _linked(signoff, plan.undone_by, me)) and (last["id"], last["status"])
    stamp = digest(plan.status, standing, tally, waits, bool(plan.erased), review.may_decide(plan, me))[:12]
    return {
        "id": plan.id,
        "status": plan.status,
        "request": plan,
        "tally": tally,
        "waits": waits,
        "stamp": stamp,
    }


def plan_card(signoff: Signoff, plan: Request, me: Person, people: People) -> Args:
    # The stamp is read first, so that the next poll notices whatever changes meanwhile.
    progress = plan_progress(signoff, plan, me)
    latest, steps = signoff.ledger.with_steps(plan.id)
    latest = latest.with_review(facts_late=plan.review.facts_late)
    shown, statuses = card(signoff, latest, me, people, steps), [step.status for step in steps]
    return {
        **progress,
        **shown,
        "tally": {status: statuses.count(status) for status in progress["tally"]},
        "version": digest(shown["version"], progress["stamp"], statuses)[:12],
        "overview": Overview(latest, steps, me),
    }


def of(signoff: Signoff, ids: Iterable[str], me: Person, polled: Collection[str] = ()) -> list[Args]:
    """The cards of those requests that the person may see. Of a `polled` plan, only its progress."""
    people, found = signoff.people.everyone(), visible(signoff, ids, me)
    drawn = {one.id: plan_progress(signoff, one, me) for one in found if one.plan and one.id in polled}
    for request in signoff.ledger.refresh_all([one for one in found if one.id not in drawn]):
        drawn[request.id] = (plan_card if request.plan else card)(signoff, request, me, people)
    return [drawn[request.id] for request in found]


@dataclass(frozen=True)
class Revision:
    editor: str | None  # None if it changed by itself
    at: str
    args: list[Difference]
    facts: list[Difference]
    dropped: list[str]  # whose approvals stopped counting


def revisions(events: Sequence[AuditEvent]) -> list[Revision]:
    """How the call and its facts changed. Each is compared with the last, so an undone edit shows too."""
    found = []
    args: Args = {}
    facts: Args = {}
    for event in events:
        data, edited = event["data"], event["event"] == "decided" and event["data"]["type"] == "edit"
        if not (edited or event["event"] in ("opened", "changed")):
            continue
        said = data.get("caller_says", {}).get("facts", {})
        now: tuple[Args, Args] = (data.get("args", args), said | data["facts"] if "facts" in data else facts)
        if event["event"] != "opened":
            moved = [list(differences(*pair)) for pair in zip((args, facts), now, strict=True)]
            editor = event["actor"] if edited else None
            found.append(Revision(editor, event["at"], moved[0], moved[1], data.get("dropped", [])))
        args, facts = now
    return found
