"""Notices: queued in the ledger's transaction, and sent later so that they never hold up a run."""

import logging
import time

from sqlalchemy import Connection, delete, insert, select, update

from agent.approvals import rules
from agent.approvals.request import Request, digest
from agent.approvals.tables import notices
from agent.db import Database
from agent.errors import SetupError
from agent.settings import Settings

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 300  # about a day
_SENDING = 60  # seconds for which a notice belongs to one sender
_HEADLINES = {
    "opened": "Approval needed",
    "escalated": "Escalated",
    "expired": "Expired",
    "unknown": "Outcome unknown",
}


class Notices:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._base = settings.public_url.rstrip("/")
        # The URLs hold secrets, so the queue names each by its digest.
        self.targets = {digest(url): url for url in settings.notify_urls.get_secret_value().split()}

    def check(self) -> None:
        for position, url in enumerate(self.targets.values(), start=1):
            import apprise

            logging.getLogger("apprise").disabled = True  # it logs URLs, secrets and all
            if not apprise.Apprise().add(url):
                raise SetupError(f"SIGNOFF_NOTIFY_URLS: entry {position} is not an Apprise URL.")

    def queue(self, connection: Connection, request: Request, event: str) -> None:
        if not self.targets or event not in _HEADLINES or (event == "opened" and request.status != "pending"):
            return
        headline = "Question" if request.is_question and event == "opened" else _HEADLINES[event]
        title = f"{headline}: {request.name} ({request.risk} risk)"
        body = f"{title}\nFor: {', '.join(rules.audience(request)) or request.requester}"
        row = {"title": title, "body": f"{body}\n{self._base}/inbox/{request.id}", "attempts": 0}
        connection.execute(
            insert(notices), [{**row, "target": t, "due_at": time.time()} for t in self.targets]
        )

    def send_next(self, target: str) -> bool:
        """Send the target's oldest due notice. Returns whether one was delivered."""
        import apprise

        due = select(notices).where(notices.c.target == target, notices.c.due_at <= time.time())
        with self._db.read() as connection:
            notice = connection.execute(due.order_by(notices.c.due_at).limit(1)).first()
        if notice is None:
            return False
        this = notices.c.seq == notice.seq
        with self._db.write() as connection:
            take = update(notices).where(this, notices.c.due_at == notice.due_at)
            if not connection.execute(take.values(due_at=time.time() + _SENDING)).rowcount:
                return False
        sent = bool(
            apprise.Apprise(self.targets[target]).notify(notice.body, notice.title, body_format="text")
        )
        attempts = notice.attempts + 1
        with self._db.write() as connection:
            if sent or attempts >= MAX_ATTEMPTS:
                connection.execute(delete(notices).where(this))
            else:
                retry_at = time.time() + min(2.0**notice.attempts, 300)
                connection.execute(update(notices).where(this).values(attempts=attempts, due_at=retry_at))
        if not sent:
            position = list(self.targets).index(target) + 1
            logger.warning("Entry %d of SIGNOFF_NOTIFY_URLS took no notice (attempt %d).", position, attempts)
        return sent
