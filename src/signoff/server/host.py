"""What every process that serves Signoff does: start up, run the background jobs, and stop in order.

`Host` alone is the standalone server. `GraphServer` adds what a LangGraph server needs, and `DevServer` and
`Aegra` hold all that is particular to those two.
"""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from fastapi import FastAPI
from langchain_core.tools import BaseTool
from starlette.applications import Starlette

from signoff.deployment import Signoff
from signoff.errors import SetupError, Unavailable
from signoff.gateway.app import install
from signoff.gateway.offers import Tools
from signoff.identity import sign_on
from signoff.langgraph.tool import gated
from signoff.ledger import deployments, outbox, restores, server_lock
from signoff.ledger.erasure import Retention
from signoff.notify.webhooks import receivers
from signoff.server.guard import Guard
from signoff.settings import unknown_names
from signoff.slack import channels
from signoff.threads import in_thread
from signoff.web.app import Front

logger = logging.getLogger(__name__)

# A step, and the seconds to pause after it. The pause is skipped if the step returns something true.
Job = tuple[Callable[[], Awaitable[object]], float]


class Host:
    shared = True  # other processes may serve the same ledger

    def __init__(self, signoff: Signoff, app: Starlette) -> None:
        self.signoff, self.app = signoff, app
        self._outage_at = float("-inf")  # when the database was last found unavailable

    def serve(self, address: str, tools: Tools) -> None:
        """Add the routes and the lifespan to the app. `tools` are for MCP clients. Raises `SetupError`."""
        self._lock = server_lock.take(self.signoff.ledger.db, alone=not self.shared, address=address)
        self.run_beside_app()
        install(self.app, self.signoff, tools)

    def run_beside_app(self) -> None:
        self.app.add_middleware(Guard, signoff=self.signoff)  # added last, so it comes first
        theirs = self.app.router.lifespan_context

        @asynccontextmanager
        async def lifespan(app: Any) -> AsyncIterator[Any]:
            # The project's own comes first and goes last, since its tools may need what that sets up.
            async with theirs(app) as state, self._running():
                yield state

        self.app.router.lifespan_context = lifespan

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        # The default pool has a few threads, and slow previews or a slow disk would starve the routes.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(256))
        await self.start()
        self._stop_claiming_at_a_signal()
        self.signoff.serving.set()
        jobs = asyncio.gather(*map(self._repeat, self.jobs()))
        try:
            yield
        finally:
            if left := await asyncio.to_thread(self.signoff.executor.stop, self.signoff.settings.stop_grace):
                logger.warning("%d calls did not finish within SIGNOFF_STOP_GRACE.", left)
            jobs.cancel()
            with suppress(asyncio.CancelledError):
                await jobs

    async def start(self) -> None:
        for name in await asyncio.to_thread(unknown_names):
            logger.warning("%s", name)
        await asyncio.to_thread(self.prepare_ledger)

    def prepare_ledger(self) -> None:
        signoff = self.signoff
        sign_on.check(signoff.settings, signoff.people.login)
        signoff.db.open()
        self._join_deployment()
        signoff.notices.check()
        self._destinations = [
            *signoff.notices.targets,
            *receivers(signoff.settings),
            *channels.destinations(signoff),
        ]
        outbox.subscribe(signoff.db, self._destinations)
        if problem := restores.problem(signoff.db):
            logger.error(problem)
            restores.put_in_doubt(signoff.ledger, "system")
        signoff.publish_policy(signoff.policy, "system")

    def _join_deployment(self) -> None:
        """Before anything else is written, since a start also replaces the outbox's destinations."""
        settings, policy = self.signoff.settings, self.signoff.policy
        server = deployments.Newcomer(
            names=[name for part in settings.deployment.lower().split(",") if (name := part.strip())],
            policy_file=str(settings.policy.absolute()) if settings.policy else "the packaged one",
            policy_text=policy.text,
            tools=sorted({pattern for rule in policy.rules for pattern in rule.patterns}),
        )
        with self.signoff.db.write() as connection:
            deployments.join(connection, server, partial(server_lock.others_run, connection))

    def _stop_claiming_at_a_signal(self) -> None:
        """The server waits for its open connections before it tells the app that it is stopping."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(theirs := signal.getsignal(number)):

                def stop(*args: Any, then: Any = theirs) -> None:
                    self.signoff.executor.stopping = True
                    then(*args)

                signal.signal(number, stop)

    def jobs(self) -> Iterator[Job]:
        """Each is repeated in a task of its own, so that none can hold up another."""
        signoff = self.signoff
        yield partial(asyncio.to_thread, self._sweep), 0.5
        yield partial(asyncio.to_thread, self._confirm_lock), 0.5
        yield partial(asyncio.to_thread, signoff.follow_policy), 0.5
        yield partial(asyncio.to_thread, signoff.judge_waiting), 0.5
        if seconds := signoff.settings.retention:
            yield partial(asyncio.to_thread, Retention(signoff.db, seconds, signoff.clock).step), 2
        for destination in self._destinations:
            yield partial(in_thread, outbox.deliver, signoff.db, destination, signoff.clock), 0.25

    async def _repeat(self, job: Job) -> None:
        step, pause = job
        while True:
            try:
                if await step():
                    continue
            except Unavailable as error:
                if time.monotonic() - self._outage_at > 30:
                    logger.warning("%s Work goes on when it is back.", error)
                self._outage_at = time.monotonic()
                await asyncio.sleep(1)
            except Exception:
                logger.exception("A background job failed, and tries again.")
                await asyncio.sleep(1)
            await asyncio.sleep(pause)

    def _sweep(self) -> int:
        # No worker could renew its lease during an outage, so each gets the time to do it now.
        settled = time.monotonic() - self._outage_at > self.signoff.settings.lease
        return self.signoff.ledger.sweep(leases=settled)

    def _confirm_lock(self) -> None:
        try:
            self._lock.confirm()
        except SetupError as error:
            if not self.signoff.executor.stopping:
                logger.error("%s This one stops.", error)
                signal.raise_signal(signal.SIGTERM)


def standalone(signoff: Signoff, tools: Sequence[BaseTool], address: str) -> FastAPI:
    """The gateway, the inbox and the API with no LangGraph server. On PostgreSQL many may share a ledger."""
    specs = [gated(tool).spec.within(signoff) for tool in tools]
    signoff.tools.search_with(lambda graph, build: specs)
    app = FastAPI(title="Signoff", docs_url=None, redoc_url=None)  # those pages load scripts from elsewhere
    Host(signoff, app).serve(address, lambda: tools)
    app.add_middleware(Front)
    return app
