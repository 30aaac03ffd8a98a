"""The audit trail: append-only, and each event's hash covers the one before it."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, insert, select
from typing_extensions import TypedDict

from signoff.core.request import Args, system_clock
from signoff.ledger.database import Database
from signoff.ledger.tables import audit

GENESIS = "0" * 64
FIELDS = ("seq", "at", "request_id", "event", "actor", "data")
_HEAD = select(audit.c.seq, audit.c.hash).order_by(audit.c.seq.desc()).limit(1)
_INSERT = insert(audit)


class Event(NamedTuple):
    name: str
    actor: str
    data: Args


class AuditEvent(TypedDict):
    """An event as it stands on the trail."""

    seq: int
    at: str
    request_id: str | None
    event: str
    actor: str
    data: Args
    hash: str


def head(connection: Connection) -> tuple[int, str]:
    seq, last = connection.execute(_HEAD).first() or (0, GENESIS)
    return seq, last


def append(connection: Connection, request_id: str | None, *events: Event, at: datetime | None = None) -> int:
    """Add events, inside the transaction that makes the change. Returns the number of the last."""
    seq, previous = head(connection)
    stamp, rows = (at or system_clock()).isoformat(timespec="microseconds").replace("+00:00", "Z"), []
    for event, actor, data in events:
        seq += 1
        values = (seq, stamp, request_id, event, actor, json.dumps(data, default=str))
        previous = _hash(previous, *values)
        rows.append(dict(zip(FIELDS, values, strict=True), hash=previous))
    connection.execute(_INSERT, rows)
    return seq


def _hash(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=repr).encode()).hexdigest()


def as_event(row: Row[Any]) -> AuditEvent:
    return AuditEvent(
        seq=row.seq,
        at=row.at,
        request_id=row.request_id,
        event=row.event,
        actor=row.actor,
        data=json.loads(row.data),
        hash=row.hash,
    )


def rows(db: Database) -> Iterator[Row[Any]]:
    """Every event, oldest first, in constant memory."""
    query = select(audit).order_by(audit.c.seq).execution_options(yield_per=100)
    with db.read() as connection, connection.execute(query) as found:
        yield from found


@dataclass(frozen=True)
class Verification:
    events: int
    head: str
    problem: str | None = None


def verify(db: Database, earlier_head: str | None = None) -> Verification:
    """Recompute the chain. Only a head that was kept elsewhere can show a cut or rewritten tail."""
    count, head = 0, GENESIS
    found = earlier_head in (None, GENESIS)
    for row in rows(db):
        if row.seq != count + 1:
            return Verification(count, head, f"Event {count + 1} is missing.")
        if row.hash != _hash(head, *(getattr(row, field) for field in FIELDS)):
            return Verification(count, head, f"Event {row.seq} was altered.")
        count, head = row.seq, row.hash
        found = found or head == earlier_head
    cut = "The earlier head is not in the chain: the tail was cut off or rewritten."
    return Verification(count, head, None if found else cut)
