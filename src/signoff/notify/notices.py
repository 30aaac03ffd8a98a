"""Notices: queued in the ledger's transaction, and sent later so that they never hold up a run."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from signoff.core import review
from signoff.core.change import Change, Event
from signoff.core.request import Clock, digest
from signoff.errors import SetupError
from signoff.ledger import messages
from signoff.ledger.database import Database
from signoff.ledger.outbox import Destination, Failure, Lease
from signoff.notify.routes import Router, Target, notice_targets
from signoff.settings import Settings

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
        self._clock, self._router = clock, router
        self._base, self._gather = settings.public_url.rstrip("/"), settings.notify_gather
        self._entries = notice_targets(settings)
        by_address = {entry.address: entry for entry in self._entries}
        self.targets = [_AppriseUrl(db, settings, entry) for entry in by_address.values()]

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
            names = self._router(connection, request) if any(one.name for one in self._entries) else set()
            if targets := {digest(entry.address) for entry in self._entries if entry.takes(names)}:
                due_at = self._clock().timestamp() + self._gather
                messages.queue_notice(connection, request, targets, title, body, due_at)


class _AppriseUrl(Destination):
    lease_seconds = 60  # Apprise has its own time limits, and the lease cannot be renewed while it sends

    def __init__(self, db: Database, settings: Settings, target: Target) -> None:
        self._db, self._settings, self._url = db, settings, target.address
        self.key, self.label = f"notices:{digest(self._url)}", target.label

    def waiting(self, connection: Connection, after: int, now: float) -> Sequence[Any]:
        limit = _BATCH if self._settings.notify_gather else 1
        return messages.notices_due(connection, digest(self._url), now, limit)

    def send(self, batch: Sequence[Any], lease: Lease) -> None:
        """As one message. A notice whose request has moved on is dropped."""
        import apprise

        current = [notice for notice in batch if notice.current]
        sent = not current or apprise.Apprise(self._url).notify(*self._gathered(current), body_format="text")
        failed = set() if sent else {notice.seq for notice in current}
        messages.notices_tried(self._db, {notice.seq for notice in batch} - failed, failed)
        if failed:
            raise Failure("Apprise could not deliver it")

    def _gathered(self, taken: list[Any]) -> tuple[str, str]:
        """The body and the title."""
        newest = list({one.request_id: one for one in taken}.values())
        if len(newest) == 1:
            return newest[0].body, newest[0].title
        kinds = Counter(one.title.partition(":")[0] for one in newest)
        title = ", ".join(f"{headline}: {number}" for headline, number in kinds.items())
        parts = [one.body for one in newest[:_LISTED]]
        if more := len(newest[_LISTED:]):
            parts.append(f"And {more} more:\n{self._settings.public_url.rstrip('/')}/inbox")
        return "\n\n".join(parts), f"{len(newest)} requests ({title})"


def _worth_telling(event: Event, change: Change) -> bool:
    old, new = change.old, change.new
    if event.name == "opened":
        return new.status == "pending"
    if event.name in ("decided", "changed") and old:
        newly_needed = set(review.roles_missing(new)) - set(review.roles_missing(old))
        return new.status == "pending" and bool(newly_needed or event.data.get("dropped"))
    return event.name in _HEADLINES
