"""The waker: brings each thread in line with the ledger, so that a stored decision is always carried out."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Literal

from agent import host
from agent.approvals import rules
from agent.approvals.ledger import Ledger
from agent.approvals.request import Request
from agent.approvals.wakeups import LEASE_SECONDS, Wakeup
from agent.errors import Unavailable
from agent.host import Host, ThreadState
from agent.server.deletions import repeat_lost_deletions
from agent.server.door import request_shown

logger = logging.getLogger(__name__)

TICK = 0.1
BATCH = 4  # on a loaded machine a larger batch shares the CPU until all of it times out, and does so again
MAX_RETRIES = 3  # of a run that keeps failing after its decisions were carried out, such as at the model

Outcome = Literal["at rest", "busy", "woken", "gone"]


class Waker:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._down_at = float("-inf")
        self._deletions_checked = not host.needs_recovery()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._repeat(self._wake_due, TICK))
            group.create_task(self._repeat(self._sweep, 0.5))
            for target in self._ledger.notices.targets:
                group.create_task(self._repeat(self._notifier(target), 0.5))

    async def _repeat(self, step: Callable[[], Awaitable[object]], pause: float) -> None:
        while True:
            try:
                if await step():
                    continue
            except Unavailable as error:
                if time.monotonic() - self._down_at > 30:
                    logger.warning("%s Work goes on when it is back.", error)
                self._down_at = time.monotonic()
                await asyncio.sleep(1)
            except Exception:
                logger.exception("The waker failed, and tries again.")
                await asyncio.sleep(1)
            await asyncio.sleep(pause)

    async def _sweep(self) -> int:
        # No worker could renew its lease during an outage, so each gets the time to do it now.
        settled = time.monotonic() - self._down_at > rules.LEASE.total_seconds()
        return await asyncio.to_thread(self._ledger.sweep, leases=settled)

    def _notifier(self, target: str) -> Callable[[], Awaitable[bool]]:
        return lambda: asyncio.to_thread(self._ledger.notices.send_next, target)

    async def _wake_due(self) -> bool:
        if not self._deletions_checked:
            await repeat_lost_deletions()
            self._deletions_checked = True
        due = await asyncio.to_thread(self._ledger.wakeups.take_due, BATCH)
        await asyncio.gather(*map(self._attend, due))
        return len(due) == BATCH

    async def _attend(self, wakeup: Wakeup) -> None:
        wakeups, attempts = self._ledger.wakeups, wakeup.attempts
        back_off = min(0.25 * 2 ** min(attempts, 7), 30)
        try:
            async with asyncio.timeout(LEASE_SECONDS * 0.8):
                outcome = await self._reconcile(wakeup)
        except Unavailable:
            raise
        except Exception as error:
            logger.warning(
                "Thread %s could not be woken (%r). Trying again in %.1f s.", wakeup.id, error, back_off
            )
            return await asyncio.to_thread(
                wakeups.release,
                wakeup,
                again_in=back_off,
                attempts=attempts + 1,
                recovering=wakeup.recovering,
            )
        if outcome == "gone":
            return await asyncio.to_thread(wakeups.forget, wakeup.id)
        return await asyncio.to_thread(
            wakeups.release,
            wakeup,
            again_in={"at rest": None, "busy": 0.3, "woken": back_off}[outcome],
            attempts={"at rest": 0, "busy": attempts, "woken": attempts + 1}[outcome],
            recovering=wakeup.recovering and outcome == "busy",
        )

    async def _reconcile(self, wakeup: Wakeup) -> Outcome:
        # Read before the thread: a request that opens later must not be taken for one that nothing waits for.
        waiting = await asyncio.to_thread(self._ledger.of_thread, wakeup.id)
        api = Host(wakeup.owner)
        thread = await api.thread(wakeup.id)
        if restored := thread is None and wakeup.recovering:
            thread = await api.create(wakeup.id, wakeup.graph_id)
        if thread and not thread["metadata"].get("graph_id"):
            # Its owner made this row, perhaps a moment ago, so it is not the waker's to delete.
            thread, restored = await api.name_graph(wakeup.id, wakeup.graph_id), False
        if thread is not None and await api.busy(thread):
            return "busy"
        state = await api.state(wakeup.id) if thread else None
        if thread is None or state is None or (restored and state.checkpoint_id is None):
            if restored:
                await api.delete(wakeup.id)
            await self._cancel(waiting, "its thread was deleted")
            # A call that is running may still come back as approved, and is then cancelled too.
            return "busy" if any(request.status == "running" for request in waiting) else "gone"

        moved_on = await asyncio.to_thread(self._moved_on, state)
        showing = {request_shown(value) for value in state.interrupts.values()}
        hidden = [request for request in waiting if request.id not in showing]
        mid_turn = bool(state.messages) and state.messages[-1].get("type") != "human"
        failed = thread["status"] == "error" and mid_turn and wakeup.attempts < MAX_RETRIES
        stale = wakeup.recovering and state.checkpoint_id is not None and host.row_is_stale(thread, state)
        if moved_on or stale or (state.unfinished and (hidden or failed)):
            await api.wake(thread, wakeup.graph_id, state, moved_on)
            return "woken"
        orphans = [request for request in hidden if not any(task in request.task for task in state.tasks)]
        await self._cancel(orphans, "its thread no longer waits for it")
        return "at rest"

    def _moved_on(self, state: ThreadState) -> list[str]:
        """The interrupts that show a request as it no longer is."""
        return [
            interrupt_id
            for interrupt_id, value in state.interrupts.items()
            if (request_id := request_shown(value))
            and (request := self._ledger.find(request_id))
            and (request.status != "pending" or request.revision != value.get("revision"))
        ]

    async def _cancel(self, requests: list[Request], reason: str) -> None:
        for request in requests:
            await asyncio.to_thread(self._ledger.cancel, request.id, reason, ("pending", "approved"))
