"""Notices: queued in the ledger's transaction, and sent later so that they never hold up a run."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection

from signoff.core import review
from signoff.core.change import Change, Event
from signoff.core.escaping import visible
from signoff.core.request import Clock, Request, digest
from signoff.errors import SetupError
from signoff.ledger import messages
from signoff.ledger.database import Database
from signoff.ledger.outbox import Destination, Failure, Lease
from signoff.notify.routes import Router, Target, notice_targets, slack_targets
from signoff.settings import Settings

if TYPE_CHECKING:
    from apprise import Apprise

_BATCH = 1000  # notices in one message
_LISTED = 10  # of those, with a link of their own
_HEADLINES = {
    "opened": "Approval needed",
    "decided": "Approval needed again",
    "changed": "Approval needed again",
    "retracted": "Approval needed again",
    "escalated": "Escalated",
    "expired": "Expired",
    "unknown": "Outcome unknown",
}
_MAY_ASK_AGAIN = ("decided", "changed", "retracted")
# What may be said of a failure, by what Apprise logged. Its own words may quote the URL's secrets.
_CAUSES = {
    r"\b(?:error|status|code)[=: ]+([1-5]\d\d)\b": "it answered with HTTP {}",
    r"(?:\(|was refused: )([45]\d\d),? b['\"]": "the mail server answered with {}",
    r"CERTIFICATE_VERIFY_FAILED": "its certificate is not trusted",
    r"timed out": "it did not answer in time",
    r"Connection error|Socket Exception": "it cannot be reached",
}
_logged: ContextVar[list[str] | None] = ContextVar("signoff_apprise_logged", default=None)


class Notices:
    def __init__(self, db: Database, settings: Settings, clock: Clock, router: Router) -> None:
        self._clock, self._router = clock, router
        self._base, self._gather = settings.public_url.rstrip("/"), settings.notify_gather
        self._entries = notice_targets(settings)
        self._channels = {target.address for target in slack_targets(settings)}
        by_address = {entry.address: entry for entry in self._entries}
        self.targets = [_AppriseUrl(db, settings, entry) for entry in by_address.values()]

    def check(self) -> None:
        for entry in self._entries:
            if not _apprise(entry.address):
                raise SetupError(f"{entry.label} is not an Apprise URL.")

    def queue(self, connection: Connection, change: Change) -> None:
        request = change.new
        for event in change.events if self.targets or self._channels else ():
            if not (headline := _headline(event, change)):
                continue
            if self._channels and change.old and event.name != "expired":
                messages.queue_slack_notice(connection, request, self._channels, headline)
            title = f"{headline}: {subject_of(request)} ({request.risk} risk)"
            whom = [*review.audience(request), *_asked_again(event, change)] or [request.requester]
            agent = f"\nAgent: {visible(request.agent)}" if request.agent else ""
            body = f"{title}{agent}\nFor: {', '.join(whom)}\n{self._base}/inbox/{request.id}"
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
        current, cause = [notice for notice in batch if notice.current], None
        if current:
            logged: list[str] = []
            _logged.set(logged)
            if not _apprise(self._url).notify(*self._gathered(current), body_format="text"):
                cause = _cause(logged)
        failed = {notice.seq for notice in current} if cause else set()
        messages.notices_tried(self._db, {notice.seq for notice in batch} - failed, failed)
        if cause:
            raise Failure(cause)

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


def _apprise(url: str) -> "Apprise":
    from apprise import Apprise  # slow to import

    its = logging.getLogger("apprise")
    its.addFilter(_hold_back)
    its.disabled = False
    its.setLevel(logging.DEBUG)  # the cause of a failed connection is logged only there
    return Apprise(url)


def _hold_back(record: logging.LogRecord) -> bool:
    """Apprise logs URLs, secrets and all. So no handler gets its lines, and only `_cause` reads them."""
    line, logged = record.getMessage(), _logged.get()
    if logged is not None and (record.levelno >= logging.WARNING or line.startswith("Socket Exception")):
        logged.append(line)
    return False


def _cause(logged: list[str]) -> str:
    text = "\n".join(logged)
    for pattern, words in _CAUSES.items():
        if found := re.search(pattern, text):
            return words.format(*found.groups())
    return "Apprise could not deliver it"


def subject_of(request: Request) -> str:
    """Never a plan's title, which the model wrote, and which may quote arguments."""
    if request.plan:
        return f"a plan of {request.plan.size} step{'s' * (request.plan.size != 1)}"
    return (
        f"{request.call.name}, step {request.step.index + 1} of a plan" if request.step else request.call.name
    )


def starts_unless_stopped(request: Request) -> bool:
    """People must hear of a delay, or they could not object in it."""
    delayed = any(verdict.delay for verdict in request.review.verdicts)
    return delayed and request.status == "approved" and request.review.listed


def _headline(event: Event, change: Change) -> str | None:
    """None if the event calls for nobody."""
    old, new = change.old, change.new
    if new.step and event.name != "unknown":  # a plan speaks for its steps
        return None
    if new.plan and event.name in ("decided", "retracted"):  # if it needs someone anew, `changed` follows
        return None
    if event.name == "opened" and starts_unless_stopped(new):
        return "Starts unless stopped"
    if event.name in ("opened", *_MAY_ASK_AGAIN) and new.status != "pending":
        return None
    if event.name == "opened" and new.is_question:
        return "Question"
    if event.name in _MAY_ASK_AGAIN and old:
        newly_needed = set(review.roles_missing(new)) - set(review.roles_missing(old))
        if not (newly_needed or _asked_again(event, change)):
            return None
        if new.review.confirming and not old.review.confirming:
            return "Confirmation needed"
    return _HEADLINES.get(event.name)


def _asked_again(event: Event, change: Change) -> list[str]:
    """Whose approval the event took back. Whoever caused it is on the page already."""
    old, new = change.old, change.new
    if event.name == "decided" and old and new.review.confirming and not old.review.confirming:
        return [name for name in review.approvers(old) if name != event.actor]
    actors = {one.actor for one in change.events} if new.plan else ()
    return [name for name in event.data.get("dropped", ()) if name not in actors]
