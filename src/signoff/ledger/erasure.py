"""Removes the contents of ended requests from every table, on demand or when their time is up."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection, TableClause, delete, select, text, update

from signoff.core import erasure
from signoff.core.request import Clock
from signoff.ledger import audit, budgets, grants, scrubbing, search, store, tables
from signoff.ledger.database import Database
from signoff.ledger.tables import requests
from signoff.ledger.world import ANY_SUBJECT

BATCH = 10  # requests to a transaction
_REST = 0.02  # seconds between two, in which another process's writer gets the lock
# Written out, because a partial index serves only a query that repeats its condition.
_ERASABLE = text("erased_at IS NULL AND status NOT IN ('pending', 'approved', 'running', 'unknown')")
_OLDEST = select(requests.c.id, requests.c.moved).where(_ERASABLE).order_by(requests.c.moved).limit(BATCH)
# Any other table loses its rows of the request. A Slack message has to be found, to be drawn again.
_ROWS_STAY = ("signoff_audit", "signoff_spending", "signoff_slack_messages")


def erase(db: Database, ids: Sequence[str], actor: str, reason: str, clock: Clock) -> list[str]:
    """Returns those that it erased: not one that has not ended, or was erased before."""
    erased: list[str] = []
    for start in range(0, len(ids), BATCH):
        with db.write() as connection:
            at = clock()
            erased += [id for id in ids[start : start + BATCH] if _erase(connection, id, actor, reason, at)]
        time.sleep(_REST)
    return erased


def _erase(connection: Connection, request_id: str, actor: str, reason: str, at: datetime) -> bool:
    request = store.load(connection, request_id)
    if request is None or request.erased or request.status in erasure.NOT_ENDED:
        return False
    left = erasure.of_request(request, at)
    row = {"body": left.model_dump_json(), "thread_id": left.origin.conversation, "erased_at": at.timestamp()}
    if request.execution.subjects:  # facts that were read before it ended must still count as outdated
        row["subjects"] = ANY_SUBJECT
    connection.execute(update(requests).where(requests.c.id == request_id).values(row))
    for table in vars(tables).values():
        if isinstance(table, TableClause) and "request_id" in table.c and table.name not in _ROWS_STAY:
            connection.execute(delete(table).where(table.c.request_id == request_id))
    search.erase(connection, request_id)
    budgets.erase(connection, request_id)
    grants.erase(connection, request, actor, at)
    audit.erase(connection, request_id, actor, reason, at)
    return True


class Retention:
    """Erases each request `seconds` after it ended."""

    def __init__(self, db: Database, seconds: float, clock: Clock) -> None:
        self._db, self._kept_for, self._clock = db, timedelta(seconds=seconds), clock
        self._in_log = True  # SQLite's log may hold erased text, also from before a restart

    def step(self) -> bool:
        """One batch. Returns whether there may be more."""
        oldest, events = _OLDEST.subquery(), tables.audit
        due = select(oldest.c.id).join(events, events.c.seq == oldest.c.moved)
        with self._db.read() as connection:
            ids = connection.scalars(
                due.where(events.c.at <= audit.stamp(self._clock() - self._kept_for))
            ).all()
        if erased := erase(self._db, ids, "system", "retention", self._clock):
            self._in_log = True
        elif self._in_log:
            self._in_log = not all(map(scrubbing.empty_log, scrubbing.files(self._db)[:1]))
        return bool(erased)
