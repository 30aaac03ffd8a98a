"""Notices: queued in the ledger's transaction, and sent later so that they never hold up a run."""

import logging

from sqlalchemy import Connection, delete, insert, select, update

from signoff.core import review
from signoff.core.request import Clock, digest
from signoff.errors import SetupError
from signoff.ledger.audit import Event
from signoff.ledger.database import Database
from signoff.ledger.store import Change
from signoff.ledger.tables import notices, requests
from signoff.settings import Settings

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 300  # about a day
_SENDING = 60  # seconds for which a notice belongs to one sender
_HEADLINES = {
    "opened": "Approval needed",
    "decided": "Approval needed again",
    "changed": "Approval needed again",
    "escalated": "Escalated",
    "expired": "Expired",
    "unknown": "Outcome unknown",
}


class Notices:
    def __init__(self, db: Database, settings: Settings, clock: Clock) -> None:
        self._db, self._clock = db, clock
        self._base = settings.public_url.rstrip("/")
        # The URLs hold secrets, so the queue names each by its digest.
        self.targets = {digest(url): url for url in _urls(settings.notify_urls.get_secret_value())}

    def check(self) -> None:
        for position, url in enumerate(self.targets.values(), start=1):
            import apprise

            logging.getLogger("apprise").disabled = True  # it logs URLs, secrets and all
            if not apprise.Apprise().add(url):
                raise SetupError(f"SIGNOFF_NOTIFY_URLS: entry {position} is not an Apprise URL.")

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
            row = {"title": title, "body": body, "attempts": 0, "due_at": self._clock().timestamp()}
            row |= {"request_id": request.id, "status": request.status}
            connection.execute(insert(notices), [{**row, "target": target} for target in self.targets])

    def send_next(self, target: str) -> bool:
        """Send the target's oldest due notice. Returns whether one was delivered or dropped."""
        import apprise

        due = select(notices).where(notices.c.target == target, notices.c.due_at <= self._clock().timestamp())
        with self._db.read() as connection:
            notice = connection.execute(due.order_by(notices.c.due_at).limit(1)).first()
        if notice is None:
            return False
        this, its_request = notices.c.seq == notice.seq, requests.c.id == notice.request_id
        with self._db.write() as connection:
            if connection.scalar(select(requests.c.status).where(its_request)) != notice.status:
                connection.execute(delete(notices).where(this))
                return True
            take = update(notices).where(this, notices.c.due_at == notice.due_at)
            if not connection.execute(take.values(due_at=self._clock().timestamp() + _SENDING)).rowcount:
                return False
        sent = bool(
            apprise.Apprise(self.targets[target]).notify(notice.body, notice.title, body_format="text")
        )
        attempts = notice.attempts + 1
        with self._db.write() as connection:
            if sent or attempts >= MAX_ATTEMPTS:
                connection.execute(delete(notices).where(this))
            else:
                retry_at = self._clock().timestamp() + min(2.0**notice.attempts, 300)
                connection.execute(update(notices).where(this).values(attempts=attempts, due_at=retry_at))
        if not sent:
            position = list(self.targets).index(target) + 1
            logger.warning("Entry %d of SIGNOFF_NOTIFY_URLS took no notice (attempt %d).", position, attempts)
        return sent


def _urls(text: str) -> list[str]:
    """Split as Apprise will split them, so that no two services share their retries."""
    if not text:
        return []
    from apprise.utils.parse import parse_urls  # slow to import

    return [url for word in text.split() for url in parse_urls(word.strip(",;"))]  # type: ignore[no-untyped-call]


def _worth_telling(event: Event, change: Change) -> bool:
    old, new = change.old, change.new
    if event.name == "opened":
        return new.status == "pending"
    if event.name in ("decided", "changed") and old:
        newly_needed = set(review.roles_missing(new)) - set(review.roles_missing(old))
        return new.status == "pending" and bool(newly_needed or event.data.get("dropped"))
    return event.name in _HEADLINES
