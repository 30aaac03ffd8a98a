"""Passes each message from stdin to `/gateway/mcp`, and its answers back. The server does all the rest."""

import asyncio
import json
from collections.abc import AsyncIterator
from uuid import uuid4

import httpx
from mcp import types
from mcp.server.stdio import stdio_server
from mcp.shared.inbound import encode_header_value, mcp_param_headers, x_mcp_header_map
from mcp.shared.message import SessionMessage

from signoff.cli.api import Api, Json
from signoff.cli.terminal import warn
from signoff.errors import SignoffError, Unavailable
from signoff_client.http import body_of

_VERSION, _SESSION = "mcp-protocol-version", "mcp-session-id"
_SILENCE = 120  # seconds. A server that waits sends a sign of life far more often


class Bridge:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._http = httpx.AsyncClient(**api.options, timeout=httpx.Timeout(_SILENCE, connect=5))
        self._http.headers["accept"] = "application/json, text/event-stream"
        # Newer MCP clients send no session id. The server needs one to notice an answer that came too late.
        self._session = {_SESSION: uuid4().hex}
        self._schemas: dict[str, Json] = {}
        self._open: dict[object, asyncio.Task[None]] = {}

    async def run(self) -> None:
        async with stdio_server() as (incoming, outgoing), outgoing, self._http, asyncio.TaskGroup() as group:
            self._outgoing = outgoing
            async for item in incoming:
                if isinstance(item, Exception):
                    await self._fail(None, types.PARSE_ERROR, "That is no JSON-RPC message, or is too deep.")
                    continue
                message = item.message.model_dump(mode="json", by_alias=True, exclude_unset=True)
                if message.get("method") == "notifications/cancelled":
                    cancelled = str((message.get("params") or {}).get("requestId"))
                    if exchange := self._open.get(cancelled):
                        exchange.cancel()  # hangs up, which is how HTTP says so
                exchange = group.create_task(self._forward(message))
                if "id" in message:
                    self._open[str(message["id"])] = exchange
            for exchange in self._open.values():
                exchange.cancel()

    async def _forward(self, message: Json) -> None:
        try:
            async for answer in self._post(message):
                await self._write(answer)
        except SignoffError as error:
            warn(str(error))
            if "id" in message:
                await self._fail(message["id"], types.INTERNAL_ERROR, str(error))
        finally:
            self._open.pop(str(message.get("id")), None)

    async def _post(self, message: Json) -> AsyncIterator[Json]:
        answered, headers = "id" not in message, self._headers(message)
        try:
            async with self._http.stream(
                "POST", "/gateway/mcp", content=json.dumps(message), headers=headers
            ) as response:
                async for answer in self._answers(response):
                    if "method" not in answer:
                        answered, answer["id"] = True, message.get("id")
                        self._learn(message, answer.get("result") or {})
                    yield answer
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self._api.unreachable(error) from None
        except httpx.HTTPError:
            pass
        if not answered:
            raise Unavailable("The server did not answer. The same call again finds what came of this one.")

    async def _answers(self, response: httpx.Response) -> AsyncIterator[Json]:
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            rest = b""
            async for chunk in response.aiter_bytes():  # not by httpx's lines, which also end at U+2028
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:") and line[5:].strip():
                        yield json.loads(line[5:])
        elif await response.aread() or not response.is_success:
            if "jsonrpc" not in (body := body_of(response)):
                if not response.is_success:
                    raise self._api.refusal(response)
                raise SignoffError("The server does not answer in MCP. Check SIGNOFF_URL.")
            yield body

    def _headers(self, message: Json) -> dict[str, str]:
        """Since 2026-07-28 a message names its own version, and HTTP repeats parts of it in headers."""
        params = message.get("params") or {}
        meta, arguments = params.get("_meta"), params.get("arguments")
        if not (isinstance(meta, dict) and (version := meta.get(types.PROTOCOL_VERSION_META_KEY))):
            return self._session
        name = str(params.get("name") or params.get("taskId") or "")
        mirrored = {_VERSION: str(version), "mcp-method": message.get("method", ""), "mcp-name": name}
        headers = {key: encode_header_value(value) for key, value in mirrored.items() if value}
        headers[_SESSION] = self._session[_SESSION]
        if name in self._schemas and isinstance(arguments, dict):
            headers |= mcp_param_headers(x_mcp_header_map(self._schemas[name]), arguments)
        return headers

    def _learn(self, message: Json, result: Json) -> None:
        if message.get("method") == "initialize" and result:
            self._session[_VERSION] = result["protocolVersion"]
        self._schemas |= {tool["name"]: tool["inputSchema"] for tool in result.get("tools", ())}

    async def _fail(self, message_id: object, code: int, words: str) -> None:
        await self._write({"jsonrpc": "2.0", "id": message_id, "error": {"code": code, "message": words}})

    async def _write(self, message: Json) -> None:
        await self._outgoing.send(SessionMessage(types.jsonrpc_message_adapter.validate_python(message)))
