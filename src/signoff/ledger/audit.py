"""The audit trail: append-only, and each event's hash covers the one before it."""

import json
import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import with_config
from sqlalchemy import Connection, Row, insert, select, update
from typing_extensions import TypedDict

from signoff.core import reasons
from signoff.core.change import Event
from signoff.core.descriptions import DOCUMENTED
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


@with_config(DOCUMENTED)
class AuditEvent(TypedDict):
    """An event is written in the transaction that makes the change. It holds arguments and results in the
    clear, but no secret. Where `why`, `result`, `held` or `rule` in its `data` is one of Signoff's own
    reasons, `codes` has that reason's code and parameters under the same key, as in `"codes": {"result":
    {"code": "withdrawn", "params": {"who": "ann"}}}`. Events from 0.2 and before have only the text.

    An erasure changes only the events that its request has had until then.

    - `opened`: A call was made. It has the arguments and facts as shown, the agent, and the rule's terms.
    - `decided`: Someone decided. It has the type, the reason, the revision, the way in, and the arguments
      after.
    - `refused`: Someone's decision or other command on a request was refused, and why.
    - `changed`: Something no longer held when the request was checked again.
    - `followed`: A call took on new facts, because only its own plan or batch had moved them.
    - `running`: The call started. It has the arguments as run, and the approvers.
    - `pending`, `approved`, `done`, `failed`, `unknown`, `rejected`, `answered`, `expired`, `cancelled`,
      `denied`: The request reached that status. It has the result, if there is one.
    - `escalated`: More roles may now decide.
    - `released`: A claim was given back, for another attempt.
    - `settled`: A person recorded what came of an `unknown` call.
    - `withdrawn`: Someone took the request back, or stopped the plan.
    - `retracted`: Someone took their approval back.
    - `delay_ended`: The call's delay, or its wait for an older call, is over.
    - `undo_asked`: Someone asked for the request's undo. It has the id of the new request.
    - `preview_failed`: A call got no request because its preview raised. It has the tool and the kind of
      error.
    - `reported`: A worker gave an outcome after its request had been settled or claimed again.
    - `granted`: An approval carried a grant. It says what that covers.
    - `grant_ended`: A grant ended, and why.
    - `erased`: The request's contents were removed, and by which option.
    - `frozen`: Tools were frozen. It has the pattern and the reason.
    - `unfrozen`: Freezes ended. It has their patterns.
    - `policy`: A version of the policy came into force. It has the text.
    - `restored`: The ledger was restored from a backup. It says how many requests were open.
    - `sealed`: The upgrade from 0.1 wrote one hash over what an erasure would leave of each earlier event.
    - `account_added`: An account was made. It has the name and the roles.
    - `account_removed`: An account was removed.
    - `account_carried_over`: A restore kept an account as it is today, and not as the backup had it.
    - `token_rotated`: An account got a new token.
    - `roles_changed`: An account's roles were replaced. It has the old and the new ones.
    - `delegated`: One account lent its roles to another. It has both names, the roles and the end.
    - `delegation_ended`: That loan of roles was ended.
    - `slack_linked`, `slack_unlinked`: A Slack user was linked to an account, or unlinked from it.
    """

    seq: int
    """Its number on the trail, counted from 1."""
    at: str
    """When it happened, in UTC."""
    request_id: str | None
    """Its request. It is null for an event of no request, such as `policy` or `frozen`."""
    event: str
    """Its name."""
    actor: str
    """Who caused it: a person's name, `system`, or `operator` for a command that works on the database."""
    data: Args
    """What it holds, which depends on its name."""
    hash: str
    """A SHA-256 hash that covers this event and the hash before it."""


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
