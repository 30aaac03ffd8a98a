"""`protect`, which puts Signoff behind a project's own `Auth`, and `auth`, for a project that has none."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Literal
from uuid import UUID, uuid4, uuid5

from langgraph_sdk import Auth
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from signoff import entry
from signoff.core.request import Person
from signoff.core.review import check_may_act
from signoff.errors import Forbidden, SetupError, SignoffError
from signoff.gateway.admission import check_may_call
from signoff.identity.callers import Caller, acting_as
from signoff.langgraph import private
from signoff.langgraph.api import Json
from signoff.server import own_login, resumes
from signoff.server.runs import NewRun

_READS = ("read", "search", "get", "list_namespaces")
_REFUSED = "You may not start this run."
_ASSISTANTS = UUID(
    "6ba7b821-9dad-11d1-80b4-00c04fd430c8"
)  # both servers derive a graph's assistant id from it
Roles = Callable[[Any], Iterable[str] | Awaitable[Iterable[str]] | None]


def protect(auth: Auth, *, roles: Roles | None = None, header: str = "authorization") -> Auth:
    """The same login and handlers, which now also guard Signoff's routes and record who decides.

    Args:
        roles: Takes the user that `authenticate` returned, and gives their roles. Default: `permissions`.
        header: Where `authenticate` reads its credential. A token from the sign-in page or the command line
            is handed to it there.
    """
    if not isinstance(auth, Auth):
        raise SetupError("protect() takes the project's langgraph_sdk.Auth object.")
    return auth if isinstance(auth, Protected) else Protected(auth, "project", roles, header)


class Protected(Auth):
    def __init__(
        self,
        inner: Auth,
        login: Literal["own", "project"],
        roles: Roles | None = None,
        header: str = "authorization",
    ) -> None:
        super().__init__()
        self.signoff_login, self._inner, self._roles, self._header = login, inner, roles, header.lower()

        async def authenticate(headers: Any, scope: Any = None) -> Any:  # Aegra passes only the headers
            return await self._authenticate(headers, scope)

        async def on_event(ctx: Auth.types.AuthContext, value: Any) -> Any:
            try:
                return await self._on_event(ctx, value)
            except SignoffError as error:
                raise Auth.exceptions.HTTPException(
                    error.status, str(error), {"x-signoff-code": error.code}
                ) from None

        super().authenticate(authenticate)
        self.on(on_event)
        self.on = inner.on  # a handler that is added after `protect` must not take the place of Signoff's

    def authenticate(self, fn: Any) -> Any:
        return self._inner.authenticate(fn)

    # Who is calling

    async def _authenticate(self, headers: Any, scope: Any) -> Any:
        if caller := acting_as.get():
            user = caller.user or own_login.user_of(caller.person, self.signoff_login == "own")
            return user if isinstance(user, dict) else (list(caller.permissions), user)
        if scope is None:
            return await self._their_authenticate(*_from_headers(self._their_authenticate, headers))
        credentials, user = await self.backend.authenticate(HTTPConnection(scope))
        return credentials.scopes, user

    @property
    def _their_authenticate(self) -> Callable[..., Any]:
        if (found := private.authenticator_of(self._inner)) is None:
            raise SetupError("The Auth that was given to protect() has no @auth.authenticate handler.")
        return found

    @cached_property
    def backend(self) -> Any:
        return private.dev_server_login(self._their_authenticate)

    def with_token(self, connection: HTTPConnection, token: str) -> HTTPConnection:
        """A copy of the request that has the token, if there is one, where `authenticate` reads it."""
        scope = {**connection.scope, "headers": list(connection.scope["headers"])}
        if token:
            MutableHeaders(scope=scope)[self._header] = (
                f"Bearer {token}" if self._header == "authorization" else token
            )
        return HTTPConnection(scope)

    async def person(self, user: Any, permissions: Iterable[str]) -> Person:
        if self.signoff_login == "own":
            return own_login.person_of(user, permissions)
        if isinstance(user, Auth.types.StudioUser) or not getattr(user, "is_authenticated", True):
            return Person(user.identity)  # the dev server lets anyone in as Studio's user
        held: Any = permissions if self._roles is None else await asyncio.to_thread(self._roles, user)
        held = await held if inspect.isawaitable(held) else held
        names = [held] if isinstance(held, str) else held or ()
        person = Person(user.identity, tuple(str(name).strip().lower() for name in names))
        # Roles are remembered in memory, so with several processes one of them could be out of date.
        signoff = entry.chosen()
        decides = signoff and signoff.server and not (signoff.server.shared or signoff.remote)
        if signoff and decides and signoff.people.is_news(person):
            await asyncio.to_thread(signoff.people.saw, person)
        return person

    # What they may do

    async def _their_answer(self, ctx: Auth.types.AuthContext, value: Any) -> Any:
        acting = acting_as.get()
        # The waker skips the handlers, because a decision must be carried out even if the thread's owner has
        # lost access since. Creating a thread is the exception: the handler adds the metadata for its owner.
        if acting and acting.skips_handlers and (ctx.resource, ctx.action) != ("threads", "create"):
            return acting.thread_filter if ctx.resource == "threads" else None
        if ctx.action in ("create", "create_run", "update") and value.get("metadata", {}) is None:
            value["metadata"] = {}  # Aegra passes None, where a handler for the dev server expects a dict
        handler = private.handler_of(self._inner, ctx.resource, ctx.action)
        return await handler(ctx=ctx, value=value) if handler else None

    async def _on_event(self, ctx: Auth.types.AuthContext, value: Any) -> Any:
        if ctx.action in _READS:
            return await self._their_answer(ctx, value)
        caller = acting_as.get() or Caller(await self.person(ctx.user, ctx.permissions), ctx.user)
        check_may_act(caller.person)  # `Guard` checks this only under Signoff's own login
        if self.signoff_login == "own":
            check_may_call(caller.person)
        answer = await self._their_answer(ctx, value)
        server = (signoff := entry.chosen()) and signoff.server
        if answer is False or ctx.resource != "threads" or not server:
            return answer
        allowed = answer if isinstance(answer, dict) else None
        if ctx.action in ("update", "delete"):
            await resumes.look_again(server, value.get("thread_id"))
            return answer
        if ctx.action == "create":
            await resumes.check_owner(server, caller, value.get("thread_id"), allowed)
        elif not resumes.prepared.get():
            await resumes.prepare_run(server, caller, NewRun(value), allowed)
        return answer

    async def may_create_run(self, caller: Caller, body: Json) -> Json | None:
        """For Aegra, where a resume is recorded before the server asks the handler. Returns its filter."""
        if caller.skips_handlers or not body.get("command"):
            return None
        user = caller.user or own_login.user_of(caller.person, self.signoff_login == "own")
        value = {**body, "metadata": dict(body.get("metadata") or {})}
        return await self._ask(user, user.get("permissions", []), "create_run", value)

    async def check_may_run(self, caller: Caller, graph_id: str, via: str) -> None:
        """Asks the handlers what the server would ask for a new thread and a run in it. Neither is made."""
        thread_id, marks = uuid4(), {"graph_id": graph_id, "signoff_via": via}
        thread = {"thread_id": thread_id, "metadata": dict(marks), "if_exists": "raise"}
        run = {
            "thread_id": thread_id,
            "assistant_id": uuid5(_ASSISTANTS, graph_id),
            "run_id": uuid4(),
            "status": "pending",
            "metadata": dict(marks),
            "prevent_insert_if_inflight": False,
            "multitask_strategy": "reject",
            "if_not_exists": "reject",
            "after_seconds": 0,
            "kwargs": {"input": None, "command": None, "config": {"configurable": {}}, "context": {}},
        }
        await self._ask(caller.user, caller.permissions, "create", thread)
        await self._ask(caller.user, caller.permissions, "create_run", run)

    async def _ask(
        self, user: Any, permissions: Iterable[str], action: Literal["create", "create_run"], value: Json
    ) -> Json | None:
        ctx = Auth.types.AuthContext(
            user=private.as_user(user) if isinstance(user, dict) else user,
            permissions=list(permissions),
            resource="threads",
            action=action,
        )
        try:
            answer = await self._their_answer(ctx, value)
        except (Auth.exceptions.HTTPException, HTTPException, AssertionError) as error:
            raise Forbidden(str(getattr(error, "detail", error)) or _REFUSED) from None
        if answer is False:
            raise Forbidden(_REFUSED)
        return answer if isinstance(answer, dict) else None


def _from_headers(authenticate: Callable[..., Any], headers: Json) -> Iterator[Any]:
    """Aegra passes the headers as the one argument. The dev server goes by each parameter's name."""
    for n, name in enumerate(inspect.signature(authenticate).parameters):
        if name == "authorization":
            yield headers.get("authorization")
        elif name == "headers" or n == 0:
            yield headers
        else:
            return


auth: Auth = Protected(own_login.handlers(), "own")
