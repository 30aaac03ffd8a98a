"""The server's background work: wake threads, let deadlines pass, send notices, and keep its lock."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial

from signoff.errors import SetupError, Unavailable
from signoff.langgraph import private
from signoff.ledger import restores
from signoff.ledger.ownership import Ownership
from signoff.ledger.wakeups import LEASE_SECONDS, Wakeup
from signoff.server.deletions import repeat_lost_deletions
from signoff.server.reconcile import adopt_paused_threads, reconcile
from signoff.server.runtime import Server

logger = logging.getLogger(__name__)

TICK = 0.1
BATCH = 4  # on a loaded machine a larger batch shares the CPU until all of it times out, and does so again


class Waker:
    def __init__(self, server: Server, owner: Ownership, *, revives_saver: bool) -> None:
        self._server, self._signoff, self._owner = server, server.signoff, owner
        self._revives_saver = revives_saver
        self._down_at = float("-inf")
        self._head: tuple[int, str] | None = None
        self._first_steps = [repeat_lost_deletions, adopt_paused_threads] if private.on_dev_server() else []

    async def run(self) -> None:
        notices = self._signoff.notices
        async with asyncio.TaskGroup() as group:
            group.create_task(self._repeat(self._wake_due, TICK))
            group.create_task(self._repeat(self._sweep, 0.5))
            group.create_task(self._repeat(partial(asyncio.to_thread, self._keep_house), 0.5))
            group.create_task(self._repeat(partial(asyncio.to_thread, self._signoff.follow_policy), 0.5))
            for target in notices.targets:
                group.create_task(self._repeat(partial(asyncio.to_thread, notices.send_next, target), 0.5))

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
        settled = time.monotonic() - self._down_at > self._signoff.settings.lease
        return await asyncio.to_thread(self._signoff.ledger.sweep, leases=settled)

    def _keep_house(self) -> None:
        try:
            self._owner.confirm()
        except SetupError as error:
            if not self._signoff.workers.stopping:
                logger.error("%s This one stops.", error)
                signal.raise_signal(signal.SIGTERM)
        if self._revives_saver and private.revive_saver():
            logger.warning("The dev server could not save its thread rows, and tries again.")
        if not self._first_steps:
            self._head = restores.note_head(self._signoff.db, self._head)

    async def _wake_due(self) -> bool:
        while self._first_steps:
            await self._first_steps[0](self._server)
            del self._first_steps[0]
        self._server.heartbeat = time.monotonic()
        if self._signoff.workers.stopping:
            return False
        due = await asyncio.to_thread(self._signoff.wakeups.take_due, BATCH)
        await asyncio.gather(*map(self._attend, due))
        return len(due) == BATCH

    async def _attend(self, wakeup: Wakeup) -> None:
        wakeups, attempts = self._signoff.wakeups, wakeup.attempts
        back_off = min(0.25 * 2 ** min(attempts, 7), 30)
        release = partial(wakeups.release, wakeup)
        try:
            async with asyncio.timeout(LEASE_SECONDS * 0.8):
                outcome = await reconcile(self._server, wakeup)
        except Unavailable:
            raise
        except Exception as error:
            logger.warning(
                "Thread %s could not be woken (%r). Trying again in %.1f s.", wakeup.id, error, back_off
            )
            return await asyncio.to_thread(
                release, again_in=back_off, attempts=attempts + 1, recovering=wakeup.recovering
            )
        if outcome == "gone":
            return await asyncio.to_thread(wakeups.forget, wakeup.id)
        return await asyncio.to_thread(
            release,
            again_in={"at rest": None, "busy": 0.3, "woken": back_off}[outcome],
            attempts={"at rest": 0, "busy": attempts, "woken": attempts + 1}[outcome],
            recovering=wakeup.recovering and outcome == "busy",
        )
