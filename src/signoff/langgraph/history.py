"""Keeps a conversation in the shape that providers accept: each tool call, then exactly one tool message."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage


def in_order(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Each tool message right after its call, even if the user has written since."""
    groups: list[list[AnyMessage]] = []
    waiting: dict[str | None, list[AnyMessage]] = {}
    for message in messages:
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
