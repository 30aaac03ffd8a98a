"""The audit trail: append-only, and each event's hash covers the one before it."""

import json
import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, insert, select, update
from typing_extensions import TypedDict

from signoff.core import reasons
from signoff.core.change import Event
from signoff.core.reasons import Reason
from signoff.core.request import Args, system_clock
from signoff.ledger import chain
from signoff.ledger.chain import GENESIS, Entry, Verification
from signoff.ledger.database import Database
from signoff.ledger.tables import audit

# What an erasure leaves of a request's events. All else goes. Each event stores its own part, under its hash.
_KEPT = {
    "opened": ("name", "via", "agent"),
    "decided": ("type", "revision", "via", "confirming", "grant", "dropped", "acts_for", "lent"),
    "changed": ("revision", "dropped"),
    "escalated": ("roles",),
    "running": ("revision", "approvers", "attempt"),
    "refused": ("via",),
    "withdrawn": ("via",),
    "retracted": ("via",),
    "undo_asked": ("undo",),
    "settled": ("outcome",),
    "reported": ("outcome",),
    "granted": ("grant",),
    "grant_ended": ("grant", "why"),
}
_HEAD = select(audit.c.seq, audit.c.hash).order_by(audit.c.seq.desc()).limit(1)
_INSERT = insert(audit)


def without_contents(event: Event) -> Event:
    return event._replace(data={k: v for k, v in event.data.items() if k in _KEPT.get(event.name, ())})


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


def append(
    connection: Connection,
    request_id: str | None,
    *events: Event,
    at: datetime | None = None,
    after: tuple[int, str] | None = None,
) -> int:
    """Add events, inside the transaction that makes the change. Returns the number of the last.

    A caller that has read the head in this transaction may pass it as `after`.
    """
    seq, previous = after or head(connection)
    time, rows = stamp(at or system_clock()), []
    for event in events:
        seq, salt = seq + 1, secrets.token_urlsafe(16)
        data, kept = (_to_json(one.data) for one in (event, without_contents(event)))
        values = (seq, time, request_id, event.name, event.actor)
        previous = chain.link(previous, *values, kept, chain.sha(salt, data))
        rows.append(Entry(*values, data, previous, kept, salt, None)._asdict())
    connection.execute(_INSERT, rows)
    return seq


def _to_json(data: Args) -> str:
    """A reason is written in English, which programs read, and its code goes under `codes`."""
    codes = {key: reasons.to_json(value) for key, value in data.items() if isinstance(value, Reason)}
    return json.dumps(data | {"codes": codes} if codes else data, default=str)


def stamp(at: datetime) -> str:
    return at.isoformat(timespec="microseconds").replace("+00:00", "Z")


def hash_before(connection: Connection, seq: int) -> str:
    return connection.scalar(select(audit.c.hash).where(audit.c.seq == seq - 1)) or GENESIS


def erase(connection: Connection, request_id: str, actor: str, reason: str, at: datetime) -> None:
    """Blank a request's events, on the record. One that had been altered still fails afterwards."""
    for row in connection.execute(select(audit).where(audit.c.request_id == request_id)).all():
        if (entry := as_entry(row)).digest is None:
            digest = entry.digest_of_data(hash_before(connection, entry.seq) if entry.is_older else "")
            blank = {"data": audit.c.kept, "salt": None, "digest": digest}
            connection.execute(update(audit).where(audit.c.seq == entry.seq).values(blank))
    append(connection, request_id, Event(chain.ERASED, actor, {"reason": reason}), at=at)


def as_entry(row: Row[Any]) -> Entry:
    return Entry(*(getattr(row, field) for field in Entry._fields))


def as_event(row: Row[Any] | Entry) -> AuditEvent:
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


def verify(db: Database, earlier_head: str | None = None) -> Verification:
    """Recompute the chain. Only a head that was kept elsewhere can show a cut or rewritten tail."""
    return chain.Walk(earlier_head).through(map(as_entry, rows(db)))
