"""Adds every way in to an app, whether a LangGraph server runs it or it runs alone."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.applications import Starlette
from starlette.routing import Route

from signoff.deployment import Signoff
from signoff.errors import Unavailable
from signoff.gateway import graphs, mcp, routes, undo
from signoff.gateway.offers import Offers, Tools
from signoff.gateway.runner import Runner
from signoff.slack import route as slack
from signoff.web.app import add_routes

logger = logging.getLogger(__name__)

_TICK = 0.2


def install(app: Starlette, signoff: Signoff, offered: Tools | None) -> None:
    """`offered` gives the tools that the runner may call. With None there is no runner and no MCP gateway.

    Call it after the server's own lifespan is added, so that calls run only on a ledger that is ready.
    """
    offers = Offers(signoff, offered or tuple)
    add_routes(app, signoff, undo.router(offers), graphs.router, routes.router, slack.router)
    if offered:
        _run_calls(app, signoff, offers)


def _run_calls(app: Starlette, signoff: Signoff, offers: Offers) -> None:
    gateway = mcp.Gateway(signoff, offers, runner := Runner(signoff, offers))
    app.router.routes.append(Route(mcp.PATH, gateway, methods=["GET", "POST", "DELETE"]))
    theirs = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[Any]:
        async with theirs(app) as state, gateway.running():
            runner.loop = asyncio.get_running_loop()
            looking = asyncio.create_task(_look_out(runner, gateway))
            try:
                yield state
            finally:
                looking.cancel()
                await asyncio.wait([looking])

    app.router.lifespan_context = lifespan


async def _look_out(runner: Runner, gateway: mcp.Gateway) -> None:
    while True:
        await asyncio.sleep(_TICK)
        try:
            with suppress(Unavailable):  # the server's other background work reports an outage
                await runner.start_approved()
                await gateway.end_cancelled()
        except Exception:
            logger.exception("The runner could not look for approved calls, and tries again.")
            await asyncio.sleep(1)
