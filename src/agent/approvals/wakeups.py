"""The served threads that need a look from the waker, and the lease that gives each to one process."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, or_, select, text, update

from agent.approvals.request import OPEN, Request
from agent.approvals.tables import requests, threads
from agent.db import Database

LEASE_SECONDS = 10.0
_UNSAVED_SECONDS = 60  # the dev server saves its thread rows only every 10 s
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


def schedule(connection: Connection, request: Request, delay: float) -> None:
    """Written with the change itself, so that no crash comes between a decision and its wake-up."""
    at = time.time()
    names = {"id": request.thread_id, "owner": request.requester, "graph": request.graph_id}
    connection.execute(_UPSERT, {**names, "wake": at + delay, "at": at})


class Wakeups:
    def __init__(self, db: Database) -> None:
        self._db = db

    def owner(self, thread_id: str) -> str | None:
        with self._db.read() as connection:
            owner: str | None = connection.scalar(select(threads.c.owner).where(threads.c.id == thread_id))
        return owner

    def nudge(self, thread_id: str) -> None:
        """Look at a thread shortly, because someone is about to change or delete it."""
        if self.owner(thread_id) is not None:
            at = time.time()
            with self._db.write() as connection:
                connection.execute(
                    update(threads).where(threads.c.id == thread_id).values(wake_at=at + 1, touched_at=at)
                )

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
        """Lease due threads, the latest first: a new decision does not wait for a long recovery."""
        at = time.time()
        due = select(threads).where(threads.c.wake_at <= at, threads.c.lease_until <= at)
        due = due.order_by(threads.c.wake_at.desc()).limit(limit)
        with self._db.read() as connection:
            if connection.execute(due).first() is None:
                return []
        until = at + LEASE_SECONDS
        with self._db.write() as connection:
            taken = [Wakeup(**{**row._asdict(), "lease_until": until}) for row in connection.execute(due)]
            ids = [wakeup.id for wakeup in taken]
            connection.execute(update(threads).where(threads.c.id.in_(ids)).values(lease_until=until))
        return taken

    def hold(self, thread_id: str, seconds: float) -> bool:
        """Take a thread's lease, if it is free, and let it lapse by itself."""
        at = time.time()
        with self._db.write() as connection:
            until = connection.scalar(select(threads.c.lease_until).where(threads.c.id == thread_id))
            if until is not None and until > at:
                return False
            connection.execute(
                update(threads).where(threads.c.id == thread_id).values(lease_until=at + seconds)
            )
        return True

    def release(self, wakeup: Wakeup, *, again_in: float | None, attempts: int, recovering: bool) -> None:
        mine = update(threads).where(threads.c.id == wakeup.id, threads.c.lease_until == wakeup.lease_until)
        wake_at = None if again_in is None else time.time() + again_in
        with self._db.write() as connection:
            # A change that came in meanwhile has set its own time, and keeps it.
            connection.execute(mine.where(threads.c.touched_at == wakeup.touched_at).values(wake_at=wake_at))
            connection.execute(mine.values(lease_until=0, attempts=attempts, recovering=recovering))

    def forget(self, thread_id: str) -> None:
        with self._db.write() as connection:
            connection.execute(delete(threads).where(threads.c.id == thread_id))

    def lag(self) -> float:
        """How long the most overdue wake-up has waited, in seconds."""
        with self._db.read() as connection:
            oldest = connection.scalar(select(func.min(threads.c.wake_at)))
        return max(0.0, time.time() - oldest) if oldest else 0.0
