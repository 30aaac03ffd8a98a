"""Loads and saves requests. A save also writes the change's audit events and wake-up: all, or nothing."""

import json
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection, bindparam, insert, select, text, update

from signoff.core import execution, review, secrets, transitions
from signoff.core.request import OPEN, Args, Request
from signoff.ledger import audit, run_settings, search, summaries, wakeups
from signoff.ledger.audit import Event
from signoff.ledger.listing import Awaits, partition_of
from signoff.ledger.tables import requests

_LOAD = select(requests.c.body).where(requests.c.id == bindparam("id"))
_INSERT = insert(requests)
_UPDATE = update(requests).where(requests.c.id == bindparam("key"))
_NAMES = {"type", "via", "outcome", "approvers", "dropped", "roles", "rules", "grant"}  # in an event
_LANE = text("INSERT INTO signoff_lanes (lane) VALUES (:lane) ON CONFLICT DO NOTHING")
_TALLY = text(  # by the stored row, so that a request leaves the very group that it joined
    "INSERT INTO signoff_tallies SELECT lane, awaits, requester, :step FROM signoff_requests"
    " WHERE id = :id AND lane IS NOT NULL AND awaits IS NOT NULL"
    " ON CONFLICT (lane, awaits, requester)"
    " DO UPDATE SET waiting = signoff_tallies.waiting + excluded.waiting"
)


@dataclass
class Change:
    """A request on its way through one transaction. Each step is checked, and leaves its events."""

    old: Request | None
    new: Request
    events: list[Event] = field(default_factory=list)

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
            data |= {"via": origin.via, "caller_says": origin.words}
        if request.review.held:
            data["held"] = request.review.held
        return cls(None, request.but(status="pending"), [Event("opened", request.requester, data)])

    def step(self, request: Request, *causes: Event) -> Request:
        if request is not self.new:
            transitions.check(self.new, request, review.approvals_missing)
            request = secrets.conceal(request)
        self.events += [concealed(request, event) for event in (*causes, *_consequences(self.new, request))]
        self.new = request
        return request


def concealed(request: Request, event: Event) -> Event:
    """Names are left alone, or a caller could take one off the trail by making it a secret."""
    if request.call.sealed is None:
        return event
    free = {key: secrets.hide(request.call, value) for key, value in event.data.items() if key not in _NAMES}
    return event._replace(data=event.data | free)


def load(connection: Connection, request_id: str) -> Request | None:
    body = connection.scalar(_LOAD, {"id": request_id})
    return None if body is None else Request.model_validate_json(body)


def save(connection: Connection, change: Change, at: datetime, wake_in: float = 0) -> None:
    old, new = change.old, change.new
    due, lane = execution.due_at(new), partition_of(new)
    row: Args = {"status": new.status, "lane": lane, "due_at": due and due.timestamp()}
    row["body"] = new.model_dump_json()
    row["awaits"] = json.dumps(awaits) if (awaits := Awaits.of(new)) else None
    if change.events:
        last = record(connection, new, *change.events, at=at)
        if old is None or _standing(old) != _standing(new):
            row["moved"] = last
    if old and old.status == "pending" != new.status and len(new.review.votes) > len(old.review.votes):
        row["waited"] = (new.review.votes[-1].at - new.created_at).total_seconds()
    if old is None:
        origin = {"thread_id": new.origin.conversation, "turn": new.origin.turn, "task": new.origin.place}
        keys = {"id": new.id, "fingerprint": new.fingerprint, "requester": new.requester}
        connection.execute(_INSERT, {**row, **origin, **keys})
    else:
        if Awaits.of(old):
            connection.execute(_TALLY, {"id": new.id, "step": -1})
        connection.execute(_UPDATE, {**row, "key": new.id})
    if awaits:
        connection.execute(_TALLY, {"id": new.id, "step": 1})
    search.keep(connection, old, new)
    summaries.keep(connection, old, new)
    if lane and (old is None or lane != partition_of(old)):
        connection.execute(_LANE, {"lane": lane})
    if new.origin.wake:
        if change.events:
            wakeups.schedule(connection, new, at, wake_in)
    elif old and lane and new.status not in OPEN:
        run_settings.drop(connection, new.id)  # those of a served request go when its thread has been woken


def record(connection: Connection, request: Request, *events: Event, at: datetime) -> int:
    """What comes late, such as a worker's result, brings no contents back to an erased request."""
    told = (event.without_contents() if request.erased else event for event in events)
    return audit.append(connection, request.id, *told, at=at)


def _standing(request: Request) -> tuple[object, ...]:
    return request.status, request.review.revision, request.review.escalated_at, partition_of(request)


def _consequences(old: Request, new: Request) -> list[Event]:
    """Derived from the step itself, so that no status can be reached off the record."""
    events = []
    if new.review.escalated_at != old.review.escalated_at:
        events.append(Event("escalated", "system", {"roles": review.audience(new)}))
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
    if (old.status, new.status) == ("pending", "approved") and not new.review.votes:
        return events  # the policy allows it, and nobody approved
    name = "released" if (old.status, new.status) == ("running", "approved") else new.status
    return [*events, Event(name, "system", {"result": new.result} if new.result else {})]
