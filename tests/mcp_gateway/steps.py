"""A server with tools of its own and an MCP server behind it, and the official Python SDK as its client."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from tests.harness import ROOT, Server, until, warm

ERAS = ["legacy", "auto"]  # with the handshake of 2025, and without it
NOTES = ROOT / "tests/own_tools/notes_server.py"
TASKS = "io.modelcontextprotocol/tasks"
POLICY = """
default = "ask"

[[rule]]
tool = "tip"
when = "args.amount > 100"
effect = "deny"

[[rule]]
tool = "tip"
when = "args.amount > 10"
effect = "allow"
budget = { sum = "args.amount", max = 50, per = "1d" }

[[rule]]
tool = "tip"
effect = "allow"

[[rule]]
tool = "try_*"
effect = "allow"

[[rule]]
tool = "echo"
effect = "allow"

[[rule]]
tool = "pay"
when = "args.amount == 21"
effect = "allow"
delay = "2s"

[[rule]]
tool = "pay"
when = "args.amount == 22"
effect = "allow"
delay = "1h"

[[rule]]
tool = "pay"
when = "args.amount == 13"
effect = "ask"
expires_after = "1s"

[[rule]]
tool = "pay"
effect = "ask"
grant = { max_for = "1h", max_calls = 5 }
"""


class Gateway(Server):
    def __init__(self, folder, policy=POLICY, upstream=NOTES, **settings):
        defaults = {
            "SIGNOFF_AUTH": "tokens",
            "SIGNOFF_TOOLS": "tests.mcp_gateway.tools",
            "SIGNOFF_GATEWAY_WAIT": 30,
            "PYTHONPATH": ROOT,
        }
        if upstream:
            servers = {"notes": {"command": warm("python"), "args": [str(upstream), str(folder / "effects")]}}
            (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
            defaults |= {"SIGNOFF_MCP_CONFIG": folder / "mcp.json", "SIGNOFF_MCP_TIMEOUT": 120}
        super().__init__(folder, policy, **defaults | settings)
        (folder / "effects").touch()

    def effects(self, label):
        """What follows the label, in each line that starts with it."""
        lines = (line.partition(" ") for line in (self.folder / "effects").read_text().splitlines())
        return [rest for first, _, rest in lines if first == label]


@asynccontextmanager
async def connected(person, mode="auto", headers=None, **options):
    """`person` is a client of the harness."""
    headers = ({"Authorization": f"Bearer {person.token}"} if person.token else {}) | (headers or {})
    limits = httpx2.Limits(keepalive_expiry=2)
    async with httpx2.AsyncClient(headers=headers, timeout=90, limits=limits) as http:
        transport = streamable_http_client(str(person.http.base_url.join("/gateway/mcp")), http_client=http)
        async with mcp.Client(transport, mode=mode, **options) as client:
            yield client


async def call(person, name, /, **args):
    async with connected(person) as client:
        return await client.call_tool(name, args)


def words(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def about(result):
    return result.meta["signoff/request"]


async def eventually(probe):
    return await asyncio.to_thread(until, probe)


async def held(person, label):
    """The id of the one pending request that has this text among its arguments."""

    def pending():
        return [r["id"] for r in person.requests(status="pending") if label in r["args"].values()]

    [request_id] = await eventually(pending)
    return request_id


def post(person, method, *, tasks=False, **params):
    """One message of 2026-07-28, written out. The SDK has no client for the Tasks extension."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"extensions": {TASKS: {}}} if tasks else {},
    }
    headers = {
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": method,
        "mcp-name": params.get("name") or params.get("taskId") or "",
    }
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}
    return person.http.post("/gateway/mcp", json=message, headers=headers)


def start_task(person, name, /, **args):
    """Returns the request's id at once."""
    return post(person, "tools/call", tasks=True, name=name, arguments=args).json()["result"]["taskId"]
