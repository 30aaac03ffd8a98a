"""Notices: queued in the ledger's transaction, and sent later so that they never hold up a run."""

import logging
from collections import Counter
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from signoff.core import review
from signoff.core.change import Change, Event
from signoff.core.request import Clock, digest
from signoff.errors import SetupError
from signoff.ledger.database import Database
from signoff.ledger.tables import notices, requests
from signoff.notify.routes import Router, notice_targets
from signoff.settings import Settings

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 300  # about a day
_SENDING = 60  # seconds for which a notice belongs to one sender
_BATCH = 1000  # notices in one message
_LISTED = 10  # of those, with a link of their own
_HEADLINES = {
    "opened": "Approval needed",
    "decided": "Approval needed again",
    "changed": "Approval needed again",
    "escalated": "Escalated",
    "expired": "Expired",
    "unknown": "Outcome unknown",
}


class Notices:
    def __init__(self, db: Database, settings: Settings, clock: Clock, router: Router) -> None:
        self._db, self._clock, self._router = db, clock, router
        self._base, self._gather = settings.public_url.rstrip("/"), settings.notify_gather
        self._entries = notice_targets(settings)
        # The URLs hold secrets, so the queue names each by its digest.
        self.targets = {digest(entry.address): entry for entry in self._entries}

    def check(self) -> None:
        for entry in self._entries:
            import apprise

            logging.getLogger("apprise").disabled = True  # it logs URLs, secrets and all
            if not apprise.Apprise().add(entry.address):
                raise SetupError(f"{entry.label} is not an Apprise URL.")

    def queue(self, connection: Connection, change: Change) -> None:
        request = change.new
        for event in change.events if self.targets else ():
            if not _worth_telling(event, change):
                continue
            headline = (
                "Question" if request.is_question and event.name == "opened" else _HEADLINES[event.name]
            )
            title = f"{headline}: {request.call.name} ({request.risk} risk)"
            whom = [*review.audience(request), *event.data.get("dropped", ())] or [request.requester]
            body = f"{title}\nFor: {', '.join(whom)}\n{self._base}/inbox/{request.id}"
            row: dict[str, Any] = {
                "title": title,
                "body": body,
                "request_id": request.id,
                "status": request.status,
            }
            row |= {"attempts": 0, "due_at": self._clock().timestamp() + self._gather}
            names = self._router(connection, request) if any(one.name for one in self._entries) else set()
            if targets := {digest(entry.address) for entry in self._entries if entry.takes(names)}:
                connection.execute(insert(notices), [{**row, "target": target} for target in targets])

    def send_next(self, target: str) -> bool:
        """Send what the target is due, as one message. Returns whether any was delivered or dropped."""
        import apprise

        its, now = notices.c.target == target, self._clock().timestamp()
        with self._db.read() as connection:
            if not connection.scalar(select(notices.c.seq).where(its, notices.c.due_at <= now).limit(1)):
                return False
        if not (taken := self._take(target, now)):
            return True
        title, body = self._gathered(taken)
        sent = bool(apprise.Apprise(self.targets[target].address).notify(body, title, body_format="text"))
        these, tried = notices.c.seq.in_([one.seq for one in taken]), max(one.attempts for one in taken)
        with self._db.write() as connection:
            connection.execute(
                delete(notices).where(these, notices.c.attempts >= (0 if sent else MAX_ATTEMPTS))
            )
            retry_at = self._clock().timestamp() + min(2.0**tried, 300)
            connection.execute(update(notices).where(these).values(due_at=retry_at))
        if not sent:
            logger.warning("%s took no notice (attempt %d).", self.targets[target].label, tried + 1)
        return sent

    def _take(self, target: str, now: float) -> list[Row[Any]]:
        """A notice that is due takes along those that were queued after it. None goes to two senders."""
        status = select(requests.c.status).where(requests.c.id == notices.c.request_id).scalar_subquery()
        free = select(notices, status.label("status_now")).where(
            notices.c.target == target, (notices.c.due_at <= now) | (notices.c.attempts == 0)
        )
        with self._db.write() as connection:
            found = connection.execute(
                free.order_by(notices.c.seq).limit(_BATCH if self._gather else 1)
            ).all()
            outdated = [one.seq for one in found if one.status != one.status_now]
            connection.execute(delete(notices).where(notices.c.seq.in_(outdated)))
            take = update(notices).where(notices.c.seq.in_([one.seq for one in found]))
            connection.execute(take.values(due_at=now + _SENDING, attempts=notices.c.attempts + 1))
        return [one for one in found if one.status == one.status_now]

    def _gathered(self, taken: list[Row[Any]]) -> tuple[str, str]:
        newest = list({one.request_id: one for one in taken}.values())
        if len(newest) == 1:
            return newest[0].title, newest[0].body
        kinds = Counter(one.title.partition(":")[0] for one in newest)
        title = ", ".join(f"{headline}: {number}" for headline, number in kinds.items())
        parts = [one.body for one in newest[:_LISTED]]
        if more := len(newest[_LISTED:]):
            parts.append(f"And {more} more:\n{self._base}/inbox")
        return f"{len(newest)} requests ({title})", "\n\n".join(parts)


def _worth_telling(event: Event, change: Change) -> bool:
    old, new = change.old, change.new
    if event.name == "opened":
        return new.status == "pending"
    if event.name in ("decided", "changed") and old:
        newly_needed = set(review.roles_missing(new)) - set(review.roles_missing(old))
        return new.status == "pending" and bool(newly_needed or event.data.get("dropped"))
    return event.name in _HEADLINES
