"""The gateway, the inbox and the API as an app of their own, with no LangGraph server."""

import asyncio
from collections.abc import Sequence

from fastapi import FastAPI
from langchain_core.tools import BaseTool

from signoff.deployment import Signoff
from signoff.gateway.app import install
from signoff.langgraph.tool import gated
from signoff.ledger.ownership import Ownership
from signoff.server import lifespan
from signoff.server.guard import Guard
from signoff.server.upkeep import Upkeep
from signoff.web.app import Front


def standalone(signoff: Signoff, tools: Sequence[BaseTool], address: str) -> FastAPI:
    """On PostgreSQL any number of these may share a ledger. Raises `SetupError`."""
    specs = [gated(tool).spec.within(signoff) for tool in tools]
    signoff.tools.search_with(lambda graph, build: specs)
    owner = Ownership(signoff.db, alone=False, address=address)
    app = FastAPI(title="Signoff", docs_url=None, redoc_url=None)  # those pages load scripts from elsewhere
    app.add_middleware(Guard, signoff=signoff)
    app.add_middleware(Front)

    async def start() -> Upkeep:
        await asyncio.to_thread(lifespan.prepare, signoff)
        return Upkeep(signoff, owner)

    lifespan.wrap(app, signoff, start)
    install(app, signoff, lambda: tools)
    return app
