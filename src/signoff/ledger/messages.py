"""What the outbox's destinations keep: notices to send, Slack's messages, and clicks with their replies."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update

from signoff.core.proposals import step_id
from signoff.core.request import Request
from signoff.ledger.database import Database
from signoff.ledger.outbox import LONGEST_PAUSE
from signoff.ledger.tables import notices, requests, slack_messages, summaries
from signoff.ledger.tables import slack_clicks as clicks

_MAX_ATTEMPTS = 86400 // LONGEST_PAUSE  # a notice is tried for about a day
_CLICKS_KEPT = 900  # seconds. Three times as long as a click's signature is valid


# Notices


def queue_notice(
    connection: Connection, request: Request, targets: Collection[str], title: str, body: str, due_at: float
) -> None:
    row = {"title": title, "body": body, "request_id": request.id, "status": request.status, "due_at": due_at}
    connection.execute(insert(notices), [{**row, "attempts": 0, "target": target} for target in targets])


def notices_due(connection: Connection, target: str, now: float, limit: int) -> Sequence[Row[Any]]:
    """A notice that is due takes the later ones along. It is `current` unless its request has moved on."""
    its = notices.c.target == target
    if not connection.scalar(select(notices.c.seq).where(its, notices.c.due_at <= now).limit(1)):
        return []
    status = select(requests.c.status).where(requests.c.id == notices.c.request_id).scalar_subquery()
    found = select(notices, (status == notices.c.status).label("current")).where(its)
    # Those that have failed least come first, so that one which is always refused holds up no other.
    rows = connection.execute(found.order_by(notices.c.attempts, notices.c.seq).limit(limit))
    return sorted(rows, key=lambda row: row.seq)


def notices_tried(db: Database, done: Collection[int], failed: Collection[int]) -> None:
    failures = notices.c.seq.in_(failed)
    with db.write() as connection:
        connection.execute(update(notices).where(failures).values(attempts=notices.c.attempts + 1))
        given_up = failures & (notices.c.attempts >= _MAX_ATTEMPTS)
        connection.execute(delete(notices).where(notices.c.seq.in_(done) | given_up))


# Webhooks


def plans_of(connection: Connection, request_ids: Collection[str]) -> dict[str, str]:
    """The plan's id, for each of these requests that is a plan or a step of one."""
    firsts = [step_id(one, 0) for one in request_ids]  # a request is a plan if it has a first step
    steps = requests.c.id.in_([*request_ids, *firsts]), requests.c.step_group.is_not(None)
    rows = connection.execute(select(requests.c.id, requests.c.batch).where(*steps))
    return {key: row.batch for row in rows for key in row}


def agents_of(connection: Connection, request_ids: Collection[str]) -> dict[str, str]:
    """A plan has no summary, so its first step speaks for it."""
    ids = [*request_ids, *(step_id(one, 0) for one in request_ids)]
    rows = connection.execute(select(summaries.c.id, summaries.c.agent).where(summaries.c.id.in_(ids)))
    agents = {row.id: row.agent for row in rows}
    return {one: agents.get(one) or agents.get(step_id(one, 0), "") for one in request_ids}


# Slack's messages: one for each request and channel


def _message(channel: str, request_id: str) -> ColumnElement[bool]:
    return (slack_messages.c.channel == channel) & (slack_messages.c.request_id == request_id)


def slack_message(db: Database, channel: str, request_id: str) -> Row[Any] | None:
    """`ts` is Slack's id for it, and `shown` a digest of what it shows, or None if that is not known."""
    with db.read() as connection:
        return connection.execute(select(slack_messages).where(_message(channel, request_id))).first()


def open_in_slack(db: Database, channel: str) -> list[str]:
    """The ids of the requests whose messages may still change."""
    its = select(slack_messages.c.request_id).where(slack_messages.c.channel == channel)
    with db.read() as connection:
        return list(connection.scalars(its.where(slack_messages.c.open)))


def add_slack_message(connection: Connection, channel: str, request_id: str, ts: str) -> None:
    connection.execute(
        insert(slack_messages).values(channel=channel, request_id=request_id, ts=ts, open=True)
    )


def queue_slack_notice(
    connection: Connection, request: Request, channels: Collection[str], headline: str
) -> None:
    """For the channels that have its message. In any other, the message itself will be the news."""
    has_it = slack_messages.c.channel.in_(channels), slack_messages.c.request_id == request.id
    if found := connection.scalars(select(slack_messages.c.channel).where(*has_it)).all():
        queue_notice(connection, request, found, headline, "", 0)


def slack_notices(db: Database, channel: str, request_id: str) -> Sequence[Row[Any]]:
    its = select(notices).where(notices.c.target == channel, notices.c.request_id == request_id)
    with db.read() as connection:
        return connection.execute(its.order_by(notices.c.seq)).all()


def update_slack_message(connection: Connection, channel: str, request_id: str, **values: Any) -> None:
    connection.execute(update(slack_messages).where(_message(channel, request_id)).values(values))


def forget_slack_message(connection: Connection, channel: str, request_id: str) -> None:
    connection.execute(delete(slack_messages).where(_message(channel, request_id)))


# Recent clicks in Slack, so that none counts twice, and what each person is still to be told of theirs


def add_click(db: Database, id: str, channel: str, member: str, reply: str, at: float, delay: float) -> bool:
    """Returns whether the click is new. Only then is `reply` queued."""
    row = {"id": id, "at": at, "channel": channel, "member": member, "reply": reply, "due_at": at + delay}
    with db.write() as connection:
        if new := not connection.scalar(select(clicks.c.id).where(clicks.c.id == id)):
            connection.execute(insert(clicks).values(row))
    return new


def set_reply(db: Database, id: str, reply: str | None, due_at: float = 0, was: str | None = None) -> None:
    """With `was`, only if the click has got no other reply since that one was read."""
    this = update(clicks).where(clicks.c.id == id, *([clicks.c.reply == was] if was else []))
    with db.write() as connection:
        connection.execute(this.values(reply=reply, due_at=due_at))


def next_click(connection: Connection, now: float) -> Sequence[Row[Any]]:
    """The oldest that has `expired`, or whose reply is due."""
    expired, due = clicks.c.at < now - _CLICKS_KEPT, clicks.c.reply.is_not(None) & (clicks.c.due_at <= now)
    found = select(clicks, expired.label("expired")).where(expired | due)
    return connection.execute(found.order_by(clicks.c.at).limit(1)).all()


def forget_expired_clicks(db: Database, now: float) -> None:
    with db.write() as connection:
        connection.execute(delete(clicks).where(clicks.c.at < now - _CLICKS_KEPT))
