"""Keeps a conversation in the shape that providers accept: each tool call, then exactly one tool message."""

import json
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.graph import add_messages

from agent.approvals.arguments import check_limits
from agent.errors import Invalid

MAX_CALLS = 64  # in one turn of the model
MAX_TURNS = 20  # of the model, for one message from the user
_NOT_JSON = "Its arguments are not a valid JSON object. Send the call again."


def add_in_order(old: Any, new: Any) -> list[AnyMessage]:
    """`add_messages`, but a tool message goes right after its call, even if the user has written since."""
    groups: list[list[AnyMessage]] = []
    waiting: dict[str | None, list[AnyMessage]] = {}
    for message in cast(list[AnyMessage], add_messages(old, new)):
        if isinstance(message, ToolMessage) and message.tool_call_id in waiting:
            waiting.pop(message.tool_call_id).append(message)
            continue
        groups.append([message])
        if isinstance(message, AIMessage):
            waiting.update((call["id"], groups[-1]) for call in message.tool_calls)
    return [message for group in groups for message in group]


def unanswered_calls(messages: Sequence[AnyMessage]) -> list[ToolCall]:
    calls: dict[str, ToolCall] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            calls.update((call["id"], call) for call in message.tool_calls if call["id"])
        elif isinstance(message, ToolMessage):
            calls.pop(message.tool_call_id, None)
    return list(calls.values())


def out_of_turns(messages: Sequence[AnyMessage]) -> bool:
    since_user = takewhile(lambda message: not isinstance(message, HumanMessage), reversed(messages))
    return sum(isinstance(message, AIMessage) for message in since_user) >= MAX_TURNS


def tidy(reply: AIMessage, history: Sequence[AnyMessage], streamed: Mapping[str, str]) -> list[AnyMessage]:
    """Give each call an id of its own, and answer at once the calls that cannot run.

    `streamed` holds each call's arguments as they arrived, because LangChain completes JSON that was cut off.
    """
    taken = {call["id"] for m in history if isinstance(m, AIMessage) for call in m.tool_calls}
    asked: list[Any] = [*reply.tool_calls, *reply.invalid_tool_calls]
    calls: list[ToolCall] = []
    refusals: list[AnyMessage] = []
    for call in asked:
        call_id = call["id"] if call["id"] and call["id"] not in taken else f"call_{uuid4().hex[:24]}"
        taken.add(call_id)
        problem = _problem(call["args"], streamed.get(call["id"]), len(asked))
        name = call["name"] or "unnamed"
        calls.append(ToolCall(name=name, args={} if problem else call["args"], id=call_id, type="tool_call"))
        if problem:
            refusals.append(
                ToolMessage(f"{name} was not run. {problem}", name=name, tool_call_id=call_id, status="error")
            )
    extras = {key: value for key, value in reply.additional_kwargs.items() if key != "tool_calls"}
    # A scripted or cached model can return one id twice, which would replace the earlier message.
    message_id = reply.id if reply.id and all(m.id != reply.id for m in history) else str(uuid4())
    changes = {"id": message_id, "tool_calls": calls, "invalid_tool_calls": [], "additional_kwargs": extras}
    return [reply.model_copy(update=changes), *refusals]


def _problem(args: Any, streamed: str | None, calls: int) -> str | None:
    if calls > MAX_CALLS:
        return f"This turn has {calls} calls, and the limit is {MAX_CALLS}. Send fewer."
    if not isinstance(args, dict):
        return _NOT_JSON
    try:
        check_limits(args)
        json.loads(streamed or "{}", strict=False)
    except Invalid as error:
        return str(error)
    except (ValueError, RecursionError):
        return _NOT_JSON
    return None
