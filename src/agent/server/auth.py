"""Who may do what on the LangGraph API. Anything that has no handler here is denied."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph_sdk import Auth

from agent import host
from agent.approvals.place import SERVED
from agent.approvals.request import Person
from agent.errors import Forbidden, SignoffError, Unauthenticated
from agent.host import aegra
from agent.server import door
from agent.server.identity import identify
from agent.server.services import ledger

auth = Auth()

_INTERNAL, _OPERATOR, _ROLE = "signoff:internal", "signoff:operator", "role:"


@contextmanager
def _as_http() -> Iterator[None]:
    try:
        yield
    except SignoffError as error:
        raise Auth.exceptions.HTTPException(error.status, str(error)) from None


@auth.authenticate
async def authenticate(headers: dict[Any, Any]) -> Auth.types.MinimalUserDict:
    header = headers.get(b"authorization") or headers.get("authorization")  # Aegra's keys are text
    try:
        caller = await asyncio.to_thread(
            identify, header.decode("latin-1") if isinstance(header, bytes) else header
        )
    except Unauthenticated as error:
        raise Auth.exceptions.HTTPException(401, str(error)) from None
    marks = {SERVED: True, _INTERNAL: caller.internal, _OPERATOR: caller.person.operator}
    permissions = [mark for mark, held in marks.items() if held] + [
        _ROLE + role for role in caller.person.roles
    ]
    return {"identity": caller.person.name, "permissions": permissions}


def _person(ctx: Auth.types.AuthContext) -> Person:
    roles = tuple(p.removeprefix(_ROLE) for p in ctx.permissions if p.startswith(_ROLE))
    return Person(ctx.user.identity, roles, operator=_OPERATOR in ctx.permissions)


def _own(ctx: Auth.types.AuthContext, value: Any = None) -> Auth.types.FilterType:
    """Limit an action to the caller's own things, and stamp what it writes, so no owner is forged."""
    owner = {"owner": ctx.user.identity}
    if value is not None:
        if value.get("metadata") is None:
            value["metadata"] = {}
        value["metadata"].update(owner)
    return dict(owner)


async def _look_again(value: Any) -> None:
    """A change to a paused thread can leave a request with nothing waiting for it."""
    if value.get("thread_id"):
        with _as_http():
            await asyncio.to_thread(ledger().wakeups.nudge, str(value["thread_id"]))


@auth.on
async def deny(ctx: Auth.types.AuthContext, value: Any) -> bool:
    return _person(ctx).operator


@auth.on(resources="assistants", actions=["read", "search"])
async def read_assistants(ctx: Auth.types.AuthContext, value: Any) -> bool:
    return True  # under tokens nobody can create one, so these are the served graphs


@auth.on.threads.create
async def create_thread(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType:
    with _as_http():
        # A copy is a read and then a create without metadata, and an admin may read what is not theirs.
        if "metadata" not in value and "admin" in _person(ctx).roles:
            raise Forbidden("An admin can read every thread, and so may copy none.")
        await door.check_claim(ctx.user.identity, value.get("thread_id"))
    return _own(ctx, value)


@auth.on(resources="threads", actions=["read", "search"])
async def read_threads(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType | None:
    return None if _person(ctx).holds("admin") else _own(ctx)


@auth.on.threads.update
async def update_thread(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType:
    await _look_again(value)
    return _own(ctx, value)


@auth.on.threads.delete
async def delete_thread(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType:
    await _look_again(value)
    return _own(ctx)


@auth.on.threads.create_run
async def create_run(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType:
    if not aegra.admitted():
        with _as_http():
            await door.admit(_person(ctx), host.NewRun(value), internal=_INTERNAL in ctx.permissions)
    return _own(ctx, value)
