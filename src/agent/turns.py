"""Keeps what the model sends within limits, and in the shape that providers accept back."""

import json
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage
from langgraph.graph import add_messages

from signoff.core.limits import check_limits, check_numbers
from signoff.errors import Invalid
from signoff.langgraph.history import in_order

MAX_CALLS = 64  # in one turn of the model
MAX_TURNS = 20  # of the model, for one message from the user
_NOT_JSON = "Its arguments are not a valid JSON object. Send the call again."


def add_in_order(old: Any, new: Any) -> list[AnyMessage]:
    """`add_messages`, but a tool message goes right after its call, even if the user has written since."""
    return in_order(cast(list[AnyMessage], add_messages(old, new)))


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
        check_numbers(args)
        json.loads(streamed or "{}", strict=False)
    except Invalid as error:
        return str(error)
    except (ValueError, RecursionError):
        return _NOT_JSON
    return None
