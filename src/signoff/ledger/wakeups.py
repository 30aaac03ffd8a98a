"""The served threads that need a look from the waker, and the lease that gives each to one process."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, or_, select, text, update

from signoff.core.request import OPEN, Request
from signoff.ledger import run_settings
from signoff.ledger.database import Database
from signoff.ledger.tables import deletions, requests, threads

LEASE_SECONDS = 10.0
_UNSAVED_SECONDS = 60  # the dev server saves its thread rows only every 10 s
_DELETIONS_KEPT = 86400
_UPSERT = text(
    "INSERT INTO signoff_threads (id, owner, graph_id, wake_at, touched_at)"
    " VALUES (:id, :owner, :graph, :wake, :at)"
    " ON CONFLICT (id) DO UPDATE SET wake_at = :wake, touched_at = :at"
)


@dataclass(frozen=True)
class Wakeup:
    id: str
    owner: str
    graph_id: str
    wake_at: float | None
    touched_at: float
    lease_until: float
    attempts: int
    recovering: bool


@dataclass(frozen=True)
class Deletion:
    thread_id: str
    owner: str
    at: float


def schedule(connection: Connection, request: Request, delay: float) -> None:
    """Written with the change itself, so that no crash comes between a decision and its wake-up."""
    at = time.time()
    names = {"id": request.origin.conversation, "owner": request.requester, "graph": request.origin.wake}
    connection.execute(_UPSERT, {**names, "wake": at + delay, "at": at})


class Wakeups:
    def __init__(self, db: Database) -> None:
        self._db = db

    def owner(self, thread_id: str) -> str | None:
        with self._db.read() as connection:
            owner: str | None = connection.scalar(select(threads.c.owner).where(threads.c.id == thread_id))
        return owner

    def adopt(self, thread_id: str, owner: str, graph_id: str) -> None:
        """Look at a thread now that shows a request, but has none in the ledger."""
        at = time.time()
        with self._db.write() as connection:
            connection.execute(
                _UPSERT, {"id": thread_id, "owner": owner, "graph": graph_id, "wake": at, "at": at}
            )

    def nudge(self, thread_id: str) -> None:
        """Look at a thread shortly, because someone is about to change or delete it."""
        if self.owner(thread_id) is not None:
            at = time.time()
            with self._db.write() as connection:
                connection.execute(
                    update(threads).where(threads.c.id == thread_id).values(wake_at=at + 1, touched_at=at)
                )

    def deleted(self, thread_id: str, owner: str) -> None:
        """Remember a deletion until the server has surely saved it, and look at the thread now."""
        at = time.time()
        with self._db.write() as connection:
            connection.execute(delete(deletions).where(deletions.c.at < at - _DELETIONS_KEPT))
            connection.execute(insert(deletions).values(thread_id=thread_id, owner=owner, at=at))
            look = update(threads).where(threads.c.id == thread_id)
            connection.execute(look.values(wake_at=at, touched_at=at, recovering=False))

    def was_deleted(self, thread_id: str, since: float) -> bool:
        query = select(deletions.c.at).where(deletions.c.thread_id == thread_id, deletions.c.at >= since)
        with self._db.read() as connection:
            return connection.execute(query).first() is not None

    def deletions(self) -> list[Deletion]:
        with self._db.read() as connection:
            return [Deletion(**row._asdict()) for row in connection.execute(select(deletions))]

    def recover(self) -> None:
        """After a restart: every thread whose row the server may have lost."""
        waiting = select(requests.c.thread_id).where(requests.c.status.in_(OPEN))
        with self._db.write() as connection:
            last = connection.scalar(select(func.max(threads.c.touched_at))) or 0
            suspect = or_(
                threads.c.id.in_(waiting),
                threads.c.wake_at.is_not(None),
                threads.c.touched_at > last - _UNSAVED_SECONDS,
            )
            wake_at = func.coalesce(threads.c.wake_at, threads.c.touched_at)
            change = update(threads).where(suspect)
            connection.execute(change.values(wake_at=wake_at, recovering=True, lease_until=0, attempts=0))

    def take_due(self, limit: int) -> list[Wakeup]:
        """Lease due threads from both ends of the queue.

        The latest, so that a new decision does not wait for a long recovery. The oldest, so that busy
        threads, which are due again and again, starve no other.
        """
        at = time.time()
        due = select(threads).where(threads.c.wake_at <= at, threads.c.lease_until <= at)
        oldest = due.order_by(threads.c.wake_at).limit(limit - limit // 2)
        latest = due.order_by(threads.c.wake_at.desc()).limit(limit // 2)
        with self._db.read() as connection:
            if connection.execute(oldest).first() is None:
                return []
        until = at + LEASE_SECONDS
        with self._db.write() as connection:
            rows = {row.id: row for end in (oldest, latest) for row in connection.execute(end)}
            connection.execute(update(threads).where(threads.c.id.in_(rows)).values(lease_until=until))
        return [Wakeup(**{**row._asdict(), "lease_until": until}) for row in rows.values()]

    def release(self, wakeup: Wakeup, *, again_in: float | None, attempts: int, recovering: bool) -> None:
        mine = update(threads).where(threads.c.id == wakeup.id, threads.c.lease_until == wakeup.lease_until)
        at = time.time()
        wake_at = None if again_in is None else at + again_in
        # Until a thread is at rest its row is changing, and the next crash may lose that too.
        times = {"wake_at": wake_at, "touched_at": wakeup.touched_at if wake_at is None else at}
        with self._db.write() as connection:
            # A change that came in meanwhile has set its own time, and keeps it.
            unchanged = connection.execute(
                mine.where(threads.c.touched_at == wakeup.touched_at).values(times)
            )
            if unchanged.rowcount and wake_at is None:
                run_settings.drop_ended(connection, wakeup.id)
            connection.execute(mine.values(lease_until=0, attempts=attempts, recovering=recovering))

    def forget(self, thread_id: str) -> None:
        with self._db.write() as connection:
            connection.execute(delete(threads).where(threads.c.id == thread_id))
            run_settings.drop_ended(connection, thread_id)

    def lag(self) -> float:
        """How long the most overdue wake-up has waited, in seconds."""
        with self._db.read() as connection:
            oldest = connection.scalar(select(func.min(threads.c.wake_at)))
        return max(0.0, time.time() - oldest) if oldest else 0.0
