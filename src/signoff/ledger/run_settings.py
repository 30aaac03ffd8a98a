"""The settings of the run that made a request, kept while it waits. They may be secret: never show them."""

from sqlalchemy import Connection, bindparam, delete, insert, select

from signoff.core.request import OPEN, Request
from signoff.ledger.database import Database
from signoff.ledger.tables import requests, run_settings

_DROP = delete(run_settings).where(run_settings.c.request_id == bindparam("id"))


def keep(connection: Connection, request: Request, data: str) -> None:
    row = {"request_id": request.id, "thread_id": request.origin.conversation, "data": data}
    connection.execute(insert(run_settings), row)


def drop(connection: Connection, request_id: str) -> None:
    connection.execute(_DROP, {"id": request_id})


def of_conversation(db: Database, conversation: str) -> str | None:
    """Those of its newest request that has any."""
    query = select(run_settings.c.data).where(run_settings.c.thread_id == conversation)
    with db.read() as connection:
        data: str | None = connection.scalar(query.order_by(run_settings.c.seq.desc()).limit(1))
    return data


def drop_ended(connection: Connection, conversation: str) -> None:
    waiting = select(requests.c.id).where(requests.c.thread_id == conversation, requests.c.status.in_(OPEN))
    ended = run_settings.c.thread_id == conversation, run_settings.c.request_id.not_in(waiting)
    connection.execute(delete(run_settings).where(*ended))
