"""The tools of MCP servers that were down at start-up. They join the graph when their server answers.

A request that already waits for one of them can still be decided. Once approved, it runs when the server is
back, and until then its thread shows an error and is retried. It ends `failed`, never sent, if the user
writes again or its deadline passes first, or if an in-process resume approves it while the server is down.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt.tool_node import ToolCallRequest

from signoff.core.request import OPEN, Call, Request
from signoff.core.review import expires_at
from signoff.deployment import Signoff
from signoff.errors import SignoffError, Unavailable
from signoff.langgraph.position import locate
from signoff.langgraph.spec import ToolSpec
from signoff.langgraph.tool import GatedTool, gated
from signoff.tools.mcp import start_up_wait

if TYPE_CHECKING:
    from signoff.tools.mcp_client import Connection

logger = logging.getLogger(__name__)

_PATIENCE = 5.0  # seconds that a step waits for a server. After that the attempt goes on without it
_REST = 30.0  # seconds after an attempt that kept a step waiting, and then failed


@dataclass
class _Down:
    connection: "Connection"
    problem: str
    attempt: threading.Thread | None = None
    tried_at: float = 0
    rests_until: float = 0


class _Absent(BaseTool):
    """Stands for a tool whose server is down, so that its request can still be read, edited and rejected."""

    problem: str

    def _run(self, /, **args: Any) -> Any:
        raise SignoffError(self.problem)


class LateTools:
    """Give `ToolNode` its `wrap` and `awrap`, and call `retry` before the model. Nothing runs in between."""

    def __init__(self, signoff: Signoff) -> None:
        self._signoff, self._lock = signoff, threading.Lock()
        self._down: dict[str, _Down] = {}
        self._arrived: dict[str, GatedTool] = {}
        self._others: Sequence[BaseTool] = ()
        self._offer: Callable[[Sequence[BaseTool]], object] = lambda tools: None

    def expect(self, connection: "Connection", problem: str) -> None:
        self._down[connection.name] = _Down(connection, problem)

    def join(self, others: Sequence[BaseTool], offer: Callable[[Sequence[BaseTool]], object]) -> None:
        """`others` are the graph's own tools. `offer` gets all of them whenever more have arrived."""
        self._others, self._offer = others, offer
        if self._down:
            self._signoff.tools.fall_back_on(self._spec_for)
            self._signoff.tools.late.append(self._arrivals)

    def _arrivals(self) -> list[GatedTool]:
        self.retry()
        return list(self._arrived.values())

    def retry(self) -> None:
        with self._lock:
            waiting, now = list(self._down.values()), time.monotonic()
            for down in waiting:
                if down.attempt is None and now >= down.rests_until:
                    down.attempt = threading.Thread(target=self._try, args=[down], daemon=True)
                    down.tried_at = now
                    down.attempt.start()
        for down in waiting:
            if attempt := down.attempt:
                attempt.join(down.tried_at + _PATIENCE - time.monotonic())

    async def aretry(self) -> None:
        if self._down:
            await asyncio.to_thread(self.retry)

    def _try(self, down: _Down) -> None:
        try:
            self._add_tools(
                down.connection.name, down.connection.tools(start_up_wait(self._signoff.settings))
            )
        except SignoffError as error:
            down.problem, now = str(error), time.monotonic()
            down.rests_until = now + _REST if now - down.tried_at > _PATIENCE / 5 else now
        finally:
            down.attempt = None

    def _add_tools(self, server: str, tools: list[BaseTool]) -> None:
        with self._lock:
            taken = {*self._arrived, *(tool.name for tool in self._others)}
            if clashes := [tool.name for tool in tools if tool.name in taken]:
                logger.error("Of the MCP server %s, %s is left out: that name is taken.", server, clashes)
            new = {tool.name: gated(tool, signoff=self._signoff) for tool in tools if tool.name not in taken}
            try:
                self._offer([*self._others, *self._arrived.values(), *new.values()])
                logger.info("The MCP server %s is back, with %d tools.", server, len(new))
            except SignoffError as error:  # calls that were waiting for them still run
                logger.error(
                    "The MCP server %s is back, but the model cannot get its tools: %s", server, error
                )
            self._signoff.tools.reserve(new)
            self._arrived = {**self._arrived, **new}
            self._down = {name: down for name, down in self._down.items() if name != server}

    def wrap(self, step: ToolCallRequest, execute: Callable[[ToolCallRequest], Any]) -> Any:
        return execute(step if step.tool else self._with_its_tool(step))

    async def awrap(self, step: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        return await execute(step if step.tool else await asyncio.to_thread(self._with_its_tool, step))

    def _with_its_tool(self, step: ToolCallRequest) -> ToolCallRequest:
        name, args, call_id = step.tool_call["name"], step.tool_call["args"], step.tool_call["id"]
        self.retry()
        if not (self._down or self._arrived):
            return step
        position = locate(name, args, call_id, step.state, step.runtime.config)
        request = self._signoff.requests.find(position.request_id)
        tool = self._tool_for(request.call) if request else self._arrived.get(name)
        if tool and request and isinstance(tool.inner, _Absent) and not position.superseded:
            self._hold(request, tool.inner.problem)
        return step.override(tool=tool) if tool else step

    def _hold(self, request: Request, problem: str) -> None:
        """Ends the run before the claim. The waker then runs the thread again and again."""
        if request.status == "approved" and self._signoff.clock() < expires_at(request):
            raise Unavailable(f"{problem} The approved call runs when it is back.")

    def _spec_for(self, request: Request) -> ToolSpec | None:
        tool = self._tool_for(request.call) if request.status in OPEN else None
        return tool.spec if tool else None

    def _tool_for(self, call: Call) -> GatedTool | None:
        waiting = self._down  # read first: a server leaves it only after its tools have arrived
        if call.name in self._arrived:
            return self._arrived[call.name]
        for server, down in waiting.items():
            if not call.name.startswith(down.connection.prefix):
                continue
            own_name = call.name.removeprefix(down.connection.prefix)
            metadata = {"hints": call.hints, "mcp_server": server, "mcp_name": own_name}
            absent = _Absent(
                name=call.name,
                description="",
                args_schema=call.args_schema,
                metadata=metadata,
                problem=down.problem,
            )
            # A tool's id covers its server and its schema, so it says whose the call was.
            if call.tool_id in ((tool := gated(absent, signoff=self._signoff)).spec.id, ""):
                return tool
        return None
