"""Fits a conversation into the model's context, and never parts a call from its result."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

_BYTES_A_TOKEN = 3  # about right for Chinese and JSON, and careful for English
_MEDIA_TOKENS = 1500
_SHORTEST_RESULT = 200  # characters


def tokens(value: Any) -> int:
    """An estimate, since only some providers publish a tokenizer."""
    match value:
        case AIMessage():
            reasoning = value.additional_kwargs.get("reasoning_content") or ""
            return 4 + tokens(str(value.text)) + tokens(str(value.tool_calls or "")) + tokens(reasoning)
        case HumanMessage() | ToolMessage():
            return 4 + tokens(value.content)
        case list():
            return sum(map(tokens, value))
        case {"type": "image" | "image_url" | "audio" | "video" | "file"}:
            return _MEDIA_TOKENS
    return len(str(value).encode(errors="replace")) // _BYTES_A_TOKEN


def fit(history: Sequence[AnyMessage], room: int) -> tuple[list[AnyMessage], bool]:
    """What fits into `room` tokens, and whether anything was left out.

    The user's last message and the newest step always stay. Long results are shortened before a step of
    the present turn goes, since a model that cannot see its call would make it again.
    """
    messages = list(history)
    if tokens(messages) <= room:
        return messages, False
    asked = max((n for n, m in enumerate(messages) if isinstance(m, HumanMessage)), default=0)
    longest = max(room * _BYTES_A_TOKEN // 2, _SHORTEST_RESULT)
    while longest > _SHORTEST_RESULT and tokens([_cut(m, longest) for m in messages[asked:]]) > room:
        longest = max(longest * 2 // 3, _SHORTEST_RESULT)
    messages = [_cut(message, longest) for message in messages]

    start, used = len(messages), tokens(messages[asked])
    for n in reversed(range(len(messages))):
        used += 0 if n == asked else tokens(messages[n])
        if used > room and start < len(messages):
            break
        # Providers want a user's message first, so an earlier turn stays or goes as a whole.
        if isinstance(messages[n], HumanMessage) or (n >= asked and isinstance(messages[n], AIMessage)):
            start = n
    return [messages[asked], *messages[start:]] if start > asked else messages[start:], True


def _cut(message: AnyMessage, longest: int) -> AnyMessage:
    if not isinstance(message, ToolMessage) or len(text := message.text) <= longest:
        return message
    # The end stays too: the note of a reviewer's edit is there.
    head, tail = text[: longest // 2], text[-(longest // 2) :]
    gap = f"[{len(text) - len(head) - len(tail):,} characters are left out here (SIGNOFF_MAX_INPUT).]"
    return message.model_copy(update={"content": f"{head}\n{gap}\n{tail}"})
