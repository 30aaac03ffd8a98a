"""Puts every tool of a `create_agent` behind the gate, and answers the calls that a new message abandons."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, get_args

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ToolCallRequest,
    hook_config,
)
from langchain_core.messages import RemoveMessage, ToolCall
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime

from signoff import entry
from signoff.core.request import OPEN, Request, Status
from signoff.deployment import Signoff
from signoff.langgraph import results
from signoff.langgraph.abandoned import SUPERSEDED, supersede
from signoff.langgraph.history import in_order, unanswered_calls
from signoff.langgraph.position import locate
from signoff.langgraph.tool import GatedTool, gated


class SignoffMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """List it last, so that no other middleware can swap a tool for one that is not gated.

    Args:
        signoff: The deployment that the tools belong to. Default: the server's, or the environment's.
    """

    def __init__(self, signoff: Signoff | None = None) -> None:
        super().__init__()
        self._signoff = signoff
        self._gated: dict[str, tuple[BaseTool, GatedTool]] = {}

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return handler(self._through_the_gate(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await handler(self._through_the_gate(request))

    def _through_the_gate(self, request: ToolCallRequest) -> ToolCallRequest:
        """Swaps the tool, so that the gate is innermost, and a retry by other middleware repeats nothing."""
        if (tool := request.tool) is None:
            return request
        known = self._gated.get(tool.name)
        if known is None or known[0] is not tool:
            known = self._gated[tool.name] = (tool, gated(tool, signoff=self._signoff))
        return request.override(tool=known[1].model_copy(update={"state": request.state}))

    @hook_config(can_jump_to=["tools"])
    def before_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        messages = state["messages"]
        answers: list[Any] = []
        approved = False
        for call in unanswered_calls(messages):
            request = self._close(call, state)
            if request and request.status in OPEN:
                approved = True  # an acknowledged decision is carried out, new message or not
            elif request:
                answers.append(results.in_words(request))
            else:
                answers.append(
                    results.reply(call["name"], call["id"], f"{call['name']} got no result: {SUPERSEDED}.")
                )
        update: dict[str, Any] = {"jump_to": "tools"} if approved else {}
        if (ordered := in_order([*messages, *answers])) != messages:
            update["messages"] = [RemoveMessage(id=REMOVE_ALL_MESSAGES), *ordered]
        return update or None

    @hook_config(can_jump_to=["tools"])
    async def abefore_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        if not unanswered_calls(state["messages"]):
            return self.before_agent(state, runtime)  # the ledger is not read
        return await asyncio.to_thread(self.before_agent, state, runtime)

    def _close(self, call: ToolCall, state: AgentState[Any]) -> Request | None:
        """Found by the call's id, since other middleware may have changed its arguments."""
        ledger = entry.current(self._signoff).ledger
        position = locate(call["name"], call["args"], call["id"], state, get_config())
        made = [
            request
            for request in ledger.of_conversation(position.thread_id or "", get_args(Status))
            if request.origin.call_id == call["id"] and position.turn in (None, request.origin.turn)
        ]
        return supersede(ledger, made[-1]) if made and position.thread_id else None

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        # The result of an approved call comes after the message that abandoned it.
        return handler(request.override(messages=in_order(request.messages)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await handler(request.override(messages=in_order(request.messages)))
