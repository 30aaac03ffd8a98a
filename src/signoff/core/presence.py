"""Whether the program that made a call over HTTP still asks about it. Nobody else can run that call."""

from datetime import UTC, datetime, timedelta

from signoff.core.request import Request

NOTED = timedelta(seconds=45)  # its asking is stored no more often than this
_GONE = timedelta(minutes=2)  # more than that and the longest wait of one look, added up


def last_seen(request: Request) -> datetime | None:
    """None unless the call is still to be claimed by such a program. A plan answers for its steps."""
    asks = request.origin.via == "http" and not request.origin.graph  # a graph pauses, and is woken
    if not asks or request.step or request.status not in ("pending", "approved"):
        return None
    noted = request.origin.details.get("seen_at")
    return datetime.fromtimestamp(noted, UTC) if noted else request.created_at


def silent_since(request: Request, now: datetime) -> datetime | None:
    seen = last_seen(request)
    return seen if seen and now - seen > _GONE else None
