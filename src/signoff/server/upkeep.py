"""Every server's background work: let deadlines pass, follow the policy, tell others, and keep its lock."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from signoff.deployment import Signoff
from signoff.errors import SetupError, Unavailable
from signoff.ledger.erasure import Retention
from signoff.ledger.ownership import Ownership
from signoff.slack.channels import senders
from signoff.threads import in_thread

logger = logging.getLogger(__name__)

Step = Callable[[], Awaitable[object]]  # returns something true if there is more to do at once


class Upkeep:
    def __init__(self, signoff: Signoff, owner: Ownership) -> None:
        self._signoff, self._owner = signoff, owner
        self._down_at = float("-inf")

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for step, pause in self._steps():
                group.create_task(self._repeat(step, pause))

    def _steps(self) -> Iterator[tuple[Step, float]]:
        """Each goes round by itself, with this pause, so that none can hold up another."""
        notices, webhooks = self._signoff.notices, self._signoff.webhooks
        yield self._sweep, 0.5
        yield partial(asyncio.to_thread, self._keep_house), 0.5
        yield partial(asyncio.to_thread, self._signoff.follow_policy), 0.5
        if seconds := self._signoff.settings.retention:
            yield (
                partial(asyncio.to_thread, Retention(self._signoff.db, seconds, self._signoff.clock).step),
                2,
            )
        for target in notices.targets:
            yield partial(asyncio.to_thread, notices.send_next, target), 0.5
        for receiver in webhooks.receivers:
            yield partial(webhooks.send_due, receiver), 0.25
        for send in senders(self._signoff):
            yield partial(in_thread, send), 0.25

    async def _repeat(self, step: Step, pause: float) -> None:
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
            if not self._signoff.executor.stopping:
                logger.error("%s This one stops.", error)
                signal.raise_signal(signal.SIGTERM)
