"""Signoff inside a LangGraph server: its graphs, its login, and its threads."""

import asyncio
import json
import logging
import os
import re
import time
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

import httpx
from langchain_core.tools import BaseTool
from starlette.applications import Starlette
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signoff.core.request import Args, Person
from signoff.core.tools import Tool
from signoff.deployment import Signoff
from signoff.errors import Forbidden, NotFound, SetupError, Unauthenticated, Unavailable
from signoff.gateway.offers import Tools
from signoff.identity.callers import Caller
from signoff.langgraph import discovery, private, wiring
from signoff.langgraph.api import Api, ThreadState
from signoff.langgraph.tool import gated
from signoff.ledger import discards, restores
from signoff.ledger.remote import RemoteLedger, RemoteWakeups
from signoff.ledger.wakeups import LEASE_SECONDS, Wakeup, Wakeups
from signoff.server.auth import Protected
from signoff.server.host import Host, Job
from signoff.server.reconcile import ThreadView
from signoff.server.resumes import first_run
from signoff.server.waker import BATCH, Waker
from signoff.threads import in_thread
from signoff.web.chat_queue import Courier

logger = logging.getLogger(__name__)

T = TypeVar("T")
_THREAD = re.compile(r"/threads/([^/]+)")
_LOOK_TIMEOUT = LEASE_SECONDS * 0.8


class GraphServer(Host):
    """It is the deployment's `server`, and the waker's `Threads`. The defaults suit `langgraph-api`."""

    rows_hold_messages = True
    auth: Protected
    graphs: discovery.Graphs

    def __init__(self, signoff: Signoff, app: Starlette) -> None:
        super().__init__(signoff, app)
        self.heartbeat = time.monotonic()
        self._waker = Waker(signoff, self)
        self._courier = Courier(signoff)
        self.recovered = asyncio.Event()
        self._head: tuple[int, str] | None = None

    def install(self) -> None:
        """Call on import, before the server loads its threads or takes a run from its queue."""
        self.app.add_middleware(_Deletions, wakeups=self.signoff.wakeups)
        self.serve(os.environ.get("LANGGRAPH_API_URL") or "a LangGraph server", self.gated_tools)

    def serve(self, address: str, tools: Tools) -> None:
        if self.signoff.remote:  # the inbox and the ledger's jobs are on that server, so only the waker runs
            self.signoff.remote.check_is_not(address)
            self.run_beside_app()
        else:
            super().serve(address, tools)

    def prepare_ledger(self) -> None:
        if (remote := self.signoff.remote) is None:
            return super().prepare_ledger()
        if self.signoff.settings.policy:
            logger.warning("SIGNOFF_POLICY is not used. With SIGNOFF_SERVER, that server's policy decides.")
        try:
            remote.check_access()
        except Unavailable as error:
            logger.warning("%s No gated call starts until it is back.", error)
        return None

    async def start(self) -> None:
        self.signoff.server = self  # a server may import its app twice, and starts only one of them
        self._loop = asyncio.get_running_loop()
        await asyncio.to_thread(self._check_wiring)
        await super().start()

    def _check_wiring(self) -> None:
        auth = private.served_auth()
        self.graphs = self.served_graphs()
        if auth is None and self.signoff.remote:  # nothing is decided here, so it needs no login
            self.signoff.people.login = "project"
            return
        if not wiring.is_protected(auth):
            line = wiring.AUTH_LINE if auth is None else wiring.PROTECT_LINE
            raise SetupError(f"Signoff's app would serve the inbox with no login and no roles. Add {line}.")
        self.auth = auth
        if auth.signoff_login == "project":
            self.signoff.people.login = "project"
        self.signoff.tools.search_with(self._tools_of)

    def jobs(self) -> Iterator[Job]:
        yield self._wake_due, 0.4 if self.signoff.remote else 0.1
        if self.signoff.remote:
            yield partial(self._after_an_outage, self.signoff.remote), 0.5
            return
        yield self._courier.step, 0.25
        yield self._discard_next, 1
        yield partial(asyncio.to_thread, self._note_head), 0.5
        yield from super().jobs()

    def _note_head(self) -> None:
        if self.recovered.is_set():
            self._head = restores.note_head(self.signoff.db, self._head)

    # Graphs and their tools

    def served_graphs(self) -> discovery.Graphs:
        return dict(json.loads(os.environ.get("LANGSERVE_GRAPHS") or "{}"))

    @property
    def default_graph(self) -> str:
        return "agent" if "agent" in self.graphs else next(iter(self.graphs), "agent")

    def _tools_of(self, graph_id: str, build: bool) -> Iterator[Tool]:
        for name in [graph_id] if graph_id in self.graphs else self.graphs:
            try:
                found = discovery.tools_of(self.graphs, name, build=build)
                yield from (gated(one.tool).spec.within(self.signoff) for one in found if one.passes_the_gate)
            except SetupError as error:
                logger.warning("%s Its requests can be edited once their threads have run again.", error)

    def gated_tools(self) -> Iterator[BaseTool]:
        for name in self.graphs:
            try:
                found = discovery.tools_of(self.graphs, name, build=True)
            except SetupError as error:  # a factory may need a run's config
                logger.warning("%s MCP clients get only the tools that its code names.", error)
                found = discovery.tools_of(self.graphs, name, build=False)
            yield from (one.tool for one in found if one.passes_the_gate)

    # The project's own login

    async def project_caller(self, connection: HTTPConnection, token: str) -> Caller:
        try:
            credentials, user = await self.login().authenticate(self.auth.with_token(connection, token))
        except SetupError:
            raise
        except Exception as error:  # however it refuses, nobody is let in; its text may quote the credential
            logger.debug("The project's authenticate refused a caller with %s.", type(error).__name__)
            raise Unauthenticated("Sign in, or send a credential that this project's login takes.") from None
        if not user.is_authenticated:
            raise Unauthenticated("Sign in: this project's login takes you for an anonymous visitor.")
        permissions = tuple(credentials.scopes)
        return Caller(await self.auth.person(user, permissions), self.plain_user(user), permissions)

    async def check_may_run(self, caller: Caller, via: str) -> None:
        """An MCP client gets every graph's tools, so it needs them all. An HTTP caller brings its own."""
        if via == "mcp":
            for graph_id in await asyncio.to_thread(self._graphs_with_tools):
                await self.auth.check_may_run(caller, graph_id, via)
            return
        *others, last = list(self.graphs) or [self.default_graph]
        for graph_id in others:
            with suppress(Forbidden):
                await self.auth.check_may_run(caller, graph_id, via)
                return
        await self.auth.check_may_run(caller, last, via)

    def _graphs_with_tools(self) -> list[str]:
        return [name for name in self.graphs if self.signoff.tools.any_in(name)] or [self.default_graph]

    def login(self) -> Any:
        """The Starlette backend through which this server calls `authenticate`."""
        return self.auth.backend

    def plain_user(self, user: Any) -> Any:
        """A user from `login`, in a form that `authenticate` may return."""
        return user

    # Threads. The server's handlers belong to its event loop, so a worker thread hands its calls over.

    def _on_loop(self, work: Awaitable[T], timeout: float) -> T:
        return asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, timeout), self._loop).result()

    def api_as(self, name: str, user: Any = None) -> Api:
        """For Signoff's own work, which the auth handlers have no say in."""
        return Api(self, Caller(Person(name), user, skips_handlers=True))

    def read_thread(self, thread_id: str, requester: str) -> list[Args] | None:
        # Signoff's own login lets an admin read every thread. A project's handlers decide for themselves.
        owner = None if self.signoff.people.login == "project" else requester
        return self._on_loop(Api(self, Caller(Person(requester))).messages(thread_id, owner), 10)

    def delete_thread(self, thread_id: str, requester: str) -> None:
        # Shielded, so that a slow deletion is not cut off half done.
        async def delete() -> None:
            await asyncio.shield(Api(self, Caller(Person(requester))).delete(thread_id))

        self._on_loop(delete(), 60)

    # Waking

    async def recover(self) -> None:
        """Mend what a crash has left of the threads. It runs before the first wake-up, until it succeeds."""

    async def adopt_paused(self) -> None:
        """Have the waker look at paused threads that the ledger has no reason to wake."""

    async def _after_an_outage(self, remote: RemoteLedger) -> None:
        if not (self.recovered.is_set() and (remote.was_away or remote.stranded)):
            return
        await asyncio.to_thread(remote.ping)
        for thread_id, call in list(remote.stranded.items()):
            wakeup = Wakeup(thread_id, call.owner, call.graph_id)
            if (thread := await in_thread(self.view, wakeup)).status == "busy":
                continue
            try:
                if thread.status == "failed" and any(task in call.place for task in thread.tasks):
                    await in_thread(self.wake, wakeup, thread, ())
            finally:
                if remote.stranded[thread_id] is call:
                    del remote.stranded[thread_id]
        if remote.was_away:  # it may have been restored from a backup meanwhile
            remote.was_away = False
            await self.adopt_paused()

    async def _wake_due(self) -> bool:
        if not self.recovered.is_set():
            await self.recover()
            self.recovered.set()
        self.heartbeat = time.monotonic()
        if self.signoff.executor.stopping:
            return False
        due = await in_thread(self._waker.due)
        # Every look must have ended before the next round, also when one of them raises.
        looks = [in_thread(self._waker.look, wakeup) for wakeup in due]
        for error in filter(None, await asyncio.gather(*looks, return_exceptions=True)):
            raise error
        return len(due) == BATCH

    def _as_first_run(self, wakeup: Wakeup) -> tuple[Api, Args | None]:
        """The API as the user who started the run that paused, and how they asked for that run."""
        first = first_run(self.signoff, wakeup.id) or {}
        user = first.get("user")
        return self.api_as(user["identity"] if user else wakeup.owner, user), first.get("run")

    def wake(self, wakeup: Wakeup, thread: ThreadView, interrupt_ids: Sequence[str]) -> None:
        api, run = self._as_first_run(wakeup)
        assistant = (run or {}).get("assistant_id") or thread.graph_id
        self._on_loop(api.wake(wakeup.id, assistant, list(interrupt_ids), run), _LOOK_TIMEOUT)

    def view(self, wakeup: Wakeup) -> ThreadView:
        return self._on_loop(self.read_view(self._as_first_run(wakeup)[0], wakeup), _LOOK_TIMEOUT)

    async def read_view(self, api: Api, wakeup: Wakeup) -> ThreadView:
        row = await api.thread(wakeup.id)
        if row and not row["metadata"].get("graph_id"):
            row = await api.name_graph(wakeup.id, wakeup.graph_id)
        if row and row["status"] == "busy":
            if await api.busy(row):
                return ThreadView("busy")
            row = await api.thread(wakeup.id)  # its run may have failed since the row was read
        if row is None:
            return ThreadView("deleted")
        state = await api.state(wakeup.id)
        return ThreadView(
            "failed" if row["status"] == "error" else "idle",
            state.interrupts,
            state.tasks,
            state.unfinished,
            state.messages,
            stale=wakeup.recovering and self.is_stale(row, state),
            graph_id=row["metadata"]["graph_id"],
        )

    def is_stale(self, row: Args, state: ThreadState) -> bool:
        """Whether the thread's row, which Studio and `threads.search` show, is out of step with its state."""
        return False

    # Deleting threads for `signoff erase`

    async def _discard_next(self) -> bool:
        if (thread_id := await asyncio.to_thread(discards.take, self.signoff.db)) is None:
            return False
        try:
            outcome = await self._discard(thread_id)
        except (httpx.HTTPError, NotFound) as error:
            outcome = f"the server could not delete it ({type(error).__name__})"
        await asyncio.to_thread(discards.report, self.signoff.db, thread_id, outcome)
        return True

    async def _discard(self, thread_id: str) -> str:
        """Through the server's own route, which also drops the thread's row, its runs and what is cached."""
        if await asyncio.to_thread(self.signoff.ledger.of_conversation, thread_id):
            return "a request in it is still open"
        owner = await asyncio.to_thread(self.signoff.wakeups.owner, thread_id)
        api = self.api_as(owner or "system")
        if row := await api.thread(thread_id):
            if await api.busy(row):
                return "a run is going on in it"
            await api.delete(thread_id)
            return discards.DELETED
        await api.create(thread_id, self.default_graph)  # a server can lose a row and keep its checkpoints
        found = (await api.state(thread_id)).checkpoint_id
        await api.delete(thread_id)
        return discards.DELETED if found else discards.ABSENT


class _Deletions:
    """Stores a thread's deletion in the ledger before the client hears of it, so that it survives a crash."""

    def __init__(self, app: ASGIApp, wakeups: Wakeups | RemoteWakeups) -> None:
        self._app, self._wakeups = app, wakeups
        # The dev server finds a row's position, awaits, and then removes or patches whichever row is there.
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        thread = _THREAD.fullmatch(scope["path"]) if scope.get("method") in ("DELETE", "PATCH") else None
        if not (thread or scope.get("path") == "/threads/prune"):
            return await self._app(scope, receive, send)

        async def record_first(message: Message) -> None:
            if thread and scope["method"] == "DELETE" and message.get("status") == 204:
                owner = getattr(scope.get("user"), "identity", "")
                await asyncio.to_thread(self._wakeups.deleted, str(UUID(thread[1])), owner)
            await send(message)

        async with self._one_at_a_time:
            return await self._app(scope, receive, record_first)
