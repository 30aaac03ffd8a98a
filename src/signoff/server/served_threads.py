"""The threads of the LangGraph server that this process runs in, as the waker sees them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import httpx

from signoff.core.request import Person
from signoff.core.views import request_shown
from signoff.langgraph import private
from signoff.ledger import restores
from signoff.ledger.ledger import Ledger
from signoff.ledger.ownership import Ownership
from signoff.ledger.wakeups import LEASE_SECONDS, Wakeup
from signoff.server.api import Api, row_is_stale
from signoff.server.deletions import discard_next, repeat_lost_deletions
from signoff.server.reconcile import ThreadView
from signoff.server.runs import Json
from signoff.server.runtime import Server
from signoff.server.upkeep import Step, Upkeep
from signoff.server.waker import BATCH, Waker
from signoff.threads import in_thread
from signoff.web.access import Caller

logger = logging.getLogger(__name__)

T = TypeVar("T")
TICK = 0.1


class ServedThreads:
    def __init__(self, server: Server) -> None:
        self._server, self.shared = server, not private.on_dev_server()

    def view(self, wakeup: Wakeup) -> ThreadView:
        return self._wait_for(self._view(wakeup))

    def wake(self, wakeup: Wakeup, thread: ThreadView, interrupt_ids: Sequence[str]) -> None:
        self._wait_for(self._wake(wakeup, thread, interrupt_ids))

    def _wait_for(self, work: Awaitable[T]) -> T:
        limited = asyncio.wait_for(work, LEASE_SECONDS * 0.8)
        return asyncio.run_coroutine_threadsafe(limited, self._server.loop).result()

    async def _as_owner(self, wakeup: Wakeup) -> tuple[Api, Json | None]:
        first = await self._server.first_run(wakeup.id) or {}
        user = first.get("user")
        caller = Caller(Person(user["identity"] if user else wakeup.owner), user, skips_handlers=True)
        return self._server.api(caller), first.get("run")

    async def _wake(self, wakeup: Wakeup, thread: ThreadView, interrupt_ids: Sequence[str]) -> None:
        api, run = await self._as_owner(wakeup)
        await api.wake(
            wakeup.id, (run or {}).get("assistant_id") or thread.graph_id, list(interrupt_ids), run
        )

    async def _view(self, wakeup: Wakeup) -> ThreadView:
        if private.on_dev_server() and wakeup.graph_id not in self._server.graphs:
            return ThreadView("foreign")
        api, _ = await self._as_owner(wakeup)
        thread, remade = await self._row(api, wakeup)
        if thread is not None and thread["status"] == "busy":
            if await api.busy(thread):
                return ThreadView("busy")
            thread = await api.thread(wakeup.id)  # its run may have failed since the row was read
        if thread is None:
            return ThreadView("deleted")
        state = await api.state(wakeup.id)
        if remade and state.checkpoint_id is None:
            await api.delete(wakeup.id)
            return ThreadView("lost")
        return ThreadView(
            "failed" if thread["status"] == "error" else "idle",
            state.interrupts,
            state.tasks,
            state.unfinished,
            state.messages,
            stale=wakeup.recovering and state.checkpoint_id is not None and row_is_stale(thread, state),
            graph_id=thread["metadata"]["graph_id"],
        )

    async def _row(self, api: Api, wakeup: Wakeup) -> tuple[Json | None, bool]:
        """The row, and whether it was made again. The dev server can lose one and keep its checkpoints."""
        signoff, thread, remade = self._server.signoff, await api.thread(wakeup.id), False
        if thread is None and private.on_dev_server():
            waiting = await asyncio.to_thread(signoff.ledger.of_conversation, wakeup.id)
            since = min((request.created_at.timestamp() for request in waiting), default=wakeup.touched_at)
            wanted = wakeup.recovering or waiting
            if wanted and not await asyncio.to_thread(signoff.wakeups.was_deleted, wakeup.id, since):
                try:
                    thread, remade = await api.create(wakeup.id, wakeup.graph_id), True
                except httpx.HTTPStatusError:
                    if waiting:
                        raise  # otherwise only its owner's name is left, which a project's handler may refuse
        if thread and not thread["metadata"].get("graph_id"):
            # Its owner made this row, perhaps a moment ago, so it is not the waker's to delete.
            return await api.name_graph(wakeup.id, wakeup.graph_id), False
        return thread, remade


class ServerUpkeep(Upkeep):
    def __init__(self, server: Server, owner: Ownership, *, revives_saver: bool) -> None:
        super().__init__(server.signoff, owner)
        self._server, self._waker = server, Waker(server.signoff, ServedThreads(server))
        self._revives_saver = revives_saver
        self._head: tuple[int, str] | None = None
        self._first_steps = [repeat_lost_deletions, adopt_paused_threads] if private.on_dev_server() else []

    def _steps(self) -> Iterator[tuple[Step, float]]:
        yield self._wake_due, TICK
        yield partial(discard_next, self._server), 1
        yield from super()._steps()

    def _keep_house(self) -> None:
        super()._keep_house()
        if self._revives_saver and private.revive_saver():
            logger.warning("The dev server could not save its thread rows, and tries again.")
        if not self._first_steps:
            self._head = restores.note_head(self._signoff.db, self._head)

    async def _wake_due(self) -> bool:
        while self._first_steps:
            await self._first_steps[0](self._server)
            del self._first_steps[0]
        self._server.heartbeat = time.monotonic()
        if self._signoff.executor.stopping:
            return False
        due = await in_thread(self._waker.due)
        # Every look must have ended before the next round, also when one of them raises.
        looks = [in_thread(self._waker.look, wakeup) for wakeup in due]
        for error in filter(None, await asyncio.gather(*looks, return_exceptions=True)):
            raise error
        return len(due) == BATCH


def _unattended(ledger: Ledger, request_id: str) -> bool:
    return (request := ledger.find(request_id)) is None or request.origin.wake is None


async def adopt_paused_threads(server: Server) -> None:
    """Those that paused before the app was added, or after the backup from which the ledger was restored."""
    for thread in await server.api(Caller(Person("system"), skips_handlers=True)).paused_threads():
        values = [i["value"] for task in (thread.get("interrupts") or {}).values() for i in task]
        shown = next(filter(request_shown, values), None)
        if shown and await asyncio.to_thread(_unattended, server.signoff.ledger, shown["request_id"]):
            adopt = server.signoff.wakeups.adopt
            await asyncio.to_thread(
                adopt, thread["thread_id"], shown["requester"], thread["metadata"]["graph_id"]
            )
