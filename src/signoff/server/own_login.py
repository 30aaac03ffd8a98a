"""Signoff's own login on the LangGraph API: the operator or an account, each with their own threads."""

import asyncio
from collections.abc import Iterable
from typing import Any

from langgraph_sdk import Auth

from signoff import entry
from signoff.core.request import Person
from signoff.errors import Forbidden, Unauthenticated
from signoff.web.access import account_holder

_OPERATOR = "signoff:operator"
# The server hands a handler only the user's permissions, so each list of a `Person` travels among them.
_MARKS = {"roles": "role:", "lent": "lent:", "acts_for": "for:", "ties": "tie:"}


def user_of(person: Person, with_roles: bool = True) -> dict[str, Any]:
    marks = ["signoff", *([_OPERATOR] if person.operator else [])]
    marks += [mark + value for field, mark in _MARKS.items() for value in getattr(person, field)]
    return {"identity": person.name, "permissions": marks if with_roles else []}


def person_of(user: Any, permissions: Iterable[str]) -> Person:
    permissions = list(permissions)
    lists: dict[str, Any] = {
        field: tuple(p.removeprefix(mark) for p in permissions if p.startswith(mark))
        for field, mark in _MARKS.items()
    }
    # Without `disable_studio_auth`, Studio skips `authenticate`. The guard has let it in as the operator.
    signoff = entry.chosen()
    in_studio = isinstance(user, Auth.types.StudioUser) and bool(signoff and signoff.people.login == "local")
    return Person(user.identity, operator=in_studio or _OPERATOR in permissions, **lists)


def _person(ctx: Auth.types.AuthContext) -> Person:
    return person_of(ctx.user, ctx.permissions)


def _own(ctx: Auth.types.AuthContext, value: Any = None) -> Auth.types.FilterType:
    """Filter by the caller as owner. With `value`, also overwrite the owner that the client has sent."""
    owner = {"owner": ctx.user.identity}
    if value is not None:
        if value.get("metadata") is None:
            value["metadata"] = {}
        value["metadata"].update(owner)
    return dict(owner)


def handlers() -> Auth:
    """Anything that has no handler here is denied."""
    auth = Auth()

    @auth.authenticate
    async def authenticate(headers: dict[Any, Any]) -> Any:
        header = headers.get(b"authorization") or headers.get("authorization")  # Aegra's keys are text
        text = header.decode("latin-1") if isinstance(header, bytes) else header
        try:
            return user_of((await asyncio.to_thread(lambda: account_holder(entry.current(), text))).person)
        except Unauthenticated as error:
            raise Auth.exceptions.HTTPException(401, str(error)) from None

    @auth.on
    async def deny(ctx: Auth.types.AuthContext, value: Any) -> bool:
        return _person(ctx).operator

    @auth.on(resources="assistants", actions=["read", "search"])
    async def read_assistants(ctx: Auth.types.AuthContext, value: Any) -> bool:
        return True  # with SIGNOFF_AUTH=tokens nobody can create one, so these are the served graphs

    @auth.on.threads.create
    async def create_thread(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType:
        # A copy arrives as a create without metadata. An admin could use it to take over anyone's thread.
        if "metadata" not in value and "admin" in _person(ctx).roles:
            raise Forbidden("An admin can read every thread, and so may copy none.")
        return _own(ctx, value)

    @auth.on(resources="threads", actions=["read", "search"])
    async def read_threads(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType | None:
        return None if _person(ctx).holds("admin") else _own(ctx)

    @auth.on(resources="threads", actions=["update", "create_run"])
    async def change_thread(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType:
        return _own(ctx, value)

    @auth.on.threads.delete
    async def delete_thread(ctx: Auth.types.AuthContext, value: Any) -> Auth.types.FilterType:
        return _own(ctx)

    return auth
