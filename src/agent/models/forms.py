"""Puts stored messages into a form that the provider accepts. The thread itself is not changed."""

import base64
import json
import re
from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from agent.models.endpoints import Endpoint
from agent.turns import with_calls

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # with every provider
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml)")
_WRITERS = {"responses": "openai", "chat": "openai", "google": "google_genai"}  # as LangChain names them


def legal_name(name: str) -> str:
    """It depends on the name alone, so it stays the same when other tools come and go."""
    if _LEGAL.fullmatch(name):
        return name
    stem = re.sub(r"^(?=[0-9-])|[^A-Za-z0-9_-]", "_", name)[:55]
    return f"{stem}_{sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def accepted(history: Sequence[AnyMessage], where: Endpoint | None, *, plain: bool) -> list[AnyMessage]:
    """`where` is None for the caller's own model. `plain` leaves only text and calls."""
    sent: list[AnyMessage] = []
    for message in history:
        if isinstance(message, ToolMessage):
            changes: dict[str, Any] = {"name": message.name and legal_name(message.name)}
            if plain or where:
                changes["content"] = _result(message, where.media if where and not plain else ())
            sent.append(message.model_copy(update=changes))
        elif not isinstance(message, AIMessage):
            sent.append(message)
        elif message.text or message.tool_calls or not (where or plain):  # an empty reply is refused
            sent.append(_reply(message, where, plain))
    return sent


def _reply(message: AIMessage, where: Endpoint | None, plain: bool) -> AIMessage:
    writer = message.response_metadata.get("model_provider")
    if plain or (where and writer != _WRITERS.get(where.api, where.api)):
        # Reasoning means something only to the provider that wrote it.
        message = message.model_copy(update={"content": str(message.text), "additional_kwargs": {}})
    elif where and where.api == "chat":  # the Responses API may have written it
        message = message.model_copy(update={"content": str(message.text)})
    renamed: list[ToolCall] = [{**call, "name": legal_name(call["name"])} for call in message.tool_calls]
    return with_calls(message, [(call["id"], call) for call in renamed])


def _result(message: ToolMessage, media: Collection[str]) -> str | list[Any]:
    if isinstance(message.content, str):
        return message.content or "(no output)"
    blocks = [_block(dict(block), media) for block in message.content_blocks]
    blocks = [block for block in blocks if block.get("text") != ""]
    if all(block["type"] == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks) or "(no output)"
    return blocks


def _block(block: dict[str, Any], media: Collection[str]) -> dict[str, Any]:
    kind, data = block["type"], block.get("base64")
    mime = str(block.get("mime_type") or "").partition(";")[0].strip().lower()
    if isinstance(block.get("text"), str):
        text = block["text"]
    elif data and mime == "application/pdf" and mime in media:
        return {"type": "file", "base64": data, "mime_type": mime, "filename": "result.pdf"}
    elif data and mime in media:
        return {"type": mime.partition("/")[0], "base64": data, "mime_type": mime}
    elif data and _TEXT.fullmatch(mime) and (decoded := _decoded(data)) is not None:
        text = decoded
    elif kind in ("image", "audio", "video", "file", "text-plain"):
        facts = ", ".join(filter(None, [kind, mime, str(block.get("url") or "")[:2000]]))
        text = f"[The tool also returned content that you cannot be shown: {facts}.]"
    else:
        text = json.dumps(block.get("value", block), ensure_ascii=False, default=str)
    return {"type": "text", "text": text}


def _decoded(data: str) -> str | None:
    try:
        return base64.b64decode(data).decode(errors="replace")
    except ValueError:
        return None
