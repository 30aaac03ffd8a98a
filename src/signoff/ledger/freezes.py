"""While a freeze matches a tool, no call of it starts."""

from datetime import datetime
from fnmatch import fnmatchcase

from sqlalchemy import Connection, delete, insert, select

from signoff.core import reasons
from signoff.core.change import Event
from signoff.core.descriptions import Documented
from signoff.core.reasons import Why
from signoff.core.request import Request, Value
from signoff.ledger import audit, wakeups
from signoff.ledger.tables import freezes, requests

_ALL = select(freezes.c.body).order_by(freezes.c.tool)
_KEPT = 5  # of the later freezes of one pattern; the audit trail has them all


class Freeze(Value, Documented):
    tool: str
    """A tool's name, or a pattern with `*`."""
    reason: str
    """Why it was frozen."""
    by: str
    """Who froze it."""
    at: datetime
    """When they did."""
    again: tuple["Freeze", ...] = ()
    """The latest five later freezes of the same pattern, which end with this one."""

    @property
    def sentence(self) -> str:
        if reason := self.reason.removesuffix("."):
            first = Why.frozen_because(who=self.by, tool=self.tool, reason=reason)
        else:
            first = Why.frozen(who=self.by, tool=self.tool)
        return reasons.join([first, *(later.sentence for later in self.again)])

    def joined_by(self, later: "Freeze") -> "Freeze":
        """Whoever unfreezes must see each reason, so a later one never replaces the first."""
        if any((known.by, known.reason) == (later.by, later.reason) for known in (self, *self.again)):
            return self
        return self.but(again=(*self.again, later)[-_KEPT:])


def in_force(connection: Connection) -> list[Freeze]:
    return [Freeze.model_validate_json(body) for body in connection.scalars(_ALL)]


def stopping(connection: Connection, request: Request) -> Freeze | None:
    return among(in_force(connection), request)


def among(found: list[Freeze], request: Request) -> Freeze | None:
    """A call that only goes on after a pause of its own is not starting. The calls that it makes are."""
    if request.is_question or request.is_paused:
        return None
    name = request.call.name.lower()
    return next((freeze for freeze in found if fnmatchcase(name, freeze.tool)), None)


def approved(connection: Connection) -> list[Request]:
    """The calls that need nobody's word any more, and have yet to start. Oldest first."""
    query = select(requests.c.body).where(requests.c.status == "approved").order_by(requests.c.seq)
    return [Request.model_validate_json(body) for body in connection.scalars(query)]


def released(waiting: list[Request], frozen: list[Freeze], tool: str | None) -> list[Request]:
    """Those of these calls that the end of one freeze, or of all, sets free."""
    left = [freeze for freeze in frozen if tool not in (None, freeze.tool)]
    return [one for one in waiting if among(frozen, one) and not among(left, one)]


def begin(connection: Connection, freeze: Freeze) -> None:
    first = next((known for known in in_force(connection) if known.tool == freeze.tool), None)
    stored = first.joined_by(freeze) if first else freeze
    connection.execute(delete(freezes).where(freezes.c.tool == freeze.tool))
    connection.execute(insert(freezes).values(tool=freeze.tool, body=stored.model_dump_json()))
    event = Event("frozen", freeze.by, {"tool": freeze.tool, "reason": freeze.reason})
    audit.append(connection, None, event, at=freeze.at)


def end(connection: Connection, tool: str | None, by: str, at: datetime) -> list[str]:
    """End one freeze, or all, and wake the calls that waited. Returns the patterns that it ended."""
    ended = [freeze.tool for freeze in in_force(connection) if tool in (None, freeze.tool)]
    if ended:
        connection.execute(delete(freezes).where(freezes.c.tool.in_(ended)))
        audit.append(connection, None, Event("unfrozen", by, {"tools": ended}), at=at)
        for request in approved(connection):
            if request.origin.wake:
                wakeups.schedule(connection, request, at)
    return ended
