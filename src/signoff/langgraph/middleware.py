"""Puts every tool of a `create_agent` behind the gate, and answers the calls that a new message abandons."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields, replace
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
from signoff.langgraph import deep_agents, results
from signoff.langgraph.abandoned import SUPERSEDED, supersede
from signoff.langgraph.discovery import check_subagents
from signoff.langgraph.history import in_order, unanswered_calls
from signoff.langgraph.plan_tool import plan_tool
from signoff.langgraph.position import locate
from signoff.langgraph.tool import GatedTool, gated


@dataclass
class _GatedRequest(ToolCallRequest):
    """Also gates a tool that later middleware puts in, as Deep Agents does with the tools of a skill."""

    gate: Callable[[BaseTool], GatedTool]

    def override(self, **overrides: Any) -> ToolCallRequest:
        request = replace(self, **overrides)
        if tool := overrides.get("tool"):
            return replace(request, tool=self.gate(tool).model_copy(update={"state": request.state}))
        return request


class SignoffMiddleware(AgentMiddleware[AgentState[Any], Any]):
    """List it last, so that no other middleware can answer or run a call in the gate's place.

    Args:
        signoff: The deployment that the tools belong to. Default: the server's, or the environment's.
        plans: Offer the model `propose_plan`. Its steps pass the gate, but no other middleware sees them.
    """

    def __init__(self, signoff: Signoff | None = None, *, plans: bool = False) -> None:
        super().__init__()
        if plans:
            self.tools = [
                plan_tool(lambda runtime: map(self._gate, runtime.tools if runtime else ()), signoff)
            ]
        self._signoff = signoff
        self._gated: dict[str, tuple[BaseTool, GatedTool]] = {}
        self._checked: BaseTool | None = None

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        return handler(self._through_the_gate(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await handler(self._through_the_gate(request))

    def _through_the_gate(self, request: ToolCallRequest) -> ToolCallRequest:
        """Swaps the tool, so that the gate is innermost, and a retry by other middleware repeats nothing."""
        parts = {field.name: getattr(request, field.name) for field in fields(ToolCallRequest)}
        return _GatedRequest(**parts, gate=self._gate).override(tool=request.tool)

    def _gate(self, tool: BaseTool) -> GatedTool:
        known = self._gated.get(tool.name)
        if known is None or known[0] is not tool:
            check_subagents(tool)
            known = self._gated[tool.name] = (tool, gated(tool, signoff=self._signoff))
        return known[1]

    @hook_config(can_jump_to=["tools"])
    def before_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        messages = deep_agents.unpatched(state["messages"])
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
        if (ordered := in_order([*messages, *answers])) != state["messages"]:
            update["messages"] = [RemoveMessage(id=REMOVE_ALL_MESSAGES), *ordered]
        return update or None

    @hook_config(can_jump_to=["tools"])
    async def abefore_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> dict[str, Any] | None:
        if not unanswered_calls(deep_agents.unpatched(state["messages"])):
            return self.before_agent(state, runtime)  # the ledger is not read
        return await asyncio.to_thread(self.before_agent, state, runtime)

    def _close(self, call: ToolCall, state: AgentState[Any]) -> Request | None:
        """Found by the call's id, since other middleware may have changed its arguments."""
        ledger = entry.current(self._signoff).requests
        position = locate(call["name"], call["args"], call["id"], state, get_config())
        made = [
            request
            for request in ledger.of_conversation(position.thread_id or "", get_args(Status))
            if request.origin.call_id == call["id"] and position.turn in (None, request.origin.turn)
        ]
        return supersede(ledger, made[-1]) if made and position.thread_id else None

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return handler(self._for_the_model(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await handler(self._for_the_model(request))

    def _for_the_model(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        # A way round the gate shows at the first message, and not on the day that the model takes it.
        for tool in request.tools:
            if isinstance(tool, BaseTool) and tool.name == "task" and tool is not self._checked:
                check_subagents(tool)
                self._checked = tool
        # The result of an approved call comes after the message that abandoned it.
        return request.override(messages=in_order(request.messages))
