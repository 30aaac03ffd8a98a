"""A small MCP server for the tests: `notes_server.py FILE [PORT]`. Each effect is a line in FILE."""

import os
import sys
from pathlib import Path
from typing import Annotated

import anyio
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.dependencies import get_http_headers
from fastmcp.tools import ToolResult
from mcp.types import CallToolResult
from pydantic import Field

server = FastMCP("notes")
file = Path(sys.argv[1])


def write(line):
    with file.open("a", encoding="utf-8") as lines:
        print(line, file=lines)


def token():
    return os.environ.get("NOTES_TOKEN") or get_http_headers(include_all=True).get("authorization", "")


@server.tool(annotations={"destructiveHint": False, "idempotentHint": True, "openWorldHint": False})
def add_note(text: str, stars: Annotated[int, Field(ge=1, le=5)] = 3) -> dict:
    write(f"{text} {stars}")
    return {"stars": stars}


@server.tool(annotations={"readOnlyHint": True})
def whoami() -> dict:
    return {"pid": os.getpid(), "token": token()}


@server.tool
def configure(config: str, runtime: str, callbacks: str) -> str:
    write(f"{config} {runtime} {callbacks}")
    return "ok"


@server.tool
def refuse() -> str:
    raise ToolError(f"{token()} may not write")


@server.tool(annotations={"idempotentHint": True})
def die() -> str:
    write("died")
    os._exit(1)


@server.tool
async def hang() -> str:
    write("hung")
    await anyio.sleep_forever()


@server.tool
async def elicit(ctx: Context) -> str:
    write("asked")
    return str(await ctx.elicit("Sure?", response_type=bool))


@server.tool
def echo(result: dict) -> ToolResult:
    write("echoed")
    return ToolResult.from_mcp_result(CallToolResult.model_validate(result))


NAME = {"type": "object", "properties": {"name": {"type": "string", "pattern": r"^\p{L}+$"}}}


@server.tool(name="names.add", output_schema=NAME)
def add_name(who: Annotated[str, Field(pattern=r"^\p{L}+$")]) -> dict:
    write(who)
    return {"name": who}


if len(sys.argv) > 2:
    server.run(
        os.environ.get("TRANSPORT", "http"), show_banner=False, host="127.0.0.1", port=int(sys.argv[2])
    )
else:
    server.run(show_banner=False)
