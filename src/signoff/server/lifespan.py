"""What happens when the server starts and stops."""

import asyncio
import logging
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.applications import Starlette

from signoff.deployment import Signoff
from signoff.identity import sign_on
from signoff.langgraph import private
from signoff.ledger import ownership, restores
from signoff.server.runtime import Server
from signoff.server.served_threads import ServerUpkeep
from signoff.server.upkeep import Upkeep
from signoff.slack import channels

logger = logging.getLogger(__name__)

Start = Callable[[], Awaitable[Upkeep]]  # readies a server, and returns its background work


def install(server: Server) -> None:
    """Call on import, before a dev server loads the thread rows that another may be using."""
    signoff, owner = server.signoff, ownership.take(server.signoff.db, alone=private.on_dev_server())

    async def start() -> ServerUpkeep:
        signoff.server, server.loop = server, asyncio.get_running_loop()
        await asyncio.to_thread(server.check)
        await asyncio.to_thread(prepare, signoff)
        if private.on_dev_server():  # it saves its thread rows only every 10 s
            await asyncio.to_thread(signoff.wakeups.recover)
        tested = private.on_dev_server() and private.adapt_dev_server(wake_queue=signoff.settings.wake_queue)
        return ServerUpkeep(server, owner, revives_saver=tested)

    wrap(server.app, signoff, start)


def wrap(app: Starlette, signoff: Signoff, start: Start) -> None:
    theirs = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: Any) -> AsyncIterator[Any]:
        # The project's own comes first and goes last, since its tools may need what that sets up.
        async with theirs(app) as state, _running(signoff, start):
            yield state

    app.router.lifespan_context = lifespan


@asynccontextmanager
async def _running(signoff: Signoff, start: Start) -> AsyncIterator[None]:
    # The default pool has a few threads, and slow previews or a slow disk would starve the routes.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(256))
    upkeep = await start()
    _stop_claiming_at_a_signal(signoff)
    signoff.serving.set()
    waker = asyncio.create_task(upkeep.run())
    try:
        yield
    finally:
        if left := await asyncio.to_thread(signoff.executor.stop, signoff.settings.stop_grace):
            logger.warning("%d calls did not finish within SIGNOFF_STOP_GRACE.", left)
        waker.cancel()
        with suppress(asyncio.CancelledError):
            await waker


def prepare(signoff: Signoff) -> None:
    sign_on.check(signoff.settings, signoff.people.login)
    signoff.db.open()
    signoff.notices.check()
    signoff.webhooks.enrol()
    channels.enrol(signoff)
    if problem := restores.problem(signoff.db):
        logger.error(problem)
        restores.put_in_doubt(signoff.ledger, "system")
    signoff.publish_policy(signoff.policy, "system")


def _stop_claiming_at_a_signal(signoff: Signoff) -> None:
    """The server waits for its open connections before it tells the app that it is stopping."""
    if threading.current_thread() is not threading.main_thread():
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        if callable(theirs := signal.getsignal(number)):

            def stop(*args: Any, then: Any = theirs) -> None:
                signoff.executor.stopping = True
                then(*args)

            signal.signal(number, stop)
