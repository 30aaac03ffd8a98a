"""Who is calling."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy import text

from agent import host
from agent.approvals.request import LOCAL, Person
from agent.errors import Unauthenticated
from agent.server.services import ledger

COOKIE = "signoff_session"


@dataclass(frozen=True)
class Caller:
    person: Person
    internal: bool = False  # this process, acting for a thread's owner
    by_cookie: bool = False


def identify(authorization: str | None, cookie: str | None = None) -> Caller:
    """Looks in the database each time, so a removal holds at once and an outage gives 503."""
    scheme, _, token = (authorization or "").strip().partition(" ")
    token = token.strip() if scheme.lower() == "bearer" else ""
    if owner := host.acting_for(token):
        return Caller(Person(owner), internal=True)
    if ledger().settings.auth == "local":
        with ledger().db.read() as connection:
            connection.execute(text("SELECT 1"))
        return Caller(LOCAL)
    if token and (person := ledger().accounts.by_token(token)):
        return Caller(person)
    if cookie and not authorization and (person := ledger().accounts.by_session(cookie)):
        return Caller(person, by_cookie=True)
    if token:
        raise Unauthenticated("That token is not valid. It may have been rotated or removed.")
    raise Unauthenticated("Sign in, or send the header Authorization: Bearer <token>.")


async def _person(request: Request) -> Person:
    caller: Caller = request.scope["signoff.caller"]  # put there by the guard
    return caller.person


Me = Annotated[Person, Depends(_person)]
