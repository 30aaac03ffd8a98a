"""Loads and saves requests. A save also writes the change's audit events and wake-up: all, or nothing."""

import json
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, bindparam, insert, select, text, update

from signoff.core import execution
from signoff.core.change import Change, Event
from signoff.core.request import Args, Request, Status
from signoff.ledger import audit, plans, search, summaries, wakeups
from signoff.ledger.listing import Awaits, partition_of
from signoff.ledger.tables import requests

_LOAD = select(requests.c.body).where(requests.c.id == bindparam("id"))
_OF_CONVERSATION = (
    select(requests.c.body)
    .where(
        requests.c.thread_id == bindparam("conversation"),
        requests.c.status.in_(bindparam("statuses", expanding=True)),
        requests.c.step_group.is_(None),  # a plan stands for its steps
    )
    .order_by(requests.c.seq)
)
_INSERT = insert(requests)
_UPDATE = update(requests).where(requests.c.id == bindparam("key"))


def load(connection: Connection, request_id: str) -> Request | None:
    body = connection.scalar(_LOAD, {"id": request_id})
    return None if body is None else Request.model_validate_json(body)


def of_conversation(connection: Connection, conversation: str, statuses: Sequence[Status]) -> list[Request]:
    bodies = connection.scalars(_OF_CONVERSATION, {"conversation": conversation, "statuses": [*statuses]})
    return list(map(Request.model_validate_json, bodies))


def waiting(connection: Connection) -> Sequence[str]:
    """The ids of the requests that a person has yet to decide, or that have yet to start."""
    # Each pending one has a deadline and the approved ones have an index, so ended requests are not read.
    pending = "SELECT id FROM signoff_requests WHERE due_at > 0 AND status || '' = 'pending'"
    approved = "SELECT id FROM signoff_requests WHERE status = 'approved'"
    return connection.scalars(text(f"{approved} UNION ALL {pending}")).all()


def in_slot(connection: Connection, conversation: str, slot: str) -> Request | None:
    """The newest request for one call of a model's reply."""
    query = select(requests.c.body).where(
        requests.c.thread_id == conversation, requests.c.body.like(f'%"slot":"{slot}"%')
    )
    found = map(Request.model_validate_json, connection.scalars(query.order_by(requests.c.seq.desc())).all())
    return next((request for request in found if request.origin.slot == slot), None)


def behind(connection: Connection, request: Request) -> list[Request]:
    """The requests that wait for this one: later in its reply, or in its batch."""
    near = requests.c.thread_id == request.origin.conversation
    if request.review.batch:
        near |= requests.c.batch == request.review.batch
    waits = requests.c.status.in_(("pending", "approved")), requests.c.body.like(f"%{request.id}%")
    query = (
        select(requests.c.body).where(near, *waits, requests.c.step_group.is_(None)).order_by(requests.c.seq)
    )
    found = map(Request.model_validate_json, connection.scalars(query))
    return [other for other in found if request.id in (other.origin.after, *other.review.follows)]


def due(connection: Connection, at: datetime, leases: bool) -> Sequence[str]:
    """The ids of requests that have passed a deadline, or with `leases` the end of their lease too."""
    query = select(requests.c.id).where(requests.c.due_at <= at.timestamp())
    query = query if leases else query.where(requests.c.status != "running")
    return connection.scalars(query.order_by(requests.c.due_at).limit(200)).all()


def save(
    connection: Connection,
    change: Change,
    at: datetime,
    wake_in: float = 0,
    head: tuple[int, str] | None = None,
) -> None:
    """`head` is the audit trail's, if the caller knows it. Triggers keep the inbox's lanes and tallies."""
    old, new = change.old, change.new
    due, lane = execution.due_at(new), partition_of(new)
    row: Args = {"status": new.status, "lane": lane, "due_at": due and due.timestamp()}
    row |= {"body": new.model_dump_json(), "batch": new.review.batch, "agent": new.agent.lower()}
    if not new.erased:
        row["subjects"] = " ".join(new.execution.subjects)
    row["awaits"] = json.dumps(awaits) if (awaits := Awaits.of(new)) else None
    if change.events:
        last = record(connection, new, *change.events, at=at, after=head)
        if old is None or _standing(old) != _standing(new):
            row["moved"] = last
    if old and old.status == "pending" != new.status and len(new.review.votes) > len(old.review.votes):
        row["waited"] = (new.review.votes[-1].at - new.created_at).total_seconds()
    if old is None:
        origin = {"thread_id": new.origin.conversation, "turn": new.origin.turn, "task": new.origin.place}
        keys = {
            "id": new.id,
            "fingerprint": new.fingerprint,
            "requester": new.requester,
            "step_group": plans.group_of(new),
        }
        row["would_have"] = new.would_have
        connection.execute(_INSERT, {**row, **origin, **keys})
    else:
        connection.execute(_UPDATE, {**row, "key": new.id})
    search.keep(connection, old, new)
    summaries.keep(connection, old, new)
    if new.origin.wake and change.events:
        wakeups.schedule(connection, new, at, wake_in)


def record(
    connection: Connection,
    request: Request,
    *events: Event,
    at: datetime,
    after: tuple[int, str] | None = None,
) -> int:
    """What comes late, such as a worker's result, brings no contents back to an erased request."""
    told = (audit.without_contents(event) if request.erased else event for event in events)
    return audit.append(connection, request.id, *told, at=at, after=after)


def _standing(request: Request) -> tuple[object, ...]:
    return request.status, request.review.revision, request.review.escalated_at, partition_of(request)
