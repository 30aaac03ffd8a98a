"""What happens when the server starts and stops."""

import asyncio
import logging
import signal
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any

from signoff.deployment import Signoff
from signoff.langgraph import private
from signoff.ledger import ownership, restores
from signoff.server.runtime import Server
from signoff.server.waker import Waker

logger = logging.getLogger(__name__)


def install(server: Server) -> None:
    """Call on import, before a dev server loads the thread rows that another may be using."""
    theirs = server.app.router.lifespan_context
    owner = ownership.take(server.signoff.db, alone=private.on_dev_server())

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[Any]:
        # The project's own comes first and goes last, since its tools may need what that sets up.
        async with theirs(app) as state, _running(server, owner):
            yield state

    server.app.router.lifespan_context = lifespan


@asynccontextmanager
async def _running(server: Server, owner: ownership.Ownership) -> AsyncIterator[None]:
    signoff, server.loop = server.signoff, asyncio.get_running_loop()
    signoff.server = server
    # The default pool has a few threads, and slow previews or a slow disk would starve the routes.
    server.loop.set_default_executor(ThreadPoolExecutor(256))
    await asyncio.to_thread(_prepare, server)
    tested = private.on_dev_server() and private.adapt_dev_server(wake_queue=signoff.settings.wake_queue)
    _stop_claiming_at_a_signal(signoff)
    signoff.serving.set()
    waker = asyncio.create_task(Waker(server, owner, revives_saver=tested).run())
    try:
        yield
    finally:
        if left := await asyncio.to_thread(signoff.workers.stop, signoff.settings.stop_grace):
            logger.warning("%d calls did not finish within SIGNOFF_STOP_GRACE.", left)
        waker.cancel()
        with suppress(asyncio.CancelledError):
            await waker


def _prepare(server: Server) -> None:
    signoff = server.signoff
    server.check()
    signoff.db.open()
    signoff.notices.check()
    if problem := restores.problem(signoff.db):
        logger.error(problem)
        restores.put_in_doubt(signoff.ledger)
    signoff.publish_policy(signoff.policy, "system")
    if private.on_dev_server():  # it saves its thread rows only every 10 s
        signoff.wakeups.recover()


def _stop_claiming_at_a_signal(signoff: Signoff) -> None:
    """The server waits for its open connections before it tells the app that it is stopping."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        if callable(theirs := signal.getsignal(number)):

            def stop(*args: Any, then: Any = theirs) -> None:
                signoff.workers.stopping = True
                then(*args)

            signal.signal(number, stop)
