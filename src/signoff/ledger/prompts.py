"""A user's message is shown with each request that follows it, and may hold the secret of only one."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, select, text, update

from signoff.core import masks, secrets
from signoff.core.request import Origin, Request
from signoff.ledger import search
from signoff.ledger.database import Database
from signoff.ledger.tables import requests

_SEALED = requests.c.body.like('%"sealed":{%')
_LISTED = select(requests.c.body).where(
    requests.c.thread_id == bindparam("conversation"), requests.c.lane.is_not(None)
)
SEALED_IN_TURN = (
    "SELECT body FROM signoff_requests WHERE thread_id = :conversation AND turn = :turn"
    """ AND body LIKE '%"sealed":{%'"""
)


def hide_in_earlier(connection: Connection, request: Request) -> None:
    """Take a new request's secrets out of the prompts of its conversation's earlier requests."""
    if not (request.call.sealed and (request.origin.via == "graph" or request.origin.graph)):
        return
    bodies = connection.scalars(_LISTED, {"conversation": request.origin.conversation}).all()
    for old in map(Request.model_validate_json, bodies):
        if (new := old.but(origin=_without(old.origin, secrets.texts(request.call)))) != old:
            connection.execute(
                update(requests).where(requests.c.id == old.id).values(body=new.model_dump_json())
            )
            search.keep(connection, old, new)


def without_secrets_of_turn(connection: Connection, origin: Origin) -> Origin:
    bodies = connection.scalars(
        text(SEALED_IN_TURN), {"conversation": origin.conversation, "turn": origin.turn}
    )
    return _without(origin, secrets.texts(*(Request.model_validate_json(body).call for body in bodies)))


def _without(origin: Origin, texts: list[str]) -> Origin:
    return origin.but(prompt=masks.scrub(origin.prompt, texts))


def secrets_by_conversation(db: Database, conversations: Sequence[str]) -> defaultdict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    with db.read() as connection:
        query = select(requests.c.body).where(requests.c.thread_id.in_(conversations), _SEALED)
        for request in map(Request.model_validate_json, connection.scalars(query)):
            found[request.origin.conversation] += secrets.texts(request.call)
    return found


def erased_with_secrets(db: Database, conversations: Sequence[str]) -> dict[str, set[str]]:
    """The conversations that may hold secrets which the ledger has erased, each with the tools known to."""
    found: dict[str, set[str]] = {}
    erased = requests.c.erased_at.is_not(None), requests.c.body.not_like('%"had_secrets":false%')
    with db.read() as connection:
        query = select(requests.c.body).where(requests.c.thread_id.in_(conversations), *erased)
        for request in map(Request.model_validate_json, connection.scalars(query)):
            tools = found.setdefault(request.origin.conversation, set())
            if request.erased and request.erased.had_secrets:
                tools.add(request.call.name)
    return found
