"""What other requests mean for one that is about to open or be shown."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, or_, select

from signoff.core.request import OPEN, Request, Status
from signoff.ledger.tables import requests

_LATELY = timedelta(days=1)
_COLUMNS = (requests.c.id, requests.c.status, requests.c.turn, requests.c.task, requests.c.fingerprint)
_NEARBY = select(*_COLUMNS).where(
    requests.c.thread_id == bindparam("conversation"),
    requests.c.lane.is_not(None),
    or_(requests.c.turn == bindparam("turn"), *(requests.c.status == status for status in OPEN)),
)
_STARTED = (
    select(requests.c.body)
    .where(
        requests.c.fingerprint == bindparam("fingerprint"),
        or_(*(requests.c.status == status for status in ("running", "done", "unknown"))),
    )
    .order_by(requests.c.seq.desc())
    .limit(1)
)


class Neighbour(NamedTuple):
    """A request of the same conversation that a person was asked about: open, or of the same turn."""

    id: str
    status: Status
    turn: str
    place: str
    fingerprint: str


Objection = Callable[[Sequence[Neighbour]], str | None]


def reason_not_to_ask(connection: Connection, request: Request, objection: Objection | None) -> str | None:
    origin, fingerprint = request.origin, request.fingerprint
    found = connection.execute(_NEARBY, {"conversation": origin.conversation, "turn": origin.turn})
    nearby = [Neighbour(*row) for row in found]
    repeats = {
        other.status for other in nearby if (other.turn, other.fingerprint) == (origin.turn, fingerprint)
    }
    if "rejected" in repeats:
        return "a person has already rejected this same call"
    if "unknown" in repeats:
        return "this same call may already have happened"
    return objection(nearby) if objection else None


def ran_lately(connection: Connection, request: Request, at: datetime) -> str | None:
    """The id of a recent request that started with exactly this call."""
    body = connection.scalar(_STARTED, {"fingerprint": request.fingerprint})
    if body is None or (other := Request.model_validate_json(body)).call.args != request.call.args:
        return None
    started = other.execution.lease_until or other.created_at
    return other.id if at - started < _LATELY else None
