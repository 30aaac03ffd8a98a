"""Turns an MCP result into LangChain's standard content blocks. The call has run, so nothing here fails."""

import base64
import json
from contextlib import suppress
from email.message import Message

from mcp import types

from signoff.core.request import Args

_TEXT = ("json", "xml", "yaml", "toml", "javascript", "sql")  # how the names of other types of text end


def blocks_of(result: types.CallToolResult) -> list[Args]:
    blocks = [_block(content) for content in result.content]
    # The spec asks a server to repeat structured content as text, but does not require it.
    if result.structured_content is not None and not any(c.type == "text" for c in result.content):
        blocks.append(_text(json.dumps(result.structured_content, ensure_ascii=False)))
    return blocks or [_text("The tool returned nothing.")]


def _block(content: types.ContentBlock) -> Args:
    match content:
        case types.TextContent():
            return _text(content.text)
        case types.ImageContent() | types.AudioContent():
            return _blob(content.data, content.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return _text(resource.text)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _blob(blob.blob, blob.mime_type or "application/octet-stream")
    # A link. Only its server can open it, and a provider that was given it as a file would try to.
    return _text(content.model_dump_json(exclude_none=True, exclude={"meta", "icons", "annotations"}))


def _blob(data: str, mime_type: str) -> Args:
    header = Message()
    header["Content-Type"] = mime_type
    family = header.get_content_maintype()
    if family == "text" or header.get_content_subtype().rpartition("+")[2] in _TEXT:
        with suppress(ValueError, LookupError):  # it is not the text that it claims to be
            return _text(base64.b64decode(data).decode(header.get_content_charset("utf-8")))
    # Audio is a file too: `ToolNode` writes a result that has an `audio` block out as one string.
    kind = "image" if family == "image" else "file"
    return {"type": kind, "base64": data, "mime_type": header.get_content_type()}


def _text(text: str) -> Args:
    return {"type": "text", "text": text}
