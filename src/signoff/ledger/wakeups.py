"""The queue of served threads that need a look from the waker. A thread has one row, however often it asks.

Every change to one of a thread's requests raises the row's `touched_at`. That makes it the version of all
that the ledger knows about the thread, and the waker's writes are refused once it has moved.

The threads of projects that are served elsewhere are here too. Their ids are stored behind a prefix that
names the project's account, and each `Wakeups` sees only those of its own prefix.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    bindparam,
    delete,
    func,
    insert,
    or_,
    select,
    text,
    update,
)

from signoff.core.request import OPEN, Clock, Request
from signoff.ledger import chat_queue, discards, run_settings
from signoff.ledger.database import Database
from signoff.ledger.tables import deletions, requests, threads

LEASE_SECONDS = 10.0
_UNSAVED_SECONDS = 60  # the dev server saves its thread rows only every 10 s
_DELETIONS_KEPT = 86400
# The version grows even if the clock stands still or goes back.
_SCHEDULE = text(
    "INSERT INTO signoff_threads (id, owner, graph_id, wake_at, touched_at)"
    " VALUES (:id, :owner, :graph, :wake, :at)"
    " ON CONFLICT (id) DO UPDATE SET wake_at = :wake, touched_at = CASE"
    " WHEN signoff_threads.touched_at < :at THEN :at ELSE signoff_threads.touched_at + 0.00001 END"
)
_IS_AMONG = threads.c.id.in_(bindparam("ids", expanding=True))
_FIND = select(threads).where(_IS_AMONG)
_IS_DUE = threads.c.wake_at <= bindparam("now"), threads.c.lease_until <= bindparam("now"), ~_IS_AMONG
_ELSEWHERE = "http/"  # how every such prefix starts


@dataclass(frozen=True)
class Wakeup:
    id: str  # the thread's
    owner: str
    graph_id: str
    wake_at: float | None = None  # None while the thread is at rest
    touched_at: float = 0
    lease_until: float = 0
    attempts: int = 0  # to wake it, since it was last at rest
    recovering: bool = False  # the server has restarted, and may have lost the thread's row


@dataclass(frozen=True)
class Deletion:
    thread_id: str
    owner: str
    at: float


def schedule(connection: Connection, request: Request, at: datetime, delay: float = 0) -> None:
    """Written with the change itself, so that no crash comes between a decision and its wake-up."""
    origin = request.origin
    owner = origin.user or request.requester
    _schedule(connection, origin.conversation, owner, origin.wake or "", at.timestamp(), delay)


def _schedule(
    connection: Connection, thread_id: str, owner: str, graph: str, at: float, delay: float
) -> None:
    row = {"id": thread_id, "owner": owner, "graph": graph, "wake": at + delay, "at": at}
    connection.execute(_SCHEDULE, row)


class Wakeups:
    def __init__(self, db: Database, clock: Clock, prefix: str = "") -> None:
        self._db, self._clock, self._prefix = db, clock, prefix
        self._own = self._is_own(threads.c.id)
        due = select(threads).where(*_IS_DUE, self._own).limit(bindparam("limit"))
        self._oldest, self._latest = due.order_by(threads.c.wake_at), due.order_by(threads.c.wake_at.desc())

    def _is_own(self, thread_id: ColumnElement[str]) -> ColumnElement[bool]:
        if self._prefix:  # not LIKE, which in SQLite ignores letter case
            return func.substr(thread_id, 1, len(self._prefix)) == self._prefix
        return func.substr(thread_id, 1, len(_ELSEWHERE)) != _ELSEWHERE

    def _stored(self, thread_ids: Collection[str]) -> list[str]:
        return [self._prefix + thread_id for thread_id in thread_ids]

    def _by_id(self, rows: Iterable[Row[Any]]) -> dict[str, Wakeup]:
        found = (Wakeup(**row._asdict() | {"id": row.id.removeprefix(self._prefix)}) for row in rows)
        return {wakeup.id: wakeup for wakeup in found}

    def _unchanged(self, wakeup: Wakeup) -> ColumnElement[bool]:
        return (
            (threads.c.id == self._prefix + wakeup.id)
            & (threads.c.touched_at == wakeup.touched_at)
            & (threads.c.wake_at == wakeup.wake_at)
            & (threads.c.lease_until == wakeup.lease_until)
        )

    def now(self) -> float:
        return self._clock().timestamp()

    def find(self, thread_ids: Sequence[str]) -> dict[str, Wakeup]:
        with self._db.read() as connection:
            return self._by_id(connection.execute(_FIND, {"ids": self._stored(thread_ids)}))

    def owner(self, thread_id: str) -> str | None:
        found = self.find([thread_id]).get(thread_id)
        return found.owner if found else None

    def lag(self) -> float:
        """How long the most overdue wake-up has waited, in seconds."""
        with self._db.read() as connection:
            oldest = connection.scalar(select(func.min(threads.c.wake_at)).where(self._own))
        return max(0.0, self.now() - oldest) if oldest else 0.0

    # Asking for a look

    def adopt(self, thread_id: str, owner: str, graph_id: str, delay: float = 0) -> None:
        """Look at a thread that shows a request, but may have none in the ledger."""
        with self._db.write() as connection:
            _schedule(connection, self._prefix + thread_id, owner, graph_id, self.now(), delay)

    def nudge(self, thread_id: str) -> None:
        """Look at a known thread shortly, because someone is about to change or delete it."""
        if known := self.find([thread_id]).get(thread_id):
            self.adopt(thread_id, known.owner, known.graph_id, delay=1)

    def recover(self) -> None:
        """After a restart: look at every thread whose row the server may have lost."""
        waiting = select(requests.c.thread_id).where(requests.c.status.in_(OPEN))
        with self._db.write() as connection:
            last = connection.scalar(select(func.max(threads.c.touched_at)).where(self._own)) or 0
            suspect = or_(
                threads.c.id.in_(waiting),
                threads.c.wake_at.is_not(None),
                threads.c.touched_at > last - _UNSAVED_SECONDS,
            )
            wake_at = func.coalesce(threads.c.wake_at, threads.c.touched_at)
            change = update(threads).where(suspect, self._own)
            connection.execute(change.values(wake_at=wake_at, recovering=True, lease_until=0, attempts=0))

    # The waker's side. Each write is refused, and returns something false, if the row has changed.

    def due(self, limit: int, besides: Sequence[str] = ()) -> list[Wakeup]:
        """Up to `limit` from each end of the queue, of those that are due and not leased."""
        values = {"now": self.now(), "ids": self._stored(besides), "limit": limit}
        with self._db.read() as connection:
            rows = [*connection.execute(self._oldest, values)]
            if len(rows) == limit:
                rows += connection.execute(self._latest, values)
        return list(self._by_id(rows).values())

    def lease(self, wakeup: Wakeup) -> Wakeup | None:
        """Keep the wakers of other processes away from the thread."""
        until = self.now() + LEASE_SECONDS
        return replace(wakeup, lease_until=until) if self._update(wakeup, lease_until=until) else None

    def postpone(self, wakeup: Wakeup, until: float) -> bool:
        """Store when to look next, and give up the lease."""
        # Until a thread is at rest the server's row is changing, so `recover` must take it for recent.
        times = {"wake_at": until, "touched_at": max(wakeup.touched_at, self.now()), "lease_until": 0}
        return self._update(wakeup, **times, attempts=wakeup.attempts, recovering=wakeup.recovering)

    def _update(self, wakeup: Wakeup, **values: object) -> bool:
        with self._db.write() as connection:
            return bool(
                connection.execute(update(threads).where(self._unchanged(wakeup)).values(values)).rowcount
            )

    def finish(self, wakeup: Wakeup, *, gone: bool) -> bool:
        """The thread is at rest or gone, so nothing needs the run settings of its ended requests."""
        at_rest = update(threads).values(wake_at=None, lease_until=0, attempts=0, recovering=False)
        statement = (delete(threads) if gone else at_rest).where(self._unchanged(wakeup))
        with self._db.write() as connection:
            if finished := bool(connection.execute(statement).rowcount):
                run_settings.drop_ended(connection, self._prefix + wakeup.id)
        return finished

    # Deleted threads, which the dev server can bring back from an old save

    def deleted(self, thread_id: str, owner: str) -> None:
        """Remember a deletion until the server has surely saved it, and look at the thread now."""
        at, thread_id = self.now(), self._prefix + thread_id
        with self._db.write() as connection:
            connection.execute(delete(deletions).where(deletions.c.at < at - _DELETIONS_KEPT))
            connection.execute(insert(deletions).values(thread_id=thread_id, owner=owner, at=at))
            discards.forget_what_was_sought(connection, thread_id)
            chat_queue.drop(connection, thread_id)
            known = update(threads).where(threads.c.id == thread_id).values(recovering=False)
            if connection.execute(known).rowcount:
                _schedule(connection, thread_id, owner, "", at, 0)

    def was_deleted(self, thread_id: str, since: float) -> bool:
        query = select(deletions.c.at).where(
            deletions.c.thread_id == self._prefix + thread_id, deletions.c.at >= since
        )
        with self._db.read() as connection:
            return connection.execute(query).first() is not None

    def deletions(self) -> list[Deletion]:
        with self._db.read() as connection:
            rows = connection.execute(select(deletions).where(self._is_own(deletions.c.thread_id)))
            return [Deletion(row.thread_id.removeprefix(self._prefix), row.owner, row.at) for row in rows]
