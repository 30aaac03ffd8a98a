"""Loads and saves requests. A save also writes its audit events, notices and wake-up: all, or nothing."""

from sqlalchemy import Connection, bindparam, insert, select, text, update

from agent.approvals import audit, rules, wakeups
from agent.approvals.notices import Notices
from agent.approvals.queue import lane_of
from agent.approvals.request import Args, Request
from agent.approvals.tables import requests

Event = tuple[str, str, Args]  # what happened, who did it, and the details

_LOAD = select(requests.c.body).where(requests.c.id == bindparam("id"))
_INSERT = insert(requests)
_UPDATE = update(requests).where(requests.c.id == bindparam("key"))
_LANE = text("INSERT INTO signoff_lanes (lane) VALUES (:lane) ON CONFLICT DO NOTHING")


def load(connection: Connection, request_id: str) -> Request | None:
    body = connection.scalar(_LOAD, {"id": request_id})
    return None if body is None else Request.model_validate_json(body)


def save(
    connection: Connection,
    notices: Notices,
    old: Request | None,
    new: Request,
    *causes: Event,
    wake_in: float = 0,
) -> None:
    due, lane = rules.due_at(new), lane_of(new)
    row = {
        "status": new.status,
        "lane": lane,
        "due_at": due and due.timestamp(),
        "body": new.model_dump_json(),
    }
    if old and old.status == "pending" and new.status != "pending" and new.decisions != old.decisions:
        row["waited"] = (new.decisions[-1].at - new.created_at).total_seconds()
    if old is None:
        keys = ("id", "thread_id", "turn", "task", "fingerprint", "requester")
        connection.execute(_INSERT, {**row, **{key: getattr(new, key) for key in keys}})
    else:
        connection.execute(_UPDATE, {**row, "key": new.id})
    if lane and (old is None or lane != lane_of(old)):
        connection.execute(_LANE, {"lane": lane})

    if events := [*causes, *_consequences(old, new)]:
        audit.append(connection, new.id, *events)
        for event, _, _ in events:
            notices.queue(connection, new, event)
        if new.graph_id:
            wakeups.schedule(connection, new, wake_in)


def _consequences(old: Request | None, new: Request) -> list[Event]:
    """Derived from the change itself, so that no status can be reached off the record."""
    events: list[Event] = []
    if old is None:
        shown = {"name", "thread_id", "tool_call_id", "args", "policy_args", "hints", "facts", "description"}
        verdict = new.verdicts[0].model_dump(mode="json")
        data = {**new.model_dump(mode="json", include=shown), "rule": verdict["rule"], "verdict": verdict}
        events.append(("opened", new.requester, data))
    elif new.escalated_at != old.escalated_at:
        events.append(("escalated", "system", {"roles": rules.audience(new)}))
    if new.status == (old.status if old else "pending"):
        return events
    if new.status == "running":
        if old and old.status == "pending":  # approved and claimed in one step
            events.append(("approved", "system", {}))
        approvers = [vote.by for vote in rules.approving_votes(new)]
        details = {
            "args": new.args,
            "revision": new.revision,
            "approvers": approvers,
            "attempt": new.attempts,
        }
        return [*events, ("running", "system", details)]
    event = "released" if old and (old.status, new.status) == ("running", "approved") else new.status
    return [*events, (event, "system", {"result": new.result} if new.result else {})]
