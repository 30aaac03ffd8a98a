"""The LangGraph server that a deployment runs in, as the rest of Signoff sees it."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from langchain_core.tools import BaseTool
from starlette.applications import Starlette
from starlette.requests import HTTPConnection

from signoff.core.request import Args, Person
from signoff.core.tools import Tool
from signoff.deployment import Signoff
from signoff.errors import SetupError
from signoff.langgraph import discovery, private, wiring
from signoff.langgraph.tool import gated
from signoff.ledger import run_settings
from signoff.server.api import Api
from signoff.web.access import Caller, bearer

if TYPE_CHECKING:
    from signoff.server.auth import Protected

logger = logging.getLogger(__name__)


class Server:
    auth: "Protected"
    loop: asyncio.AbstractEventLoop
    graphs: discovery.Graphs

    def __init__(self, signoff: Signoff, app: Starlette) -> None:
        self.signoff, self.app = signoff, app
        self.heartbeat = time.monotonic()  # when the waker last went round

    def check(self) -> None:
        """Learn how the server is set up, and refuse to start half wired."""
        auth = private.served_auth()
        if not wiring.is_protected(auth):
            line = wiring.AUTH_LINE if auth is None else wiring.PROTECT_LINE
            raise SetupError(f"Signoff's app would serve the inbox with no login and no roles. Add {line}.")
        self.auth, self.graphs = auth, _served_graphs()
        if auth.signoff_login == "project":
            self.signoff.people.login = "project"
        self.signoff.tools.search_with(self._tools_of)

    def _tools_of(self, graph_id: str, build: bool) -> Iterator[Tool]:
        for name in [graph_id] if graph_id in self.graphs else self.graphs:
            try:
                found = discovery.tools_of(self.graphs, name, build=build)
                yield from (gated(one.tool).spec.within(self.signoff) for one in found if one.passes_the_gate)
            except SetupError as error:
                logger.warning("%s Its requests can be edited once their threads have run again.", error)

    def gated_tools(self) -> Iterator[BaseTool]:
        """Those of every graph that pass the gate. Do not call this on an event loop."""
        for name in self.graphs:
            try:
                found = discovery.tools_of(self.graphs, name, build=True)
            except SetupError as error:  # a factory may need a run's config
                logger.warning("%s MCP clients get only the tools that its code names.", error)
                found = discovery.tools_of(self.graphs, name, build=False)
            yield from (one.tool for one in found if one.passes_the_gate)

    @property
    def default_graph(self) -> str:
        return "agent" if "agent" in self.graphs else next(iter(self.graphs), "agent")

    def api(self, caller: Caller) -> Api:
        return Api(self.app, caller)

    async def first_run(self, thread_id: str) -> Args | None:
        """What the gate kept of the run that made the thread's requests."""
        kept = await asyncio.to_thread(run_settings.of_conversation, self.signoff.db, thread_id)
        return first if kept and "run" in (first := json.loads(kept)) else None

    def read_thread(self, thread_id: str, requester: str) -> list[Args] | None:
        """A thread's messages, if it is the requester's. Like `delete_thread`, for worker threads."""
        # Signoff's own login lets an admin read every thread. A project's handlers decide for themselves.
        owner = None if self.signoff.people.login == "project" else requester
        reading = self.api(Caller(Person(requester))).messages(thread_id, owner)
        return asyncio.run_coroutine_threadsafe(reading, self.loop).result(10)

    def delete_thread(self, thread_id: str, requester: str) -> None:
        """For tools, which run in worker threads: the server's handlers belong to its own event loop."""
        deleting = self.api(Caller(Person(requester))).delete(thread_id)
        asyncio.run_coroutine_threadsafe(deleting, self.loop).result(60)

    async def project_caller(self, connection: HTTPConnection, cookie: str | None) -> Caller:
        """Ask the project's own login. A browser sends no header, so the sign-in cookie holds its token."""
        authorization = connection.headers.get("authorization")
        by_cookie = bool(cookie and not authorization)
        token = unquote(cookie or "") if by_cookie else bearer(authorization)
        return replace(await self.auth.caller(connection, token), by_cookie=by_cookie)


def _served_graphs() -> discovery.Graphs:
    if not private.on_aegra():
        return dict(json.loads(os.environ.get("LANGSERVE_GRAPHS") or "{}"))
    files = filter(None, (os.environ.get("AEGRA_CONFIG"), "aegra.json", "langgraph.json"))
    return next((dict(json.loads(Path(f).read_bytes())["graphs"]) for f in files if Path(f).exists()), {})
