"""Makes the dev server's deletion of a thread hit the right thread, and survive a crash."""

import asyncio
import logging
import re
from datetime import datetime
from uuid import UUID

import httpx
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent import host
from agent.host import Host
from agent.server.services import ledger

logger = logging.getLogger(__name__)

_THREAD = re.compile(r"/threads/([^/]+)")


class Deletions:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        # The server finds a row's position, awaits, and then removes or patches whichever row is there.
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        thread = _THREAD.fullmatch(scope["path"]) if scope.get("method") in ("DELETE", "PATCH") else None
        if not (thread or scope.get("path") == "/threads/prune") or not host.needs_recovery():
            return await self._app(scope, receive, send)

        async def record_first(message: Message) -> None:
            if thread and scope["method"] == "DELETE" and message.get("status") == 204:
                owner = scope["signoff.caller"].person.name
                await asyncio.to_thread(ledger().wakeups.deleted, str(UUID(thread[1])), owner)
            await send(message)

        async with self._one_at_a_time:
            return await self._app(scope, receive, record_first)


async def repeat_lost_deletions() -> None:
    """The server saves its rows every 10 s, so after a crash a deleted thread's row can be back."""
    for deletion in await asyncio.to_thread(ledger().wakeups.deletions):
        api = Host(deletion.owner)
        try:
            thread = await api.thread(deletion.thread_id)
            # A later row, or a checkpoint, means that the id has been used again.
            if not thread or datetime.fromisoformat(thread["created_at"]).timestamp() > deletion.at:
                continue
            if not thread["metadata"].get("graph_id"):
                await api.name_graph(deletion.thread_id, host.GRAPH_ID)
            if (await api.state(deletion.thread_id)).checkpoint_id is None:
                await api.delete(deletion.thread_id)
        except httpx.HTTPError as error:
            logger.warning("Thread %s could not be deleted again (%r).", deletion.thread_id, error)
