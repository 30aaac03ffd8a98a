"""An MCP client on the official SDK: one call for each argument, at once."""

import asyncio
import json
import os
import sys

from tests.harness import Client
from tests.mcp_gateway.steps import connected, words


async def put(item):
    async with connected(Client(os.environ["SIGNOFF_URL"], os.environ["SIGNOFF_TOKEN"])) as client:
        result = await client.call_tool("put", {"item": item})
        while (request := result.meta["signoff/request"])["status"] in ("pending", "approved", "running"):
            result = await client.call_tool("signoff_result", {"request_id": request["request_id"]})
        return item, words(result)


async def main():
    print(json.dumps(dict(await asyncio.gather(*map(put, sys.argv[1:])))))


asyncio.run(main())
