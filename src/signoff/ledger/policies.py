"""The versions of the policy that servers have had in force. All processes follow the newest."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select

from signoff.core.change import Event
from signoff.ledger import audit
from signoff.ledger.tables import policies

_NEWEST = (
    select(policies.c.seq, policies.c.text, policies.c.author, policies.c.at)
    .where(policies.c.seq > bindparam("after"))
    .order_by(policies.c.seq.desc())
    .limit(1)
)


class Version(NamedTuple):
    number: int
    text: str
    author: str
    at: str


def newest(connection: Connection, after: int = 0) -> Version | None:
    row = connection.execute(_NEWEST, {"after": after}).first()
    return Version(*row) if row else None


def record(connection: Connection, text: str, author: str, at: datetime) -> Version:
    """The same text as the newest version makes no new one."""
    if (last := newest(connection)) and last.text == text:
        return last
    version = Version(last.number + 1 if last else 1, text, author, at.isoformat(timespec="seconds"))
    connection.execute(insert(policies).values(seq=version.number, text=text, author=author, at=version.at))
    audit.append(connection, None, Event("policy", author, {"version": version.number, "text": text}), at=at)
    return version
