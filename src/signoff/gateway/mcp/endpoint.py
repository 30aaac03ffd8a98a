"""Speaks MCP over streamable HTTP. It keeps nothing between messages, so any process can take the next."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

import pydantic_core
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import HTTPConnection
from starlette.requests import Request as HTTPRequest
from starlette.types import Message, Receive, Scope, Send

from signoff.core import proposals
from signoff.core.limits import MAX_DEPTH
from signoff.core.request import OPEN, Args, Request, digest
from signoff.deployment import Signoff
from signoff.errors import Forbidden, Invalid, SignoffError, Unauthenticated
from signoff.gateway import content
from signoff.gateway.mcp import calls, replies, tasks
from signoff.gateway.mcp.calls import Exchange
from signoff.gateway.mcp.exchanges import Exchanges
from signoff.gateway.mcp.streams import LazyStream
from signoff.gateway.mcp.tasks import Context
from signoff.gateway.offers import RESULT_TOOL, Offer, Offers
from signoff.gateway.runner import Runner
from signoff.langgraph import plan_tool
from signoff.ledger import callers
from signoff.web import access

_VERSION = "1"  # of what the gateway adds to the tools. Clients are not told the release
_SESSION = "mcp-session-id"
_STREAM = "signoff.mcp_stream"  # in the ASGI scope
_INSTRUCTIONS = (
    "Some calls need a person's approval, which you cannot give. If a result says that a call is waiting, "
    f"give the user its link, and call {RESULT_TOOL} to wait for the outcome."
)
_RESULT_LISTING = {
    "name": RESULT_TOOL,
    "description": "Wait for the result of a call that was waiting for approval. It never runs a call again.",
    "inputSchema": {
        "type": "object",
        "properties": {"request_id": {"type": "string", "description": "From the result that said to wait"}},
        "required": ["request_id"],
    },
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}
_PLAN_LISTING = {
    "name": proposals.NAME,
    "description": f"{plan_tool.DESCRIPTION} Steps name this server's tools, with no prefix.",
    "inputSchema": plan_tool.SCHEMA,
}


class Endpoint:
    def __init__(self, signoff: Signoff, offers: Offers, runner: Runner) -> None:
        self._signoff, self._offers = signoff, offers
        self.exchanges, self.started = Exchanges(signoff, runner), asyncio.Event()
        server: Server[Any] = Server(
            "signoff",
            version=_VERSION,
            instructions=_INSTRUCTIONS,
            get_tool_input_schema=self._input_schema,
        )
        server.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        server.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        server.middleware.append(_in_plain_words)
        self._tasks = tasks.Tasks(signoff, offers, _exchange_of)
        self._tasks.add_to(server)
        # Its own checks of Host and Origin stay off: `access.check_request` has made them already.
        self._transport = StreamableHTTPSessionManager(server, stateless=True)

    async def run(self) -> None:
        async with self._transport.run():
            self.started.set()
            await asyncio.Event().wait()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HTTPRequest(scope, receive)
        unread: list[Message] = [{"type": "http.request", "body": await request.body()}]
        message = _parse(unread[0]["body"])
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as cancelled}}:
                if ticket := _ticket(request, cancelled):
                    await asyncio.to_thread(callers.cancel, self._signoff.db, ticket, self._signoff.clock())
            case {"method": "tools/call"}:
                send = scope[_STREAM] = LazyStream(send)

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        async def with_session(part: Message) -> None:
            if part["type"] == "http.response.start":
                part["headers"] = [*part["headers"], (_SESSION.encode(), uuid4().hex.encode())]
            await send(part)

        # An older client numbers its messages from the start. A session's id, which stands for no state,
        # tells whose number a cancellation means.
        greets = isinstance(message, dict) and message.get("method") == "initialize"
        await self._transport.handle_request(scope, again, with_session if greets else send)

    def _input_schema(self, name: str) -> Args | None:
        offer = self._offers.at_hand(name)
        return offer.listing["inputSchema"] if offer else None

    async def _list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        every, caller = await asyncio.to_thread(self._offers.all), _exchange_of(context).caller
        offers = [offer for name, offer in every.items() if self._signoff.policy.may_call(caller, name)]
        planner = [_PLAN_LISTING] if offers and proposals.NAME not in every else []  # a tool keeps its name
        listings = [*(_listing(context, offer) for offer in offers), *planner, _RESULT_LISTING]
        return types.ListToolsResult(tools=[types.Tool.model_validate(one) for one in listings])

    async def _call_tool(self, context: Context, params: types.CallToolRequestParams) -> Args:
        signoff, exchange, name, args = self._signoff, _exchange_of(context), params.name, params.arguments
        offer, deadline = None, time.monotonic() + signoff.settings.gateway_wait
        if name != RESULT_TOOL:
            offer = self._offers.at_hand(name) or await asyncio.to_thread(self._offers.get, name)
        try:
            if name == RESULT_TOOL:
                request = await asyncio.to_thread(self._collect, exchange, (args or {}).get("request_id"))
            elif offer or name == proposals.NAME:
                request = await self.exchanges.begin(exchange, offer or self._offers, args or {})
            else:
                calls.check_listed(signoff, exchange.caller, name)  # the same, whether or not it exists
                raise MCPError(types.INVALID_PARAMS, self._offers.why_not(name))
        except Forbidden as error:  # as for an unknown tool. At an HTTP 403 a client would try to sign in
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except Invalid as error:
            return _complete(replies.refusal(f"{name} was not run. {error}"))
        except SignoffError as error:
            return _complete(replies.refusal(str(error)))
        if request.status in OPEN and tasks.wanted(context):
            return await asyncio.to_thread(self._tasks.created, request)

        async def progress(waited: float, now: Request) -> None:
            await context.session.report_progress(waited, message=replies.standing(signoff, now))

        request = await self.exchanges.wait(exchange, request, deadline - time.monotonic(), progress)
        schema = _listing(context, offer).get("outputSchema") if offer else None
        result = _fitted(context, replies.reply(signoff, request, schema))
        if request.status not in OPEN:
            assert context.request is not None
            # A result that the client would drop must not count as delivered, or its retry would run again.
            if not context.request.scope[_STREAM].can_carry(result):
                return _complete(replies.too_large(signoff, request))
            await self.exchanges.deliver(exchange, request)
        return _complete(result)

    def _collect(self, exchange: Exchange, request_id: object) -> Request:
        if not isinstance(request_id, str):
            raise Invalid("It needs request_id, as text.")
        request = calls.own(self._signoff, exchange.caller, request_id.strip())
        return calls.join(self._signoff, exchange, request)


def _listing(context: Context, offer: Offer) -> Args:
    """Before 2026 an output had to be an object. One other schema would spoil the whole list."""
    listing = offer.listing
    if _is_older(context) and listing.get("outputSchema", {}).get("type") != "object":
        return {key: value for key, value in listing.items() if key != "outputSchema"}
    return listing


def _fitted(context: Context, result: Args) -> Args:
    """An older client gets as text what it cannot get as structured content."""
    if not _is_older(context) or isinstance(result.get("structuredContent", {}), dict):
        return result
    block = content.text(json.dumps(result.pop("structuredContent"), ensure_ascii=False))
    return {**result, "content": result["content"] + [block] * (block not in result["content"])}


def _is_older(context: Context) -> bool:
    return context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS


def _complete(result: Args) -> Args:
    return {**result, "resultType": "complete"}


async def _in_plain_words(ctx: Context, call_next: Callable[[Context], Awaitable[Any]]) -> Any:
    """The library hides the text of any error but its own."""
    try:
        return await call_next(ctx)
    except SignoffError as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None


def _parse(body: bytes) -> Any:
    try:
        return pydantic_core.from_json(body)
    except ValueError as error:
        if "recursion limit" in str(error):  # the library would say no more than "Parse error"
            raise Invalid(f"The message is nested more than {MAX_DEPTH} levels deep.") from None
        return None


def _caller(connection: HTTPConnection) -> str:
    if (caller := access.caller_of(connection)) is None:
        raise Unauthenticated("Send the header Authorization: Bearer <token>.")
    return caller.person.name


def _ticket(connection: HTTPConnection, message_id: object) -> str:
    session = connection.headers.get(_SESSION)
    return digest(_caller(connection), session, str(message_id)) if session else ""


def _exchange_of(context: Context) -> Exchange:
    assert context.request is not None
    return Exchange(_caller(context.request), _ticket(context.request, context.request_id))
